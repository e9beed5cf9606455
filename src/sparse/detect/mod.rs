//! Finding which entries of a linear map can be non-zero, from its graph.
//!
//! The graph is that of a derivative, so every rule has had its say, a user's too. It is run on sets in place of
//! numbers: each element holds the elements of the direction that it may depend on. What depends on constants alone
//! is computed, which is how indices, masks and zeros are seen through.

mod contract;
mod grid;
mod primitives;
mod sets;
mod value;
mod walk;

use super::pattern::Pattern;
use crate::error::{OrRaise, Result, ensure, reserve};
use crate::graph::Graph;
use sets::Sets;
use value::Value;

const MAX_ENTRIES: usize = 1 << 28;

/// Which elements of the last input each element of the one output may depend on, whatever the other inputs are.
pub(super) fn dependencies(graph: &Graph) -> Result<Pattern> {
    let is_static = graph.is_compilable();
    ensure!(is_static, Transform, "a sparse derivative needs static sizes, but the function has a dynamic one");
    let (graph, _) = graph.pruned_among_first(0);
    let mut inputs: Vec<_> = graph.input_types().map(Value::free).collect();
    let width = inputs.pop().map_or(0, |direction| direction.shape()[0]);
    inputs.push(Value::varying(grid::from_sets((0..width).map(Sets::column).collect(), &[width])));

    let mut sets = Sets::new(width);
    let rows = grid::to_sets(&sets.walk(&graph, inputs)?.remove(0).into_grid()?)?;
    let (shape, mut reader) = ([rows.len(), width], sets.reader());
    if rows.len().saturating_mul(width) > MAX_ENTRIES {
        let mut entries = 0;
        for &row in &rows {
            entries += reader.columns_of(row).len();
            ensure!(
                entries <= MAX_ENTRIES,
                Shape,
                "the derivative of shape {shape:?} is not sparse: it has more than 2²⁸ entries; indices and masks \
                 are seen through only if the function captures them as plain data"
            );
        }
    }
    Ok(Pattern::by_rows(shape, &mut |row, columns| {
        let (start, found) = (columns.len(), reader.columns_of(rows[row]));
        reserve(columns, found.len()).or_raise();
        columns.extend(found);
        columns[start..].sort_unstable();
    }))
}

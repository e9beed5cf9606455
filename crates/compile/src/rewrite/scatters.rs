//! A scatter of a few entries does not go over all of its base: not to be added to it, and not to be checked.
//!
//! The gradient of a lookup in a large table is such a scatter.

use smallvec::smallvec;

use crate::coverage::Event;
use crate::ir::Scalar;
use crate::program::{Access, Elementwise, Fold, Kind, Node, Program, Source, Write};
use crate::thresholds::Thresholds;

/// The node of a view that alone reads all of it, if that is an addition of few entries at indices.
fn sparse_scatter<'a>(
    program: &'a Program,
    view: &Access,
    reads: &[usize],
    thresholds: &Thresholds,
) -> Option<&'a Node> {
    let node = &program.nodes[view.node];
    let adds = matches!(node.write(), Some(Write { add: true, source: Source::Indexed, .. }));
    let is_sparse = adds && node.args[1].count() <= node.count() / thresholds.small_part;
    (is_sparse && reads[view.node] == 1 && view.splits_all_of(&node.shape)).then_some(node)
}

/// Rewrites `x + scatter(nothing, few)` as `scatter(x, few)`.
pub fn scatter_onto_terms(program: &mut Program, thresholds: &Thresholds) {
    if !program.nodes.iter().any(|node| node.is_indexed() && node.write().is_some()) {
        return;
    }
    let reads = program.read_counts();
    let is_sparse_term = |term: &Access| {
        let is_neutral =
            |node: &Node| program.scalar(&node.args[0]) == Some(Fold::addition(node.dtype).identity(node.dtype));
        sparse_scatter(program, term, &reads, thresholds).is_some_and(is_neutral)
    };
    let sparse_term = |sum: &Node| {
        let is_sum = sum.kind == Kind::Map(Elementwise::Binary(Fold::addition(sum.dtype).binary()));
        sum.args.iter().rposition(is_sparse_term).filter(|_| is_sum)
    };
    let sparse_terms: Vec<Option<usize>> = program.nodes.iter().map(sparse_term).collect();
    if sparse_terms.iter().all(Option::is_none) {
        return;
    }
    program.replace_nodes(|program, id, sum| {
        let Some(at) = sparse_terms[id] else { return program.push(sum) };
        Event::ScatterOntoTerm.count();
        let (term, other) = (&sum.args[at], &sum.args[1 - at]);
        let mut scatter = program.nodes[term.node].clone();
        program.nodes[term.node].pinned = false;
        // The scatter may have the sum's dimensions merged.
        scatter.args[0] = other.reshape(&scatter.shape).unwrap_or_else(|| {
            let like = |kind, args| Node { site: sum.site, ..Node::new(kind, sum.dtype, &scatter.shape, args) };
            let undef = program.push(like(Kind::Undef, smallvec![]));
            let write = Write { place: Access { node: 0, ..term.clone() }, add: false, source: Source::Value };
            program.push(like(Kind::Update(Box::new(write)), smallvec![undef, other.clone()]))
        });
        Access { node: program.push(scatter).node, ..term.clone() }
    });
    program.prune();
}

/// Rewrites `check(scatter(x, few))` as `scatter(check(x), check(few))`. An unmasked product can only have left its NaN in
/// one of the two, and the sum of checked values is never -0.
pub fn check_before_scatters(program: &mut Program, thresholds: &Thresholds) {
    let reads = program.read_counts();
    let is_checked_scatter = |node: &Node| {
        node.kind == Kind::Map(Elementwise::CheckedValue)
            && sparse_scatter(program, &node.args[0], &reads, thresholds).is_some()
    };
    let is_moved: Vec<bool> = program.nodes.iter().map(is_checked_scatter).collect();
    if !is_moved.contains(&true) {
        return;
    }
    program.replace_nodes(|program, id, check| {
        if !is_moved[id] {
            return program.push(check);
        }
        Event::CheckBeforeScatter.count();
        let mut scatter = program.nodes[check.args[0].node].clone();
        program.nodes[check.args[0].node].pinned = false;
        for arg in &mut scatter.args[..2] {
            *arg = match program.scalar(arg) == Some(Scalar::absent(check.dtype)) {
                true => program
                    .push(Node::new(Kind::Scalar(Scalar::zero(check.dtype)), check.dtype, &[], smallvec![]))
                    .expand(&arg.shape()),
                false => program.push(Node { shape: arg.shape(), args: smallvec![arg.clone()], ..check.clone() }),
            };
        }
        Access { node: program.push(scatter).node, ..check.args[0].clone() }
    });
    program.prune();
}

//! Capturing a function as a graph.

use indexmap::IndexMap;

use super::{Func, transform};
use crate::error::{OrRaise, Result, ensure, error};
use crate::graph::Graph;
use crate::interpreters::{self, Flat, Purpose};
use crate::ir::{Symbols, Type};
use crate::ops::{Dim, resolve_dim};
use crate::tensor::{Wrapping, types_of};
use crate::tree::{self, Tree};

#[derive(Clone)]
struct Dynamic {
    leaf: usize,
    dim: isize,
    name: String,
}

transform! {
    /// What [`trace`] returns.
    Trace<F, Args> { dynamic: Vec<Dynamic> }
}

/// Records the operations of `f` as a [`Graph`], and runs none of them.
///
/// Only the shapes and dtypes of the arguments matter, so they may be [fake](crate::Tensor::fake). What
/// `f` captures becomes constants. It cannot read data: branch with [`cond`](crate::cond).
///
/// ```
/// use gradstack::prelude::*;
///
/// let graph = trace(|x: &Tensor| x.sin() * 2.0).call(&Tensor::fake([3], DType::F32));
/// assert_eq!(graph.to_string(), "\
/// graph(x0: f32[3]):
///     v0: f32[3] = sin(x0)
///     v1: f32[3] = mul(v0, 2.0)
///     return v1");
/// ```
pub fn trace<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Trace<F, Args> {
    Trace::new(f, vec![])
}

impl<F, Args> Trace<F, Args> {
    /// Leaves dimension `dim` of input leaf `leaf` open. Sizes of one name are equal.
    ///
    /// The function gets such a size from [`size`](crate::Tensor::size), not from `shape`.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let graph = trace(Tensor::mean).dynamic(0, 0, "n").call(&Tensor::fake([8], DType::F64));
    /// assert_eq!(graph.run(&[tensor![1.0, 3.0]])?, [Tensor::scalar(2.0)]);
    /// # Ok::<(), gradstack::Error>(())
    /// ```
    pub fn dynamic(mut self, leaf: usize, dim: impl Dim, name: &str) -> Self {
        self.dynamic.push(Dynamic { leaf, dim: dim.signed(), name: name.into() });
        self
    }
}

impl<F: Func<Args, Output: Tree>, Args: Tree> Func<Args> for Trace<F, Args> {
    type Output = Graph;

    fn invoke(&self, args: &Args) -> Graph {
        let ((leaves, of_args), mut of_results) = (Wrapping::split(args.leaves()), Wrapping::default());
        let mut weak_outputs = vec![];
        let graph = record(types_of(&leaves), &self.dynamic, &mut |leaves| {
            let results;
            (results, of_results) =
                Wrapping::split(self.f.invoke(&tree::with_leaves(args, of_args.join(leaves))).leaves());
            weak_outputs = (0..results.len()).filter(|&at| results[at].is_weak()).collect();
            results
        });
        Graph { wrappings: [of_args, of_results], weak_outputs, ..graph }
    }
}

#[track_caller]
fn record(inputs: Vec<Type>, dynamic: &[Dynamic], f: Flat) -> Graph {
    if dynamic.is_empty() {
        return interpreters::trace(Purpose::Graph, inputs, f);
    }
    let symbols = Symbols::current().unwrap_or_else(Symbols::new);
    let _symbols = symbols.enter();
    let inputs = open_sizes(&inputs, dynamic, &symbols).map_err(|error| error.within("trace: dynamic")).or_raise();
    Graph { symbols: Some(symbols), ..interpreters::trace(Purpose::Graph, inputs, f) }
}

fn open_sizes(examples: &[Type], dynamic: &[Dynamic], symbols: &Symbols) -> Result<Vec<Type>> {
    let (mut inputs, mut declared) = (examples.to_vec(), IndexMap::new());
    for &Dynamic { leaf, dim, ref name } in dynamic {
        let example =
            examples.get(leaf).ok_or_else(|| error!(Transform, "there is no leaf {leaf} among {examples:?}"))?;
        let at = resolve_dim(dim, example.shape.len()).map_err(|error| error.within(format_args!("leaf {leaf}")))?;
        let found = example.shape[at];
        ensure!(inputs[leaf].shape[at] == found, Dim, "dimension {dim} of leaf {leaf} is named twice");
        if !declared.contains_key(name) {
            declared.insert(name, (symbols.declare(name)?, found));
        }
        let (symbol, first) = declared[name];
        ensure!(first == found, Shape, "{name} is {first}, but {found} in dimension {dim} of leaf {leaf}");
        inputs[leaf].shape[at] = symbol;
    }
    Ok(inputs)
}

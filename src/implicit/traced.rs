//! A traced function of a vector, which can be evaluated at any point and at any value of its dynamic sizes.

use std::cell::RefCell;

use indexmap::IndexSet;

use crate::error::{OrRaise, require};
use crate::graph::Graph;
use crate::interpreters::Body;
use crate::ir::{DType, Size};
use crate::tensor::Tensor;

/// F(θ, x). An enclosing graph that runs at other sizes cannot reach into a custom function to change them.
/// So θ starts with an empty tensor for each dynamic size, whose shape tells what that size has become.
pub(super) struct Traced {
    pub graph: Graph,
    dynamic: IndexSet<Size>,
}

impl Traced {
    /// `f` on vectors of the type of `like`, and its θ: all that it captured.
    #[track_caller]
    pub fn new(like: &Tensor, f: &dyn Fn(&Tensor) -> Tensor) -> (Self, Vec<Tensor>) {
        let Body { graph, captures } = Body::trace(vec![like.ty().owned()], &mut |x| vec![f(&x[0])]);
        let is_local = !graph.effects().is_collective();
        require!(is_local, Transform, "implicit: the function has a collective, but a solver sees only one process");
        let dynamic = dynamic_sizes(&graph);
        let carriers = dynamic.iter().map(|&size| Tensor::zeros((size, 0), DType::Bool));
        let theta = carriers.chain(captures).collect();
        (Self { graph, dynamic }, theta)
    }

    pub fn at(&self, theta: &[Tensor], x: &Tensor) -> Tensor {
        let (carriers, captures) = theta.split_at(self.dynamic.len());
        let current = |size| Ok(self.dynamic.get_index_of(&size).map_or(size, |at| carriers[at].size(0)));
        let resized = (!carriers.is_empty()).then(|| self.graph.resize(&current).or_raise());
        resized.as_ref().unwrap_or(&self.graph).replay(captures.iter().chain([x]).cloned().collect()).remove(0)
    }
}

fn dynamic_sizes(graph: &Graph) -> IndexSet<Size> {
    let found = RefCell::new(IndexSet::new());
    let note = |size: Size| {
        found.borrow_mut().extend(size.get().is_none().then_some(size));
        Ok(size)
    };
    graph.resize(&note).or_raise();
    found.into_inner()
}

/// The values of `f`. Tracing it first finds what it captures, so that no derivative enters it.
pub(super) fn without_derivatives(f: &mut dyn FnMut() -> Vec<Tensor>) -> Vec<Tensor> {
    let Body { graph, captures } = Body::trace(vec![], &mut |_| f());
    graph.replay(captures.iter().map(Tensor::detach).collect())
}

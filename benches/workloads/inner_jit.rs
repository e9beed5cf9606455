//! Workloads with `jit` inside a transform, to compare with `jit` outermost.

use gradstack::prelude::*;

use crate::networks::{mlp_loss, pinn_loss};

pub type Call = Box<dyn Fn() -> Vec<Tensor>>;

/// `vmap(jit(grad(f)))` and `grad(jit(f))`.
pub fn below_outermost(workload: &str, inputs: Vec<Tensor>) -> Option<Call> {
    match workload {
        "per_sample_mlp" => Some(call(vmap(jit(grad(mlp_loss))).in_dims((None, 0, 0)), inputs)),
        _ => innermost(workload, inputs),
    }
}

/// `vmap(grad(jit(f)))` and `grad(jit(f))`.
pub fn innermost(workload: &str, inputs: Vec<Tensor>) -> Option<Call> {
    match workload {
        "per_sample_mlp" => Some(call(vmap(grad(jit(mlp_loss))).in_dims((None, 0, 0)), inputs)),
        "pinn" => Some(call(grad(jit(pinn_loss)), inputs)),
        _ => None,
    }
}

/// The `inputs` are N parameters, and then two tensors of data.
fn call<const N: usize>(
    gradient: impl Func<([Tensor; N], Tensor, Tensor), Output = [Tensor; N]> + 'static,
    inputs: Vec<Tensor>,
) -> Call {
    let parameters = std::array::from_fn(|at| inputs[at].clone());
    Box::new(move || gradient.call(&parameters, &inputs[N], &inputs[N + 1]).into())
}

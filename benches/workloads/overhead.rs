//! Workloads so small that they measure the cost of an operation, not of its arithmetic.

use gradstack::prelude::*;

pub fn scalar_chain([x, rate]: &[Tensor; 2]) -> [Tensor; 2] {
    let chain = |x: &Tensor, rate: &Tensor| (0..300).fold(x.clone(), |x, _| &x + 0.01 * (rate * &x).sin());
    grad(chain).wrt(All).call(x, rate).into()
}

pub fn small_vmap_grad([x]: &[Tensor; 1]) -> [Tensor; 1] {
    let f = |v: &Tensor| {
        let s = v.sin();
        ((&s * v + (v * v + 1.0).log()).tanh() * s.exp()).sum()
    };
    [vmap(grad(f)).call(x)]
}

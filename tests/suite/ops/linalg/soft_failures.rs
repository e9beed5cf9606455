//! Factorisations whose failure is data.

use gradstack::prelude::*;

use crate::common::assert_close;

#[test]
fn a_failed_factorisation_is_data_that_a_sampler_can_reject() {
    let log_det = |rho: &Tensor| {
        let (factor, info) = (Tensor::eye(2, DType::F64) + rho * tensor![[0.0, 1.0], [1.0, 0.0]]).cholesky_ex();
        info.equal(0).if_else(2.0 * factor.diagonal().log().sum(), f64::NEG_INFINITY)
    };
    let (slopes, values) = jit(vmap(grad_and_value(log_det))).call(&tensor![0.5, 2.0]);
    assert_close(&values, &tensor![0.75_f64.ln(), f64::NEG_INFINITY]);
    assert_close(&slopes, &tensor![-4.0 / 3.0, 0.0]);
}

#[test]
fn info_names_the_first_bad_pivot_at_every_size() {
    for order in [1, 3, 20, 130] {
        let with =
            |entry: f64| Tensor::ones([order], DType::F64).index_put(&[&Tensor::scalar(order as i64 / 2)], entry);
        let batch = Tensor::stack(&[4.0, 0.0, -1.0, f64::NAN].map(with), 0).diag_embed();
        let at = order as i64 / 2 + 1;
        let f = |a: &Tensor| (a.cholesky_ex(), a.inv_ex());
        for ((factors, definite), (inverses, regular)) in [f(&batch), jit(f).call(&batch)] {
            assert_eq!((definite, regular), (tensor![0, at, at, 1], tensor![0, at, 0, 1]));
            assert_close(&factors.at(0), &with(2.0).diag_embed());
            assert_close(&inverses.at(2), &batch.at(2));
            assert!((factors.slice(s![1..]).isnan().all() & inverses.at(1).isnan().all()).item::<bool>());
        }
    }
}

#[test]
fn a_masked_failure_leaves_no_nan_at_any_order_and_an_unmasked_one_does() {
    type Soft = fn(&Tensor, &Tensor) -> (Tensor, Tensor);
    let cases: [Soft; 3] = [
        |a, b| {
            let (factor, info) = a.cholesky_ex();
            (b.cholesky_solve(&factor), info)
        },
        |a, b| a.solve_ex(b),
        |a, b| {
            let (inverse, info) = a.inv_ex();
            (inverse.matmul(b), info)
        },
    ];
    let (good, bad, shared) = (tensor![[2.0, 1.0], [1.0, 3.0]], tensor![[1.0, 1.0], [1.0, 1.0]], tensor![1.0, 2.0]);
    let batch = Tensor::stack(&[good.clone(), bad.clone()], 0);
    let alone = |b: &Tensor| (&good * b.at(1)).solve(b).square().sum();
    for soft in cases {
        let example = |a: &Tensor, b: &Tensor| {
            let (x, info) = soft(&(a * b.at(1) * 2.0), &(b * 2.0));
            info.equal(0).if_else(x.square().sum(), 0.0)
        };
        let total = |b: &Tensor| vmap(example).in_dims((0, None)).call(&batch, b).sum();
        assert_close(&jit(grad(total)).call(&shared), &grad(alone).call(&shared));
        assert_close(&hessian(total).call(&shared), &hessian(alone).call(&shared));
        assert_close(&jacrev(grad(total)).call(&shared), &hessian(alone).call(&shared));
        assert!(grad(|a: &Tensor| soft(a, &shared).0.sum()).call(&bad).isnan().all().item::<bool>());
    }
}

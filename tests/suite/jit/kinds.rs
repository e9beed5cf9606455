//! Whole programs of the kinds that people compile.

use gradstack::prelude::*;

use super::{check, normal};

/// The gradient of each series' negative log-likelihood under a Kalman filter, by its 4 × 4 dynamics.
fn kalman(x: &[Tensor]) -> Vec<Tensor> {
    let eye = |n| Tensor::eye(n, DType::F64);
    let loss = |change: &Tensor, series: &Tensor| {
        let (f, h) = (0.9 * eye(4) + 0.02 * change, eye(4).narrow(0, 0, 2));
        let step = |(mean, cov): &(Tensor, Tensor), y: &Tensor| {
            let (mean, cov) = (f.matmul(mean), f.matmul(cov).matmul(&f.t()) + 0.1 * eye(4));
            let (miss, s) = (y - h.matmul(&mean), h.matmul(&cov).matmul(&h.t()) + eye(2));
            let gain = s.solve(&h.matmul(&cov)).t();
            let cost = miss.dot(&s.solve(&miss)) + s.slogdet().1;
            ((mean + gain.matmul(&miss), &cov - gain.matmul(&h).matmul(&cov)), cost)
        };
        scan(&(Tensor::zeros([4], DType::F64), eye(4)), series, step).1.sum()
    };
    vec![vmap(grad(loss)).call(&x[0], &x[1])]
}

/// The gradient through 20 steps of diffusion with a reaction, on a grid with a fixed border.
fn stencil(x: &[Tensor]) -> Vec<Tensor> {
    let step = |u: &Tensor| {
        let inner = u.slice(s![1..-1, 1..-1]);
        let around =
            u.slice(s![..-2, 1..-1]) + u.slice(s![2.., 1..-1]) + u.slice(s![1..-1, ..-2]) + u.slice(s![1..-1, 2..]);
        let mut next = u.clone();
        next.slice_mut(s![1..-1, 1..-1]).add_(0.1 * (around - 4.0 * &inner) - 0.01 * inner.pow(3));
        next
    };
    vec![grad(|u: &Tensor| for_loop(20, u, |_, u| step(u)).square().sum()).call(&x[0])]
}

/// The forces between all pairs of points, as the gradient of a softened potential.
fn forces(x: &[Tensor]) -> Vec<Tensor> {
    let energy = |p: &Tensor| (1.0 / ((p.unsqueeze(1) - p).square().sum_dim(2) + 0.1).sqrt()).sum();
    vec![grad(energy).call(&x[0])]
}

/// The gradients of attention by the queries, keys and values of each head.
fn attention(x: &[Tensor]) -> Vec<Tensor> {
    let loss = |q: &Tensor, k: &Tensor, v: &Tensor| (q.matmul(&k.t()) / 8.0).softmax(1).matmul(v).square().sum();
    vmap(grad(loss).wrt(All)).call(&x[0], &x[1], &x[2]).leaves()
}

#[test]
fn a_kalman_filter() {
    let plan = check(&[normal(1, &[37, 4, 4], DType::F64), normal(2, &[37, 9, 2], DType::F64)], &kalman);
    assert_eq!(plan.matches("each shard on its own").count(), 2, "{plan}");
}

#[test]
fn a_stencil() {
    check(&[normal(1, &[150, 131], DType::F64)], &stencil);
}

#[test]
fn pairwise_forces() {
    check(&[normal(1, &[301, 3], DType::F64)], &forces);
}

#[test]
fn attention_heads() {
    check(&[1, 2, 3].map(|seed| normal(seed, &[5, 70, 24], DType::F32)), &attention);
}

//! Workloads from statistics, vision, dynamics and finance.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use gradstack::Triangular;
use gradstack::prelude::*;

pub fn hessian_logistic([w, x, y]: &[Tensor; 3]) -> [Tensor; 1] {
    let loss = |w: &Tensor| (-y * x.matmul(w)).softplus().mean() + 0.005 * w.dot(w);
    [hessian(loss).call(w)]
}

pub fn gmm([p @ .., x]: &[Tensor; 5]) -> [Tensor; 4] {
    let count = (x.shape()[0] * x.shape()[1]) as f64;
    let log_likelihood = |[logits, means, log_diag, lower]: &[Tensor; 4]| {
        let q = lower.tril(-1) + log_diag.exp().diag_embed();
        let z = (x - means.unsqueeze(1)).matmul(&q.t());
        let offsets = logits.log_softmax(0) + log_diag.sum_dim(1);
        let joint = offsets.unsqueeze(1) - 0.5 * z.square().sum_dim(2);
        joint.logsumexp_dim(0).sum() - 0.5 * count * TAU.ln()
    };
    grad(log_likelihood).call(p)
}

pub fn bundle_adjust([cameras, points, observed]: &[Tensor; 3]) -> [Tensor; 2] {
    let residual = |camera: &Tensor, point: &Tensor, observed: &Tensor| {
        let (r, t) = (camera.slice(s![0..3]), camera.slice(s![3..6]));
        let [f, k1, k2] = [6, 7, 8].map(|i| camera.at(i));
        let angle = r.dot(&r).sqrt();
        let (axis, cos, sin) = (r / &angle, angle.cos(), angle.sin());
        let q = point * &cos + axis.cross(point, 0) * sin + &axis * (axis.dot(point) * (1.0 - cos)) + t;
        let v = q.slice(s![0..2]) / q.at(2);
        let r2 = v.dot(&v);
        f * (1.0 + &r2 * (k1 + k2 * &r2)) * v - observed
    };
    vmap(jacfwd(residual).wrt((Arg::<0>, Arg::<1>))).call(cameras, points, observed).into()
}

pub fn lorenz([params, initial]: &[Tensor; 2]) -> [Tensor; 1] {
    const DT: f64 = 0.01;
    let loss = |params: &Tensor| {
        let [sigma, rho, beta] = [0, 1, 2].map(|i| params.at(i));
        let field = |s: &Tensor| {
            let [x, y, z] = [0, 1, 2].map(|i| s.at(i));
            Tensor::stack(&[&sigma * (&y - &x), &x * (&rho - &z) - &y, x * y - &beta * z], 0)
        };
        let (_, trajectory) = scan(initial, &Tensor::arange(0..500), |s, _| {
            let k1 = field(s);
            let k2 = field(&(s + DT / 2.0 * &k1));
            let k3 = field(&(s + DT / 2.0 * &k2));
            let k4 = field(&(s + DT * &k3));
            let next = s + DT / 6.0 * (k1 + 2.0 * (k2 + k3) + k4);
            (next.clone(), next)
        });
        trajectory.square().mean()
    };
    [vmap(grad(loss)).call(params)]
}

pub fn option_greeks(options: &[Tensor; 5]) -> [Tensor; 5] {
    let cdf = |x: &Tensor| 0.5 * (1.0 + (x * FRAC_1_SQRT_2).erf());
    let price = |[spot, strike, maturity, rate, vol]: &[Tensor; 5]| {
        let spread = vol * maturity.sqrt();
        let d1 = ((spot / strike).log() + (rate + 0.5 * vol.square()) * maturity) / &spread;
        spot * cdf(&d1) - strike * (-rate * maturity).exp() * cdf(&(d1 - spread))
    };
    vmap(grad(price)).call(options)
}

pub fn gp_likelihood([p @ .., x, y]: &[Tensor; 5]) -> [Tensor; 3] {
    let n = y.shape()[0];
    let loss = |[log_lengthscale, log_signal, log_noise]: &[Tensor; 3]| {
        let z = x * (-log_lengthscale).exp();
        let norms = z.square().sum_dim(1);
        let distances = norms.unsqueeze(1) + &norms - 2.0 * z.matmul(&z.t());
        let noise = (2.0 * log_noise).exp() * Tensor::eye(n, x.dtype());
        let factor = ((2.0 * log_signal - 0.5 * distances).exp() + noise).cholesky();
        let a = factor.solve_triangular(y, Triangular::lower());
        0.5 * a.dot(&a) + factor.diagonal().log().sum() + 0.5 * n as f64 * TAU.ln()
    };
    grad(loss).call(p)
}

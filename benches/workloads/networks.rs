//! Workloads on neural networks.

use gradstack::optim::clip_by_global_norm;
use gradstack::prelude::*;
use gradstack::{Conv, Pool};

fn mlp2([w1, b1, w2, b2]: &[Tensor; 4], x: &Tensor) -> Tensor {
    (x.matmul(w1) + b1).tanh().matmul(w2) + b2
}

fn mlp3([w1, b1, w2, b2, w3, b3]: &[Tensor; 6], x: &Tensor) -> Tensor {
    ((x.matmul(w1) + b1).tanh().matmul(w2) + b2).tanh().matmul(w3) + b3
}

pub fn mlp_loss(p: &[Tensor; 6], x: &Tensor, label: &Tensor) -> Tensor {
    mlp3(p, x).cross_entropy(label)
}

pub fn per_sample_mlp([p @ .., x, labels]: &[Tensor; 8]) -> [Tensor; 6] {
    vmap(grad(mlp_loss)).in_dims((None, 0, 0)).call(p, x, labels)
}

pub fn dp_sgd([p @ .., x, labels]: &[Tensor; 6]) -> [Tensor; 4] {
    let loss = |p: &[Tensor; 4], x: &Tensor, label: &Tensor| mlp2(p, x).cross_entropy(label);
    let clipped = |x: &Tensor, label: &Tensor| clip_by_global_norm(&grad(loss).call(p, x, label), 1.0);
    vmap(clipped).call(x, labels).map(|g| g.mean_dim(0))
}

pub fn per_sample_cnn([p @ .., x, labels]: &[Tensor; 8]) -> [Tensor; 6] {
    let loss = |[w1, b1, w2, b2, w3, b3]: &[Tensor; 6], x: &Tensor, label: &Tensor| {
        let h1 = x.conv2d(w1, Some(b1), Conv::default()).relu();
        let h2 = h1.conv2d(w2, Some(b2), Conv::default()).relu();
        let h3 = h2.avg_pool2d(Pool::new([2, 2]));
        (h3.reshape([-1]).matmul(w3) + b3).cross_entropy(label)
    };
    vmap(grad(loss)).in_dims((None, 0, 0)).call(p, x, labels)
}

pub fn ensemble([p @ .., x, y]: &[Tensor; 8]) -> [Tensor; 6] {
    let loss = |p: &[Tensor; 6]| (mlp3(p, x) - y).square().mean();
    vmap(grad(loss)).call(p)
}

pub fn jacobian_mlp([p @ .., x]: &[Tensor; 7]) -> [Tensor; 1] {
    [vmap(jacrev(|x: &Tensor| mlp3(p, x))).call(x)]
}

pub fn pinn_loss([w1, b1, w2, b2, w3]: &[Tensor; 5], points: &Tensor, source: &Tensor) -> Tensor {
    let u = |z: &Tensor| ((z.matmul(w1) + b1).tanh().matmul(w2) + b2).tanh().dot(w3);
    let laplacian = |z: &Tensor| hessian(u).call(z).trace();
    (vmap(laplacian).call(points) + source).square().mean()
}

pub fn pinn([p @ .., points, source]: &[Tensor; 7]) -> [Tensor; 5] {
    grad(pinn_loss).call(p, points, source)
}

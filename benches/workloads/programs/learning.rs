//! Programs that fit a function to data.
use super::{Named, named};
use gradstack::{Triangular, prelude::*};

const HEADS: usize = 4;
const CLIP: f64 = 3.0;

fn next_token_loss(p: &Named, tokens: &Tensor) -> Tensor {
    let mut x = p["embedding"].index_select(0, &tokens.slice(s![..-1])) + &p["position"];
    let (length, width) = (x.shape()[0], x.shape()[1]);
    let norm = |x: &Tensor, name: &str| {
        x.layer_norm([width], Some(&p[&format!("{name}_gain")]), Some(&p[&format!("{name}_bias")]), 1e-5)
    };
    let causal = Tensor::ones([length, length], DType::Bool).tril(0);
    for i in 0..2 {
        let weight = |name: &str| &p[&format!("{name}{i}")];
        let qkv = norm(&x, &format!("attention{i}")).matmul(weight("qkv"));
        let qkv = qkv.reshape([length, 3, HEADS, width / HEADS]).permute([1, 2, 0, 3]);
        let [q, k, v] = [0, 1, 2].map(|part| qkv.at(part));
        let scores = causal.if_else(q.matmul(&k.t()) / ((width / HEADS) as f64).sqrt(), f64::NEG_INFINITY);
        let mixed = scores.softmax(-1).matmul(&v).transpose(0, 1).reshape([length, width]);
        x += mixed.matmul(weight("mix"));
        let hidden = norm(&x, &format!("mlp{i}")).matmul(weight("up")).gelu();
        x += hidden.matmul(weight("down"));
    }
    norm(&x, "final").matmul(&p["readout"]).cross_entropy(&tokens.slice(s![1..]))
}

pub fn transformer(input: &Named) -> Named {
    let mut params = input.clone();
    let tokens = params.shift_remove("tokens").expect("the input has tokens");
    let grads = vmap(grad(next_token_loss)).in_dims((None, 0)).call(&params, &tokens);
    let norms = vmap(Named::norm).call(&grads);
    let weights = CLIP / norms.maximum(CLIP);
    let sums = grads.iter().map(|(name, g)| (format!("grad_{name}"), weights.tensordot(g, 0, 0)));
    sums.chain(named([("norms", norms)])).collect()
}

pub fn rbf_fit(input: &Named) -> Named {
    let loss = |[log_scale, exponent]: &[Tensor; 2], [x, values, test_points, test_values]: &[Tensor; 4]| {
        let monomials = |x: &Tensor| x.unsqueeze(1).pow(&input["powers"]).prod_dim(2);
        let kernel = |a: &Tensor, b: &Tensor| {
            let r2 = (a.unsqueeze(1) - b).square().sum_dim(2) * (-2.0 * log_scale).exp();
            (1.0 + r2).pow(-exponent) + monomials(a).matmul(&monomials(b).t())
        };
        let factor = (kernel(x, x) + 0.01 * Tensor::eye(x.shape()[0], DType::F64)).cholesky();
        let half = factor.solve_triangular(values, Triangular::lower());
        let weights = factor.t().solve_triangular(&half, Triangular::upper());
        (kernel(test_points, x).matmul(&weights) - test_values).square().mean()
    };
    let params = ["log_scale", "exponent"].map(|name| input[name].clone());
    let data = ["points", "values", "test_points", "test_values"].map(|name| input[name].clone());
    let ([log_scale, exponent], errors) = vmap(grad_and_value(loss)).call(&params, &data);
    named([("grad_log_scale", log_scale), ("grad_exponent", exponent), ("errors", errors)])
}

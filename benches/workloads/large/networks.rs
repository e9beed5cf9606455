//! Programs that train a neural network.

use super::{gradients, under};
use crate::programs::{Named, named};
use gradstack::optim::{Adam, Optimizer};
use gradstack::{Attention, Conv, prelude::*};

const HEADS: usize = 4;
const GROUPS: usize = 8;

pub fn resnet(input: &Named) -> Named {
    let conv = |x: &Tensor, w: &Tensor, stride: usize| {
        x.conv2d(w, None, Conv::default().stride([stride; 2]).padding([w.shape()[3] / 2; 2]))
    };
    gradients(input, &["images", "labels"], |p| {
        let layer = |x: &Tensor, name: &str, stride: usize| {
            let x = x.group_norm(GROUPS, Some(&p[&format!("{name}_gain")]), Some(&p[&format!("{name}_bias")]), 1e-5);
            conv(&x.silu(), &p[name], stride)
        };
        let mut x = conv(&input["images"], &p["stem"], 1);
        for (i, stride) in [1, 2, 2].into_iter().enumerate() {
            let shortcut = if i > 0 { conv(&x, &p[&format!("shortcut{i}")], stride) } else { x.clone() };
            x = shortcut + layer(&layer(&x, &format!("first{i}"), stride), &format!("second{i}"), 1);
        }
        x.mean_dim([2, 3]).matmul(&p["readout"]).cross_entropy(&input["labels"])
    })
}

fn next_token_loss(p: &Named, tokens: &Tensor) -> Tensor {
    let mut x = p["embedding"].at(tokens.slice(s![.., ..-1])) + &p["position"];
    let [batch, length, width] = [0, 1, 2].map(|dim| x.shape()[dim]);
    let norm = |x: &Tensor, name: &str| {
        x.layer_norm([width], Some(&p[&format!("{name}_gain")]), Some(&p[&format!("{name}_bias")]), 1e-5)
    };
    for i in 0..4 {
        let weight = |name: &str| &p[&format!("{name}{i}")];
        let qkv = norm(&x, &format!("attention{i}")).matmul(weight("qkv"));
        let qkv = qkv.reshape([batch, length, 3, HEADS, width / HEADS]).permute([2, 0, 3, 1, 4]);
        let mixed = qkv.at(0).scaled_dot_product_attention(&qkv.at(1), &qkv.at(2), Attention::default().causal());
        x += mixed.transpose(1, 2).flatten(2, 3).matmul(weight("mix"));
        x += norm(&x, &format!("mlp{i}")).matmul(weight("up")).gelu_tanh().matmul(weight("down"));
    }
    norm(&x, "final").matmul(&p["readout"]).flatten(0, 1).cross_entropy(&tokens.slice(s![.., 1..]).flatten(0, 1))
}

pub fn transformer_step(input: &Named) -> Named {
    let (adam, params) = (Adam::new(1e-3), under("param_", input));
    let moments = |kind: &str| params.keys().map(|name| input[&format!("{kind}_{name}")].clone()).collect();
    let mut state = adam.init(&params);
    (state.steps, state.means, state.squares) = (input["steps"].clone(), moments("mean"), moments("square"));

    let (grads, value) = grad_and_value(next_token_loss).call(&params, &input["tokens"]);
    let (moved, state) = adam.step(&params, &grads, &state);
    let mut outputs = named([("loss", value)]);
    for (kind, leaves) in [("param", moved.into_values().collect()), ("mean", state.means), ("square", state.squares)] {
        outputs.extend(params.keys().map(|name| format!("{kind}_{name}")).zip(leaves));
    }
    outputs
}

fn spectral(x: &Tensor, w: &Tensor) -> Tensor {
    let (modes, side) = (w.shape()[3], x.shape()[3]);
    let low = x.rfftn([2, 3]).narrow(3, 0, modes);
    let low = Tensor::cat(&[low.narrow(2, 0, modes), low.narrow(2, side - modes, modes)], 2);
    let low = einsum("bixy,ioxy->boxy", &[&low, w]);
    let gap = Tensor::zeros([low.shape()[0], low.shape()[1], side - 2 * modes, modes], low.dtype());
    Tensor::cat(&[low.narrow(2, 0, modes), gap, low.narrow(2, modes, modes)], 2).irfftn([side, side], [2, 3])
}

pub fn fourier_operator(input: &Named) -> Named {
    let mix = |x: &Tensor, w: &Tensor| einsum("bixy,io->boxy", &[x, w]);
    gradients(input, &["fields", "targets"], |p| {
        let mut x = mix(&input["fields"], &p["lift"]);
        for i in 0..4 {
            let w = Tensor::complex(&p[&format!("real{i}")], &p[&format!("imag{i}")]);
            x = (spectral(&x, &w) + mix(&x, &p[&format!("local{i}")])).gelu_tanh();
        }
        (mix(&x, &p["project"]) - &input["targets"]).square().mean()
    })
}

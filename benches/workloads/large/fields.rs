//! Programs on images, flows and measures.

use gradstack::{num_complex::c64, prelude::*};

use super::gradients;
use crate::programs::{Named, named};

pub fn denoising(input: &Named) -> Named {
    let noisy = &input["noisy"];
    let energy = |u: &Tensor| {
        let corner = u.slice(s![..-1, ..-1]);
        let (down, across) = (u.slice(s![1.., ..-1]) - &corner, u.slice(s![..-1, 1..]) - &corner);
        0.5 * (u - noisy).square().sum() + 0.1 * (down.square() + across.square() + 0.01).sqrt().sum()
    };
    named([("image", for_loop(20, noisy, |_, u| u - 0.1 * grad(energy).call(u)))])
}

pub fn vorticity(input: &Named) -> Named {
    let (kx, ky) = (input["kx"].unsqueeze(1), input["ky"].unsqueeze(0));
    let (squares, side) = (kx.square() + ky.square(), input["vorticity"].shape()[0]);
    let slope = |spectrum: &Tensor, k: &Tensor| (c64(0.0, 1.0) * k * spectrum).irfftn([side, side], ..);
    let step = |_: &Tensor, w: &Tensor| {
        let stream = w / squares.maximum(1.0);
        let advection = slope(&stream, &ky) * slope(w, &kx) - slope(&stream, &kx) * slope(w, &ky);
        (w - 1e-3 * advection.rfftn(..)) / (1.0 + 1e-5 * &squares)
    };
    named([("vorticity", for_loop(10, &input["vorticity"].rfftn(..), step).irfftn([side, side], ..))])
}

pub fn sinkhorn(input: &Named) -> Named {
    gradients(input, &["target"], |p| {
        let cost = (p["cloud"].unsqueeze(1) - &input["target"]).square().sum_dim(2) / 0.5;
        let zeros = Tensor::zeros([cost.shape()[0]], cost.dtype());
        let (f, g) = for_loop(10, &(zeros.clone(), zeros), |_, (_, g)| {
            let f = -(g - &cost).logsumexp_dim(1);
            let g = -(f.unsqueeze(1) - &cost).logsumexp_dim(0);
            (f, g)
        });
        f.mean() + g.mean()
    })
}

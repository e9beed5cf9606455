//! Programs over atoms, meshes and grids.
use super::{Named, named};
use gradstack::prelude::*;

pub fn neighbour_forces(input: &Named) -> Named {
    let (first, second, side) = (&input["first"], &input["second"], &input["box"]);
    let energy = |x: &Tensor| {
        let d = x.index_select(0, second) - x.index_select(0, first);
        let r = (&d - side * (&d / side).round()).norm_dim(1);
        let fade = r.lt(2.0).if_else((1.0 - (&r / 2.0).square()).square(), 0.0);
        let repulsion = 0.17 * (-11.0 * (&r - 1.0)).exp() * &fade;
        let overlap = 1.5 * (-4.6 * (&r - 1.0)).exp() * &fade;
        let zeros = Tensor::zeros([x.shape()[0]], DType::F64);
        let density = zeros.index_add(0, first, &overlap).index_add(0, second, &overlap);
        repulsion.sum() - density.sqrt().sum()
    };
    let (slope, value) = grad_and_value(energy).call(&input["positions"]);
    named([("energy", value), ("forces", -slope)])
}

pub fn elastic_hvp(input: &Named) -> Named {
    let density = |corners: &Tensor, rest_inverse: &Tensor| {
        let f = rest_inverse.matmul(&(corners.slice(s![1.., ..]) - corners.at(0)));
        let log_j = f.det().log();
        0.5 * (f.square().sum() - 3.0) - &log_j + 2.0 * log_j.square()
    };
    let energy = |x: &Tensor| {
        let corners = x.index_select(0, &input["elements"].flatten(0, 1)).reshape([-1, 4, 3]);
        input["volumes"].dot(&vmap(density).call(&corners, &input["rest_inverse"]))
    };
    named([("product", hvp(energy, &input["nodes"], &input["direction"]))])
}

pub fn upwind(input: &Named) -> Named {
    let loss = |initial: &Tensor, courant: &Tensor| {
        // Face i lies to the left of cell i, and the last face is the first again.
        let courant = Tensor::cat(&[courant.clone(), courant.slice(s![..1])], 0);
        let u = for_loop(300, initial, |_, u| {
            let padded = Tensor::cat(&[u.slice(s![-2..]), u.clone(), u.slice(s![..1])], 0);
            let jumps = padded.diff(0);
            let (a, b) = (jumps.slice(s![..-1]), jumps.slice(s![1..]));
            let slope = (&a * b.abs() + a.abs() * &b) / (a.abs() + b.abs() + 1e-12);
            let flux = &courant * (padded.slice(s![1..-1]) + 0.5 * (1.0 - &courant) * slope);
            u - flux.diff(0)
        });
        0.5 * (u - &input["target"]).square().sum()
    };
    let (initial, courant) = grad(loss).wrt(All).call(&input["initial"], &input["courant"]);
    named([("grad_initial", initial), ("grad_courant", courant)])
}

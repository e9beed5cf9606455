//! Programs that simulate fields, particles and qubits.

use crate::programs::{Named, named};
use gradstack::{num_complex::c64, prelude::*};

/// The second difference of fourth order, without its centre.
const STENCIL: [(isize, f64); 4] = [(-2, -1.0 / 12.0), (-1, 4.0 / 3.0), (1, 4.0 / 3.0), (2, -1.0 / 12.0)];

fn laplacian(u: &Tensor) -> Tensor {
    let (padded, mut total) = (u.pad([2; 6], 0.0), -7.5 * u);
    for axis in 0..3 {
        for (shift, weight) in STENCIL {
            let [x, y, z] = [0, 1, 2].map(|a| {
                let start = if a == axis { 2 + shift } else { 2 };
                start..start + u.shape()[a] as isize
            });
            total += weight * padded.slice(s![x, y, z]);
        }
    }
    total
}

pub fn wave_adjoint(input: &Named) -> Named {
    let damping = &input["damping"];
    let [sources, receivers] = ["sources", "receivers"].map(|name| [0, 1, 2].map(|axis| input[name].at(axis)));
    let misfit = |speed: &Tensor| {
        let rest = speed.zeros_like();
        let (_, traces) = scan(&(rest.clone(), rest), &input["wavelet"], |(old, u), amplitude| {
            let new = damping * (2.0 * u - damping * old + speed.square() * laplacian(u));
            let new = new.index_put_add(&sources.each_ref(), amplitude);
            let heard = new.index(&receivers.each_ref());
            ((u.clone(), new), heard)
        });
        0.5 * (traces - &input["observed"]).square().sum()
    };
    let (slope, value) = grad_and_value(misfit).call(&input["speed"]);
    named([("loss", value), ("grad_speed", slope)])
}

pub fn n_body(input: &Named) -> Named {
    let acceleration = |x: &Tensor| {
        let d = x - x.unsqueeze(1);
        let inverse = (d.square().sum_dim(2) + 0.01).rsqrt();
        ((&input["masses"] * inverse.pow(3)).unsqueeze(2) * d).sum_dim(1)
    };
    let start = (input["positions"].clone(), input["velocities"].clone());
    let ((x, v), ()) = scan(&start, &input["steps"], |(x, v), dt| {
        let x = x + 0.5 * dt * v;
        let v = v + dt * acceleration(&x);
        ((x + 0.5 * dt * &v, v), ())
    });
    named([("positions", x), ("velocities", v)])
}

pub fn material_point(input: &Named) -> Named {
    let (positions, free, offsets) = (&input["positions"], &input["free"], &input["offsets"]);
    let (count, side) = (positions.shape()[0], free.shape()[0]);
    let eye = Tensor::eye(3, positions.dtype());
    let strides = tensor![(side * side) as i64, side as i64, 1];

    let step = |[x, v, c, f]: &[Tensor; 4], dt: &Tensor| {
        let f = f + (dt * c).matmul(f);
        let stress = f.matmul(&f.t()) - &eye + 2.0 * f.det().log().reshape([count, 1, 1]) * &eye;
        let corner = (x - 0.5).floor();
        let t = x - &corner;
        let splines = [0.5 * (1.5 - &t).square(), 0.75 - (&t - 1.0).square(), 0.5 * (&t - 0.5).square()];
        let w = Tensor::stack(&splines, 2).unbind(1);
        let weights = einsum("pi,pj,pk->pijk", &[&w[0], &w[1], &w[2]]).reshape([count, 27, 1]);
        let arms = offsets - t.unsqueeze(1);
        let nodes = ((corner.to_dtype(DType::I64).unsqueeze(1) + offsets) * &strides).sum_dim(2);
        let to_grid = |values: &Tensor| values.flatten(0, 1).segment_sum(&nodes.flatten(0, 1), side.pow(3));

        let momentum = to_grid(&(&weights * (v.unsqueeze(1) + arms.matmul(&(c - 4.0 * dt * stress).t()))));
        let grid = free.reshape([-1, 1]) * momentum / (to_grid(&weights) + 1e-6);
        let near = weights * grid.at(&nodes);
        let v = near.sum_dim(1);
        ([x + dt * &v, v, (4.0 * near.t()).matmul(&arms), f], ())
    };
    let loss = |v: &Tensor| {
        let f = eye.expand([count, 3, 3]);
        let ([x, ..], ()) = scan(&[positions.clone(), v.clone(), f.zeros_like(), f], &input["steps"], step);
        (x - &input["target"]).square().mean()
    };
    let (slope, value) = grad_and_value(loss).call(&input["velocities"]);
    named([("loss", value), ("grad_velocities", slope)])
}

fn rotation(angles: &Tensor) -> Tensor {
    let (cos, sin) = ((angles.at(0) / 2.0).cos(), (angles.at(0) / 2.0).sin());
    let phase = (c64(0.0, 0.5) * angles.at(1)).exp();
    Tensor::stack(&[&cos * phase.conj(), -&sin * phase.conj(), sin * &phase, cos * phase], 0).reshape([2, 2])
}

pub fn circuit(input: &Named) -> Named {
    let (state, qubits) = (&input["state"], input["angles"].shape()[1] + 1);
    let energy = |angles: &Tensor| {
        let mut psi = Tensor::complex(state, &state.zeros_like());
        let controlled_z = tensor![[1.0], [1.0], [1.0], [-1.0]].to_dtype(state.dtype());
        for layer in angles.unbind(0) {
            for q in (0..qubits - 1).step_by(2).chain((1..qubits - 1).step_by(2)) {
                let gate = &controlled_z * rotation(&layer.at(q).at(0)).kron(&rotation(&layer.at(q).at(1)));
                psi = einsum("ij,ajb->aib", &[&gate, &psi.reshape([1 << q, 4, -1])]).flatten(0, 2);
            }
        }
        let mut applied = &input["coupling"] * &psi;
        for q in 0..qubits {
            applied -= psi.reshape([1 << q, 2, -1]).flip(1).flatten(0, 2);
        }
        psi.vdot(&applied).real()
    };
    let (slope, value) = grad_and_value(energy).call(&input["angles"]);
    named([("loss", value), ("grad_angles", slope)])
}

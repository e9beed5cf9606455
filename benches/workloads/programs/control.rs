//! Small programs whose time goes into branches, loops and indexing, or into one awkward shape.

use gradstack::prelude::*;

use super::{Named, named};

pub fn gathered_branches(input: &Named) -> Named {
    let force = |ends: &Tensor, rest: &Tensor| {
        let d = ends.at(1) - ends.at(0);
        let length = d.square().sum().sqrt();
        cond(&length.gt(rest), || (&length - rest) * &d / &length, || (&length / rest).log() * &d)
    };
    let jacobian =
        |pair: &Tensor, kind: &Tensor| jacrev(force).call(&input["points"].at(pair), &input["rests"].at(kind));
    named([("jacobians", vmap(jacobian).call(&input["pairs"], &input["kinds"]))])
}

/// Iterates `step` from 1 until it moves by no more than 1e-12.
fn settle(step: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let start = (Tensor::scalar(1.0), Tensor::scalar(1.0));
    let advance = |(x, _): &(Tensor, Tensor)| {
        let next = step(x);
        let change = (&next - x).abs();
        (next, change)
    };
    while_loop(&start, |(_, change)| change.gt(1e-12), advance).0
}

pub fn nested_loops(input: &Named) -> Named {
    let well = |x: &Tensor, a: &Tensor| x.pow(4) / 4.0 - a * x;
    let root = |a: &Tensor| settle(|x| x - grad(well).call(x, a) / grad(grad(well)).call(x, a));
    let middle = |b: &Tensor| settle(|y| b + jacfwd(root).call(&(y + 1.0)));
    let outer = |c: &Tensor| settle(|z| c + 0.5 * jacfwd(middle).call(z));
    let (_, roots) = scan(&(), &input["offsets"], |(), c| ((), outer(c)));
    named([("roots", roots)])
}

pub fn determinant(input: &Named) -> Named {
    named([("slope", grad(Tensor::det).call(&input["matrix"]))])
}

pub fn chain_rk4(input: &Named) -> Named {
    let half = input["state"].shape()[0] / 2;
    let field = |y: &Tensor| {
        let (x, v) = (y.narrow(0, 0, half), y.narrow(0, half, half));
        let wall = Tensor::zeros([1], y.dtype());
        let stretch = Tensor::cat(&[x.clone(), wall.clone()], 0) - Tensor::cat(&[wall, x], 0);
        let tension = &stretch + 0.25 * stretch.square();
        Tensor::cat(&[v, tension.slice(s![1..]) - tension.slice(s![..-1])], 0)
    };
    let step = |_: &Tensor, y: &Tensor| {
        let k1 = field(y);
        let k2 = field(&(y + 0.005 * &k1));
        let k3 = field(&(y + 0.005 * &k2));
        let k4 = field(&(y + 0.01 * &k3));
        y + 0.01 / 6.0 * (k1 + 2.0 * (k2 + k3) + k4)
    };
    named([("state", for_loop(500, &input["state"], step))])
}

/// Trajectories of a logistic regression that double until they turn back, as in NUTS.
pub fn doubling_chains(input: &Named) -> Named {
    let potential = |q: &Tensor| input["design"].matmul(q).softplus().sum() + 0.5 * q.square().sum();
    let leapfrog = |_: &Tensor, (q, p): &(Tensor, Tensor)| {
        let q = q + 0.01 * p;
        let p = p - 0.02 * grad(potential).call(&q);
        (q + 0.01 * &p, p)
    };
    let transition = |start: &Tensor, momentum: &Tensor| {
        type Trajectory = ((Tensor, Tensor), Tensor);
        let goes_on = |((q, p), steps): &Trajectory| (q - start).dot(p).ge(0.0) & steps.lt(256);
        let double = |(end, steps): &Trajectory| (for_loop(steps, end, leapfrog), 2 * steps);
        let ((q, _), _) = while_loop(&((start.clone(), momentum.clone()), Tensor::scalar(1_i64)), goes_on, double);
        (q.clone(), q)
    };
    let chain = |start: &Tensor, momenta: &Tensor| scan(start, momenta, transition).1;
    named([("draws", vmap(chain).call(&input["starts"], &input["momenta"]))])
}

pub fn qubit_axes(input: &Named) -> Named {
    let qubits = input["gates"].shape()[0];
    let mut psi = input["state"].reshape(vec![2; qubits]);
    for q in 0..qubits {
        psi = psi.movedim(q, -1).matmul(&input["gates"].at(q)).movedim(-1, q);
    }
    named([("state", psi.reshape([-1]))])
}

pub fn guarded_writes(input: &Named) -> Named {
    let fill = |table: &Tensor, rows: &Tensor| {
        let write = |table: &Tensor, (at, row): &(Tensor, Tensor)| {
            (cond(&row.at(0).gt(0.0), || table.index_put(&[at], row), || table.clone()), ())
        };
        scan(table, &(input["places"].clone(), rows.clone()), write).0
    };
    let (tables, rows) = (&input["tables"], &input["rows"]);
    named([("alone", fill(&tables.at(0), &rows.at(0))), ("mapped", vmap(fill).call(tables, rows))])
}

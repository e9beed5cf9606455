//! Programs whose loops stop by themselves.
use super::{Named, named};
use gradstack::prelude::*;

#[derive(Tree)]
struct Search {
    x: Tensor,
    value: Tensor,
    slope: Tensor,
    inverse_hessian: Tensor,
    iterations: Tensor,
}

fn bfgs(f: impl Fn(&Tensor) -> Tensor, start: Tensor) -> Search {
    let step = |at: &Search| {
        let h = &at.inverse_hessian;
        let direction = -h.matmul(&at.slope);
        let descent = 1e-4 * at.slope.dot(&direction);
        let (length, _) = while_loop(
            &(Tensor::scalar(1.0), f(&(&at.x + &direction))),
            |(length, value)| value.gt(&at.value + length * &descent),
            |(length, _)| (length / 2.0, f(&(&at.x + length / 2.0 * &direction))),
        );
        let s = length * direction;
        let x = &at.x + &s;
        let (slope, value) = grad_and_value(&f).call(&x);
        let y = &slope - &at.slope;
        let (sy, hy) = (s.dot(&y), h.matmul(&y));
        let change = (1.0 + y.dot(&hy) / &sy) * s.outer(&s) - hy.outer(&s) - s.outer(&hy);
        Search { x, value, slope, inverse_hessian: h + change / sy, iterations: &at.iterations + 1 }
    };
    let (slope, value) = grad_and_value(&f).call(&start);
    let inverse_hessian = Tensor::eye(start.shape()[0], DType::F64);
    let first = Search { x: start, value, slope, inverse_hessian, iterations: Tensor::scalar(0) };
    while_loop(&first, |at| at.slope.abs().amax().gt(1e-5) & at.iterations.lt(100), step)
}

pub fn line_search(input: &Named) -> Named {
    let fit = |x: &Tensor, y: &Tensor| {
        let loss = |w: &Tensor| {
            let log_rate = x.matmul(w);
            (log_rate.exp() - y * log_rate).mean() + 0.005 * w.dot(w)
        };
        let end = bfgs(loss, Tensor::zeros([x.shape()[1]], DType::F64));
        named([("weights", end.x), ("iterations", end.iterations)])
    };
    vmap(fit).call(&input["design"], &input["counts"])
}

/// Dormand-Prince 5(4). The last row gives the solution.
const STAGES: [&[f64]; 6] = [
    &[1.0 / 5.0],
    &[3.0 / 40.0, 9.0 / 40.0],
    &[44.0 / 45.0, -56.0 / 15.0, 32.0 / 9.0],
    &[19372.0 / 6561.0, -25360.0 / 2187.0, 64448.0 / 6561.0, -212.0 / 729.0],
    &[9017.0 / 3168.0, -355.0 / 33.0, 46732.0 / 5247.0, 49.0 / 176.0, -5103.0 / 18656.0],
    &[35.0 / 384.0, 0.0, 500.0 / 1113.0, 125.0 / 192.0, -2187.0 / 6784.0, 11.0 / 84.0],
];
const ERROR: &[f64] =
    &[71.0 / 57600.0, 0.0, -71.0 / 16695.0, 71.0 / 1920.0, -17253.0 / 339200.0, 22.0 / 525.0, -1.0 / 40.0];

#[derive(Tree)]
struct Progress {
    t: Tensor,
    y: Tensor,
    slope: Tensor,
    dt: Tensor,
    attempts: Tensor,
}

fn dormand_prince(field: impl Fn(&Tensor) -> Tensor, y0: &Tensor, end: f64) -> Progress {
    let combine = |weights: &[f64], slopes: &[Tensor]| {
        let terms = weights.iter().zip(slopes).filter(|(w, _)| **w != 0.0).map(|(w, k)| *w * k);
        terms.reduce(|sum, term| sum + term).expect("every row has a weight")
    };
    let attempt = |at: &Progress| {
        let dt = at.dt.minimum(end - &at.t);
        let (mut y, mut slopes) = (at.y.clone(), vec![at.slope.clone()]);
        for weights in STAGES {
            y = &at.y + &dt * combine(weights, &slopes);
            slopes.push(field(&y));
        }
        let scale = 1e-6 * (1.0 + at.y.abs().maximum(y.abs()));
        let error = (&dt * combine(ERROR, &slopes) / scale).square().mean().sqrt().detach();
        let accept = error.le(1.0);
        Progress {
            t: accept.if_else(&at.t + &dt, &at.t),
            y: accept.if_else(y, &at.y),
            slope: accept.if_else(&slopes[6], &at.slope),
            dt: dt * (0.9 * error.pow(-0.2)).clamp(0.2, 5.0),
            attempts: &at.attempts + 1,
        }
    };
    let (t, dt, attempts) = (Tensor::scalar(0.0), Tensor::scalar(0.1), Tensor::scalar(0));
    while_loop(&Progress { t, y: y0.clone(), slope: field(y0), dt, attempts }, |at| at.t.lt(end), attempt)
}

pub fn adaptive_ode(input: &Named) -> Named {
    let loss = |k: &Tensor, y0: &Tensor| {
        let field = |y: &Tensor| {
            let (prey, predators) = (y.at(0), y.at(1));
            Tensor::stack(&[&prey * (k.at(0) - k.at(1) * &predators), &predators * (k.at(3) * &prey - k.at(2))], 0)
        };
        let end = dormand_prince(field, y0, 10.0);
        ((end.y - &input["target"]).square().sum(), Aux(end.attempts))
    };
    let (grad_rates, attempts) = vmap(grad(loss)).call(&input["rates"], &input["initial"]);
    named([("grad_rates", grad_rates), ("attempts", attempts)])
}

/// Subtracts `correction(x)` from x until it is negligible.
fn newton(correction: impl Fn(&Tensor) -> Tensor, guess: Tensor) -> Tensor {
    let (x, _, _) = while_loop(
        &(guess, Tensor::scalar(f64::INFINITY), Tensor::scalar(0)),
        |(_, size, count)| size.gt(1e-10) & count.lt(50),
        |(x, _, count)| {
            let dx = correction(x);
            (x - &dx, dx.abs().amax(), count + 1)
        },
    );
    x
}

pub fn stiff_ode(input: &Named) -> Named {
    let solution = |log_attach: &Tensor| {
        let attach = log_attach.exp();
        let field = |c: &Tensor| {
            let flux = &attach * c.at(0) * c.slice(s![..-1]) - &input["detach"] * c.slice(s![1..]);
            Tensor::cat(&[-flux.sum_dim(Keep(0)), flux.clone()], 0) - flux.pad([0, 1], 0.0)
        };
        let (end, ()) = scan(&input["initial"], &input["steps"], |old, dt| {
            let residual = |c: &Tensor| c - old - dt * field(c);
            (newton(|c| jacfwd(residual).call(c).solve(&residual(c)), old.clone()), ())
        });
        (end.clone(), Aux(end))
    };
    let (sensitivities, end) = vmap(jacfwd(solution)).call(&input["log_attach"]);
    named([("final", end), ("sensitivities", sensitivities)])
}

pub fn guarded_kepler(input: &Named) -> Named {
    let distance = |periapsis: &Tensor, e: &Tensor, time: &Tensor| {
        let axis = periapsis / (1.0 - e).abs();
        let mean = time / (&axis * axis.sqrt());
        let ellipse = || {
            let guess = &mean + 0.85 * e * mean.sin().sign();
            let anomaly = newton(|x| (x - e * x.sin() - &mean) / (1.0 - e * x.cos()), guess);
            &axis * (1.0 - e * anomaly.cos())
        };
        let hyperbola = || {
            let guess = (2.0 * &mean / e + 1.8).log();
            let anomaly = newton(|x| (e * x.sinh() - x - &mean) / (e * x.cosh() - 1.0), guess);
            &axis * (e * anomaly.cosh() - 1.0)
        };
        cond(&e.lt(1.0), ellipse, hyperbola)
    };
    let (periapsis, e, time) =
        vmap(grad(distance).wrt(All)).call(&input["periapsis"], &input["eccentricity"], &input["time"]);
    named([("grad_periapsis", periapsis), ("grad_eccentricity", e), ("grad_time", time)])
}

//! The ways of taking one derivative agree with each other, and with finite differences.

use std::cell::OnceCell;

use gradstack::{laplacian, prelude::*, sparse::Matrix, sparse_hessian, sparse_jacobian, taylor};

use super::runner::{Difference, Runner};
use super::trial::Trial;
use crate::compare::{Measure, Rigour, Verdict, attempt, outcome};
use crate::data::{Rng, Tensors, count, floats, numbers, with_floats};
use crate::program::Layer;
use crate::run::Way;
use crate::transforms::Map;

pub fn check(trial: &Trial, runner: &mut Runner) -> Result<(), Difference> {
    let Trial { program, weight, xs, expected, .. } = trial;
    let size = |xs: &Tensors| xs.iter().map(|x| count(x.shape())).sum::<usize>();
    let (inputs, outputs) = (size(&floats(xs)), size(expected));
    if inputs == 0 || outputs == 0 || floats(expected).len() < expected.len() {
        return Ok(());
    }
    let layers = || program.layers.iter().map(|&(layer, _)| layer);
    let order = layers().filter(|layer| matches!(layer, Layer::Grad | Layer::Jvp | Layer::Jacobian)).count();
    runner.run("transpose", *weight < 5e5, || check_transpose(trial))?;
    let is_smooth = !program.is_single() && !program.is_hostile;
    runner.run("differences", is_smooth && trial.is_light(), || check_differences(trial))?;

    if order > 1 || layers().any(|layer| layer == Layer::Jacobian) || *weight >= 6e4 {
        return Ok(());
    }
    if inputs <= 130 && outputs <= 130 {
        check_jacobians(trial, order, runner)?;
    }
    if *weight < 3e4 {
        check_taylor(trial, order, runner)?;
    }
    if program.dtype.is_float() && inputs <= 130 && outputs <= 1000 {
        check_laplacian(trial, runner)?;
    }
    Ok(())
}

/// A way to take a derivative that others are compared with. It runs at most once.
struct Reference<'a> {
    trial: &'a Trial<'a>,
    measure: Measure<'a>,
    outcome: OnceCell<Result<gradstack::Result<Tensors>, String>>,
}

impl<'a> Reference<'a> {
    fn new(trial: &'a Trial, measure: Measure<'a>) -> Self {
        Self { trial, measure, outcome: OnceCell::new() }
    }

    fn outcome(&self) -> &Result<gradstack::Result<Tensors>, String> {
        self.outcome.get_or_init(|| outcome(|| (self.measure)(&self.trial.f, &self.trial.xs)))
    }

    /// Nothing is checked where the reference raises an error.
    fn compare(&self, actual: impl FnOnce() -> Result<Tensors, String>, rigour: Rigour) -> Verdict {
        let Ok(expected) = self.outcome().as_ref()? else { return Ok(false) };
        self.trial.program.compare(&actual()?, expected, self.measure, rigour)
    }

    fn against(&self, other: Measure) -> Verdict {
        self.compare(|| attempt(|| other(&self.trial.f, &self.trial.xs)), Rigour::WhereFinite)
    }

    fn against_compiled(&self, other: Measure, rigour: Rigour) -> Verdict {
        let compiled = jit(|xs: &Tensors| other(&self.trial.audited, xs));
        self.compare(|| self.trial.attempt(|| compiled.call(&self.trial.xs)), rigour)
    }

    /// The pattern must hold every non-zero, however small.
    fn against_sparse(&self, sparse: impl FnOnce(Vectorial, &Tensor) -> Matrix) -> Verdict {
        let Ok(expected) = self.outcome().as_ref()? else { return Ok(false) };
        let (g, x) = ravelled(&self.trial.f, &self.trial.xs);
        let (matrix, dense) = (attempt(|| sparse(&g, &x))?, &expected[0]);
        self.compare(|| attempt(|| vec![matrix.to_dense()]), Rigour::WhereFinite)?;
        let is_outside = matrix.with_values(&matrix.values().ones_like()).to_dense().equal(0.0);
        let is_lost = (is_outside & dense.not_equal(0.0) & dense.isfinite()).any().item::<bool>();
        if is_lost { Err("pattern: it lacks a non-zero".into()) } else { Ok(true) }
    }
}

/// A function from one vector to another.
type Vectorial<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// `f` as a function of one vector, which holds all floats of `xs`; and that vector.
fn ravelled<'a>(f: &'a Map, xs: &'a Tensors) -> (impl Fn(&Tensor) -> Tensor + 'a, Tensor) {
    let joined = |xs: &Tensors| Tensor::cat(&xs.iter().map(|x| x.reshape([count(x.shape())])).collect::<Tensors>(), 0);
    let g = move |x: &Tensor| {
        let like = floats(xs);
        let parts = x.split(like.iter().map(|x| count(x.shape())).collect::<Vec<_>>(), 0);
        let parts: Tensors = parts.iter().zip(&like).map(|(part, like)| part.reshape(like.shape())).collect();
        joined(&f(&with_floats(xs, &parts)))
    };
    (g, joined(&floats(xs)))
}

/// A derivative of the ravelled program, as a measure.
fn of_ravelled(derivative: impl Fn(Vectorial, &Tensor) -> Tensors) -> impl Fn(&Map, &Tensors) -> Tensors {
    move |f, xs| {
        let (g, x) = ravelled(f, xs);
        derivative(&g, &x)
    }
}

/// The inner product of a cotangent with a `jvp` is that of the tangent with the `vjp`.
fn check_transpose(Trial { program, f, xs, expected: ys, .. }: &Trial) -> Verdict {
    let ([a, b], scale) = inner_products(f, xs, ys)?;
    let allowed = 30.0 * program.tolerance() * scale;
    // A wrong rule leaves the same gap in f64. Where slopes cancel, the gap shrinks with the rounding error instead.
    let is_rounding = || {
        let dtype = if program.dtype.is_complex() { DType::C128 } else { DType::F64 };
        let (f, xs) = program.build(Way { dtype, ..program.way() });
        let gap = attempt(|| f(&xs)).and_then(|ys| inner_products(&f, &xs, &ys)).map(|([c, d], _)| (c - d).abs());
        gap.is_ok_and(|gap| gap <= allowed && (a - b).abs() <= 16.0 * gap * f64::from(f32::EPSILON) / f64::EPSILON)
    };
    // Nor does its gap move with the rounding of the values, as it does after a division by a sum that cancels.
    let moves_the_gap = |way| {
        let (f, xs) = program.build(way);
        inner_products(&f, &xs, ys).is_ok_and(|([c, d], _)| (a - b).abs() <= 4.0 * ((c - d) - (a - b)).abs())
    };
    let is_off = (a - b).abs() > allowed && scale < 1e4;
    let is_explained = || (program.is_single() && is_rounding()) || program.jittered_ways().any(moves_the_gap);
    if is_off && !is_explained() {
        return Err(format!("{a:e} is not {b:e}"));
    }
    Ok(!is_off && (a - b).is_finite())
}

/// ⟨J v, w⟩ by `jvp` and ⟨v, Jᵀ w⟩ by `vjp`, and the size of their terms.
fn inner_products(f: &Map, xs: &Tensors, ys: &Tensors) -> Result<([f64; 2], f64), String> {
    let (mut rng, g, fs) = (Rng(7), |fs: &Tensors| f(&with_floats(xs, fs)), floats(xs));
    let [tangents, cotangents] =
        [&fs, ys].map(|like| like.iter().map(|x| rng.tensor(x.shape(), x.dtype(), false)).collect::<Tensors>());
    let (forward, backward) = attempt(|| (jvp(g, &fs, &tangents).1, vjp(g, &fs).1.call(&cotangents)))?;
    let terms = |a: &Tensors, b: &Tensors| -> Vec<f64> {
        a.iter().flat_map(numbers).zip(b.iter().flat_map(numbers)).map(|(a, b)| a * b).collect()
    };
    let sides = [terms(&forward, &cotangents), terms(&backward, &tangents)];
    let ([a, b], all) = ([0, 1].map(|side| sides[side].iter().sum::<f64>()), sides.concat());
    let scale = all.iter().map(|term| term * term).sum::<f64>().sqrt() + (all.len() as f64).sqrt();
    Ok(([a, b], scale))
}

/// Central differences count where those of two step lengths and both one-sided ones agree.
fn check_differences(Trial { f, xs, .. }: &Trial) -> Verdict {
    let (g, x) = ravelled(f, xs);
    let v = Rng(11).tensor(x.shape(), x.dtype(), false);
    let at = |h: f64| numbers(&g(&(&x + &v * h)));
    let Ok(ys) = outcome(|| [-1e-5, -1e-6, 0.0, 1e-6, 1e-5].map(at))? else { return Ok(false) };
    let slopes = numbers(&attempt(|| jvp(&g, &x, &v).1)?);
    for (i, slope) in slopes.into_iter().enumerate() {
        let [far, near] = [(ys[4][i] - ys[0][i]) / 2e-5, (ys[3][i] - ys[1][i]) / 2e-6];
        let doubt = (far - near).abs() + ((ys[3][i] - ys[2][i]) - (ys[2][i] - ys[1][i])).abs() / 1e-6;
        if doubt < 1e-3 && (slope - near).abs() > 1e-5 * (1.0 + near.abs() + ys[2][i].abs()) + 20.0 * doubt {
            return Err(format!("entry {i} has the slope {slope}, and its differences give {near}"));
        }
    }
    Ok(true)
}

/// `order` is that of the derivatives which the program takes itself.
fn check_jacobians(trial: &Trial, order: usize, runner: &mut Runner) -> Result<(), Difference> {
    let forward = of_ravelled(|g, x| vec![jacfwd(g).call(x)]);
    let forward = Reference::new(trial, &forward);
    runner.run("jacobians", true, || forward.against(&of_ravelled(|g, x| vec![jacrev(g).call(x)])))?;
    let is_real = trial.program.dtype.is_float();
    runner.run("sparse jacobian", is_real, || forward.against_sparse(|g, x| sparse_jacobian(g).call(x)))?;
    let dense = of_ravelled(|g, x| vec![hessian(|x: &Tensor| g(x).sin().sum()).call(x)]);
    runner.run("sparse hessian", is_real && order == 0, || {
        Reference::new(trial, &dense).against_sparse(|g, x| sparse_hessian(|x: &Tensor| g(x).sin().sum()).call(x))
    })
}

/// The derivative of this order of a function of a number, by nested `jvp`s.
fn nested(f: Vectorial, t: &Tensor, order: usize) -> Tensor {
    if order == 0 { f(t) } else { jvp(|t: &Tensor| nested(f, t, order - 1), t, &t.ones_like()).1 }
}

fn check_taylor(trial: &Trial, order: usize, runner: &mut Runner) -> Result<(), Difference> {
    let highest = if order == 0 && trial.has_turn(0, 2) { 4 } else { 3 - order.min(1) };
    // One curve in three starts at rest.
    let is_zero = |at: usize| at == 0 && trial.has_turn(0, 3);
    let entry = |x: &Tensor, at| Rng::of(5, at).tensor(x.shape(), x.dtype(), false) * usize::from(!is_zero(at));
    let curve = |x: &Tensor| -> Tensors { (0..highest).map(|at| entry(x, at)).collect() };
    let series = |x: &Tensor| -> Tensors {
        (0..highest).map(|at| if is_zero(at) { Tensor::symbolic_zero() } else { entry(x, at) }).collect()
    };
    let by_jvps = of_ravelled(|g, x| {
        let along = |t: &Tensor| {
            let terms = curve(x).into_iter().enumerate().rev();
            let rest = terms.fold(x.zeros_like(), |rest, (at, v)| (rest + v) * t / (at + 1));
            // Adding a zero must not change the sign of one.
            g(&(x - (rest.detach() - rest)))
        };
        (1..=highest).map(|order| nested(&along, &Tensor::zeros([0; 0], x.dtype().to_real()), order)).collect()
    });
    let by_taylor = of_ravelled(|g, x| taylor(g, x, &series(x)).1);
    runner.run("taylor", true, || Reference::new(trial, &by_jvps).against(&by_taylor))?;
    runner.run("taylor under jit", trial.has_turn(1, 4), || {
        Reference::new(trial, &by_taylor).against_compiled(&by_taylor, Rigour::Places)
    })
}

fn check_laplacian(trial: &Trial, runner: &mut Runner) -> Result<(), Difference> {
    let by_jvps = of_ravelled(|g, x| {
        let curvature = |v: &Tensor| jvp(|x: &Tensor| jvp(g, x, v).1, x, v).1;
        vec![vmap(curvature).call(&Tensor::eye(count(x.shape()), x.dtype())).sum_dim(0)]
    });
    let by_jvps = Reference::new(trial, &by_jvps);
    let at_once = of_ravelled(|g, x| vec![laplacian(g).call(x)]);
    runner
        .run("laplacian under jit", trial.has_turn(1, 2), || by_jvps.against_compiled(&at_once, Rigour::WhereFinite))?;
    runner.run("laplacian eagerly", true, || by_jvps.against(&at_once))
}

//! Compiled code gives eager code's results and errors, and the same bits however it is called.

use std::cell::LazyCell;
use std::sync::LazyLock;

use gradstack::{Backend, Error, prelude::*};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::runner::{Difference, Runner};
use super::trial::Trial;
use crate::compare::{Rigour, Verdict, attempt, outcome};
use crate::data::{Rng, Tensors, bits, count};
use crate::program::Flavour;
use crate::transforms::Map;

static POOLS: LazyLock<[ThreadPool; 2]> = LazyLock::new(|| {
    [1, 8].map(|threads| ThreadPoolBuilder::new().num_threads(threads).stack_size(8 << 20).build().unwrap())
});

/// `before` holds the bits of the arguments from before anything ran.
pub fn check(trial: &Trial, before: &[u64], runner: &mut Runner) -> Result<(), Difference> {
    let (program, xs) = (trial.program, &trial.xs);
    let rigour = if runner.options.signs { Rigour::Signs } else { Rigour::Places };
    let strided = LazyCell::new(|| xs.iter().map(strided).collect::<Tensors>());
    let takes_special = program.dtype.is_float() && !program.is_hostile && trial.has_turn(2, 5);
    let on_special = |f: &Map, xs: &Tensors| f(&with_special(xs, program.seed));
    let expected_on_special = LazyCell::new(|| outcome(|| on_special(&trial.f, xs)));
    let threaded = Rng::of(program.seed, 5).pick(Backend::available());

    for &backend in Backend::available() {
        let compiled = jit(|xs: &Tensors| (trial.audited)(xs)).backend(backend);
        let call = |xs: &Tensors| trial.attempt(|| compiled.call(xs));
        runner.run(&format!("jit on {backend}"), true, || {
            let first = call(xs)?;
            trial.against_eager(&first, rigour)?;
            if trial.weight > 3e6 {
                return Ok(true);
            }
            let (first, on_strided, second) = (bits(&first), bits(&call(&strided)?), bits(&call(xs)?));
            require(second == first, "two calls gave different bits")?;
            require(on_strided == first, "strided arguments gave different bits")?;
            require(bits(xs) == before, "the arguments were changed")?;
            if takes_special && let Ok(expected) = expected_on_special.as_ref()? {
                let actual = call(&with_special(xs, program.seed));
                let verdict = actual.and_then(|actual| program.compare(&actual, expected, &on_special, rigour));
                verdict.map_err(|why| {
                    format!("{why}, with {:?} in the arguments", special(program.seed, program.dtype))
                })?;
            }
            Ok(true)
        })?;
        runner.run("threads", backend == threaded && is_threaded(trial), || {
            check_threads(trial, backend, &bits(&call(xs)?))
        })?;
    }
    runner.run("shrunk", trial.audit.shrink.is_some() && !runner.options.uncompiled, || {
        trial.against_eager(&trial.attempt(|| (trial.audited)(xs))?, Rigour::Places)
    })
}

/// Each back end raises an error of the kind that eager code raised.
pub fn check_errors(trial: &Trial, error: &Error, runner: &mut Runner) -> Result<(), Difference> {
    let raises = |f: &dyn Fn() -> Tensors| trial.raises(error, f);
    for &backend in Backend::available() {
        let compiled = jit(|xs: &Tensors| (trial.audited)(xs)).backend(backend);
        runner.run("errors", true, || raises(&|| compiled.call(&trial.xs)))?;
    }
    let is_shrunk = trial.audit.shrink.is_some() && !runner.options.uncompiled;
    runner.run("errors", is_shrunk, || raises(&|| (trial.audited)(&trial.xs)))
}

pub fn require(holds: bool, why: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why.into()) }
}

/// The same entries, backwards in memory and with gaps.
fn strided(x: &Tensor) -> Tensor {
    Tensor::stack(&[x.flip(..), x.clone()], -1).select(-1, 0).flip(..)
}

fn special(seed: u64, dtype: DType) -> f64 {
    let subnormal = if dtype == DType::F32 { 1e-40 } else { 1e-310 };
    Rng::of(seed, 6).pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, subnormal])
}

/// The arguments, with one special number in place of a few entries of the first that has floats.
fn with_special(xs: &Tensors, seed: u64) -> Tensors {
    let mut xs = xs.clone();
    if let Some(x) = xs.iter_mut().find(|x| x.dtype().is_float()) {
        let is_replaced = Tensor::arange(0..count(x.shape()) as i64).remainder(37).equal(5).reshape(x.shape());
        *x = is_replaced.if_else(special(seed, x.dtype()), &*x);
    }
    xs
}

fn is_threaded(trial: &Trial) -> bool {
    let least = if trial.audit.shrink.is_some() { 0.0 } else { 2e5 };
    let is_large = matches!(trial.program.flavour, Flavour::Large | Flavour::Grids);
    (least..1e7).contains(&trial.weight) && (is_large || trial.has_turn(0, 3))
}

/// Each pool compiles anew, since a plan must not depend on the number of threads either.
fn check_threads(trial: &Trial, backend: Backend, expected: &[u64]) -> Verdict {
    let (program, audit, own) = (trial.program, trial.audit, rayon::current_num_threads());
    for pool in POOLS.iter().filter(|pool| pool.current_num_threads() != own) {
        let actual = pool.install(|| {
            let (f, xs) = program.build(program.way());
            attempt(|| audit.run(|| bits(&jit(|xs: &Tensors| f(xs)).backend(backend).call(&xs))))
        })?;
        require(
            actual == expected,
            &format!("the bits on {} threads are not those on {own}", pool.current_num_threads()),
        )?;
    }
    Ok(true)
}

//! `jit` means its function, on every back end.

pub mod absence;
mod cache;
mod composites;
mod concat;
mod indexing;
mod kinds;
mod lanes;
mod large_costs;
mod loops;
mod meaning;
mod passes;
mod running;
mod shards;
mod transformed;

use gradstack::{Backend, audit::Audit, prelude::*, random::Key};

use crate::common::assert_close;

const FLOATS: [DType; 2] = [DType::F64, DType::F32];

/// Standard normal numbers, which depend only on the arguments.
fn normal(seed: u64, shape: &[usize], dtype: DType) -> Tensor {
    Key::new(seed).normal(shape, dtype)
}

/// Equal up to rounding, relative to the largest finite entry, with NaNs and infinities in the same places.
fn agree(found: &Tensor, expected: &Tensor) -> bool {
    let values = |x: &Tensor| x.to_dtype(DType::F64).to_vec::<f64>();
    let largest = values(expected).into_iter().filter(|x| x.is_finite()).fold(1.0, |a: f64, b| a.max(b.abs()));
    let allowed = largest * if expected.dtype() == DType::F32 { 2e-4 } else { 1e-11 };
    let is_near = |(a, b): (f64, f64)| a == b || (a - b).abs() <= allowed || (a.is_nan() && b.is_nan());
    (found.dtype(), found.shape()) == (expected.dtype(), expected.shape())
        && values(found).into_iter().zip(values(expected)).all(is_near)
}

type Flat<'a> = &'a dyn Fn(&[Tensor]) -> Vec<Tensor>;

/// Checks `f` against eager code on each back end, with each pass held against the plain evaluator, and gives its plan on the fastest.
#[track_caller]
fn check(inputs: &[Tensor], f: Flat) -> String {
    let (expected, inputs) = (f(inputs), inputs.to_vec());
    let mut plans = vec![];
    for &backend in Backend::available() {
        let compiled = jit(|inputs: &Vec<Tensor>| f(inputs)).backend(backend);
        let audit = Audit { evaluate: plans.is_empty(), ..Audit::default() };
        let (found, plan) = (audit.run(|| compiled.call(&inputs)), compiled.plan(&(inputs.clone(),)));
        for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert!(agree(found, expected), "result {at} is\n{found:?}\nand not\n{expected:?}\nby the {plan}");
        }
        let bits =
            |x: &Tensor| x.to_dtype(DType::F64).to_vec::<f64>().into_iter().map(f64::to_bits).collect::<Vec<_>>();
        assert!(
            compiled.call(&inputs).iter().map(bits).eq(found.iter().map(bits)),
            "a second call differs, by the {plan}"
        );
        plans.push(plan);
    }
    plans.remove(0)
}

/// Eager code and each back end give the expected value, at the real thresholds and at shrunk ones.
#[track_caller]
fn assert_everywhere(f: impl Fn(&Tensor) -> Tensor, x: &Tensor, expected: &Tensor) {
    for shrink in [None, Some(1), Some(2)] {
        let audit = Audit { shrink, ..Audit::default() };
        assert_close(&audit.run(|| f(x)), expected);
        for &backend in Backend::available() {
            assert_close(&audit.run(|| jit(&f).backend(backend).call(x)), expected);
        }
    }
}

fn vector(n: usize, entry: impl Fn(f64) -> f64) -> Tensor {
    Tensor::from_vec((0..n).map(|at| entry(at as f64)).collect(), [n]).unwrap()
}

fn kernels(plan: &str) -> usize {
    plan.matches("kernel [").count()
}

fn scratch_bytes(plan: &str) -> usize {
    plan.split(' ').find_map(|word| word.parse().ok()).unwrap()
}

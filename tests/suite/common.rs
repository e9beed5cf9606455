//! Assertions that the tests share.

use std::sync::{Arc, Mutex};

use gradstack::prelude::*;
use gradstack::{Error, ErrorKind};

/// Same shape, and every entry within a relative 1e-9. A NaN never passes.
#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.shape(), expected.shape());
    let (actual, expected) = (actual.to_vec::<f64>(), expected.to_vec::<f64>());
    let close = |(a, e): (&f64, &f64)| a == e || (e.is_finite() && (a - e).abs() <= 1e-9 * e.abs().max(1e-3));
    assert!(actual.iter().zip(&expected).all(close), "{actual:?} is not {expected:?}");
}

/// `f` raises this kind of error, at a line of the calling file, with each of `parts` in its message.
#[track_caller]
pub fn assert_raises<T>(kind: ErrorKind, parts: &[&str], f: impl FnOnce() -> T) -> Error {
    let Err(error) = catch(f) else { panic!("no error was raised") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error} lacks one of {parts:?}");
    assert_eq!(error.location().map(|at| at.file()), Some(std::panic::Location::caller().file()), "{error}");
    error
}

/// A list that hooks, callbacks and modes can write to. Clones share it.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Log<T> {
    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// As `assert_raises`, for an error that is returned.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind, part: &str) {
    assert!(result.as_ref().err().is_none_or(|error| error.location().is_some()), "the error has no location");
    assert_raises(kind, &[part], || result.unwrap_or_else(|error| error.raise()));
}

/// Every entry within a relative `tolerance`, however small it is.
#[track_caller]
pub fn assert_relative(actual: &Tensor, expected: &[f64], tolerance: f64) {
    let actual = actual.to_vec::<f64>();
    let close = |(a, e): (&f64, &f64)| (a - e).abs() <= tolerance * e.abs();
    assert!(actual.len() == expected.len() && actual.iter().zip(expected).all(close), "{actual:?} is not {expected:?}");
}

/// The scalar is `expected` or NaN, or there is an error.
#[track_caller]
pub fn assert_right_or_loud(compute: impl FnOnce() -> Tensor, expected: f64) {
    if let Ok(actual) = catch(compute).map(|actual| actual.item::<f64>()) {
        let is_right = actual == expected || (actual / expected - 1.0).abs() < 1e-6;
        assert!(is_right || actual.is_nan(), "{actual} is neither {expected} nor NaN");
    }
}

/// `f(x)` is `expected` to nearly all digits: directly, beside an ordinary example, and from a graph and
/// compiled code, which cannot look at their data.
#[track_caller]
pub fn assert_value(f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor, expected: &[f64]) {
    let tolerance = if x.dtype() == DType::F32 { 1e-5 } else { 1e-13 };
    let batch = Tensor::stack(&[x.clone(), x.ones_like().cumsum(-1)], 0);
    let replayed = trace(f).call(&x.ones_like()).run(std::slice::from_ref(x)).unwrap().remove(0);
    let ways = [
        ("directly", f(x)),
        ("under vmap", vmap(f).call(&batch).at(0)),
        ("replayed", replayed),
        ("compiled", jit(f).call(x)),
    ];
    for (way, result) in ways {
        let actual = result.to_vec::<f64>();
        let is_near = |(a, e): (&f64, &f64)| {
            a == e || (a.is_nan() && e.is_nan()) || (e.is_finite() && (a - e).abs() <= tolerance * e.abs())
        };
        let agrees = actual.len() == expected.len() && actual.iter().zip(expected).all(is_near);
        assert!(agrees, "{way} at {x:?}: {actual:?} is not {expected:?}");
    }
}

/// The gradient of the sum of `f` at `x`, in both modes.
#[track_caller]
pub fn assert_slopes(f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor, expected: &[f64]) {
    assert_value(&|x| jacrev(|x: &Tensor| f(x).sum()).call(x), x, expected);
    assert_value(&|x| jacfwd(|x: &Tensor| f(x).sum()).call(x), x, expected);
}

/// The gradient in both modes, eager and compiled.
#[track_caller]
pub fn assert_gradient(f: impl Fn(&Tensor) -> Tensor, x: &Tensor, expected: &Tensor) {
    assert_close(&grad(&f).call(x), expected);
    assert_close(&jacfwd(&f).call(x), expected);
    assert_close(&jit(grad(&f)).call(x), expected);
    assert_close(&jit(jacfwd(&f)).call(x), expected);
}

/// The second derivative at `x`, in all four orders of forward and reverse mode.
#[track_caller]
pub fn assert_curvature(f: impl Fn(&Tensor) -> Tensor, x: f64, expected: f64) {
    let (x, expected) = (Tensor::scalar(x), Tensor::scalar(expected));
    assert_close(&jacfwd(jacfwd(&f)).call(&x), &expected);
    assert_close(&jacfwd(jacrev(&f)).call(&x), &expected);
    assert_close(&jacrev(jacfwd(&f)).call(&x), &expected);
    assert_close(&jacrev(jacrev(&f)).call(&x), &expected);
}

/// Eager and compiled, every entry is within a relative `tolerance`.
#[track_caller]
pub fn assert_gives(f: impl Fn(&Tensor) -> Tensor, x: &Tensor, expected: &[f64], tolerance: f64) {
    let close = |(a, e): (&f64, &f64)| a == e || (e.is_finite() && (a - e).abs() <= tolerance * e.abs());
    for actual in [f(x), jit(&f).call(x)] {
        let actual = actual.to_dtype(DType::F64).to_vec::<f64>();
        let is_right = actual.len() == expected.len() && actual.iter().zip(expected).all(close);
        assert!(is_right, "{actual:?} is not {expected:?}");
    }
}

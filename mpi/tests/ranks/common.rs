//! What the tests share.

use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{Error, ErrorKind};

pub const EVERY_SIZE: &[usize] = &[1, 2, 3, 4];

pub type Map<'a> = &'a dyn Fn(&Tensor) -> Tensor;
pub type Enclosure = fn(Map, &Tensor) -> Tensor;

/// The same on every rank.
pub fn normal(seed: u64, shape: &[usize]) -> Tensor {
    Key::new(seed).normal(shape, DType::F64)
}

/// A NaN never passes.
#[track_caller]
pub fn assert_close(what: &str, actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.shape(), expected.shape(), "{what}");
    let is_close = (actual - expected).abs().le(1e-10 * expected.abs().maximum(1.0));
    assert!(is_close.all().item::<bool>(), "{what}: {actual:?} is not {expected:?}");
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

/// Ways to run a function that leave its value as it is.
pub const ENCLOSURES: [(&str, Enclosure); 8] = [
    ("plain", |f, x| f(x)),
    ("jit", |f, x| jit(f).call(x)),
    ("checkpoint", |f, x| checkpoint(f).call(x)),
    ("functionalize", |f, x| functionalize(f).call(x)),
    ("vmap", |f, x| vmap(f).call(&Tensor::stack(&[x * 2.0, x.clone()], 0)).at(1)),
    ("scan", |f, x| scan(&(), &Tensor::stack(&[x * 2.0, x.clone()], 0), |(), x| ((), f(x))).1.at(1)),
    ("cond", |f, x| cond(&Tensor::scalar(true), || f(x), || -f(x))),
    ("while_loop", |f, x| {
        let start = (Tensor::scalar(0_i64), f(&x.detach()).zeros_like());
        while_loop(&start, |(i, _)| i.lt(2), |(i, y)| (i + 1, y + 0.5 * f(x))).1
    }),
];

//! Assertions that the tests share.

use std::sync::{Arc, Mutex};

use gradstack::{Error, ErrorKind, Tensor, catch};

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

//! Errors as data, and the two ways in which they travel: as a `Result`, or by unwinding to [`catch`].

mod cause;
mod site;

pub use cause::Cause;
pub use site::{Caller, Site, folder_of};

use std::cell::Cell;
use std::fmt;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A `Result` whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in a form that a program can match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Sizes or ranks that do not fit each other or the operation.
    Shape,
    /// A dimension that is out of range, repeated or out of order.
    Dim,
    /// A dtype that the operation does not take, or operands of different dtypes.
    DType,
    /// An index, start or class that is out of range.
    Index,
    /// Another bad value, such as a step of 0 or a malformed equation.
    Value,
    /// A matrix that is singular or not positive definite.
    Linalg,
    /// A transform was misused: a non-scalar loss, unequal batch sizes, reading batched data...
    Transform,
    /// A transform needed a rule that a function does not have.
    MissingRule,
    /// A tensor was used after the `vmap` or `trace` that made it had returned.
    Escaped,
    /// A file is damaged, or holds something that is not supported.
    Format,
    /// Reading or writing a file failed.
    Io,
    /// The system has no room for a result, or for the work on the way to it.
    Memory,
    /// A GPU is missing, cannot do what was asked, or is not the one on which another operand lies.
    Device,
    /// A failure of the user's own code: see [`Error::custom`].
    Custom,
}

type Source = Box<dyn std::error::Error + Send + Sync>;

/// A failure, with its [`kind`](Error::kind), a diagnosis, and the line that caused it.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    operation: Option<String>,
    message: String,
    location: Option<&'static Location<'static>>,
    source: Option<Source>,
}

impl Error {
    #[cold]
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, operation: None, message: message.into(), location: None, source: None }))
    }

    fn wrapping(kind: ErrorKind, source: Source) -> Self {
        let mut error = Self::new(kind, source.to_string());
        error.0.source = Some(source);
        error
    }

    /// Wraps a failure of the user's own code, which `source()` gives back.
    pub fn custom(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::wrapping(ErrorKind::Custom, source.into())
    }

    /// Leaves a closure with this error, for an enclosing [`catch`]. Without one, it panics.
    #[cold]
    #[track_caller]
    pub fn raise(self) -> ! {
        let error = self.at(Site::here().location);
        if CATCHING.get() {
            panic::resume_unwind(Box::new(error));
        }
        panic!("{error}");
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Why it failed, where that depends on the data and a program might recover.
    pub fn cause(&self) -> Option<&Cause> {
        self.0.source.as_ref()?.downcast_ref()
    }

    /// The line of the user's program that made the failing call.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }

    /// Blames `location`, unless the error already has one.
    #[doc(hidden)]
    pub fn at(mut self, location: &'static Location<'static>) -> Self {
        self.0.location.get_or_insert_with(|| Caller::instead_of(location));
        self
    }

    /// Puts `context` in front of the message.
    #[doc(hidden)]
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        let operation = self.0.operation.take().map(|operation| operation + ": ").unwrap_or_default();
        self.0.message = format!("{context}: {operation}{}", self.0.message);
        self
    }

    /// Names the operation that failed, in place of any step of it that was named before.
    #[doc(hidden)]
    pub fn in_operation(mut self, operation: impl Into<String>) -> Self {
        self.0.operation = Some(operation.into());
        self
    }

    /// Tells which matrix of a batch failed.
    #[doc(hidden)]
    pub fn at_place(mut self, index: &[usize]) -> Self {
        if let Some(cause) = self.0.source.as_mut().and_then(|source| source.downcast_mut::<Cause>())
            && let Cause::Singular { place } | Cause::NotPositiveDefinite { place } | Cause::NoConvergence { place } =
                cause
        {
            *place = index.to_vec();
            self.0.message = cause.to_string();
        }
        self
    }

    /// Adds `detail` behind the message.
    #[doc(hidden)]
    pub fn detailed(mut self, detail: impl fmt::Display) -> Self {
        self.0.message = format!("{}: {detail}", self.0.message);
        self
    }

    /// The same error with another kind, for a [custom](Self::custom) one that is about shapes, say.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.operation.iter().try_for_each(|operation| write!(f, "{operation}: "))?;
        f.write_str(&self.0.message)?;
        self.0.location.map_or(Ok(()), |location| write!(f, " (at {location})"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} error: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::wrapping(ErrorKind::Io, Box::new(error))
    }
}

impl From<Cause> for Error {
    #[cold]
    fn from(cause: Cause) -> Self {
        let kind = match cause {
            Cause::Singular { .. } | Cause::NotPositiveDefinite { .. } | Cause::NoConvergence { .. } => {
                ErrorKind::Linalg
            }
            Cause::IndexOutOfRange { .. } => ErrorKind::Index,
            Cause::ZeroDivisor => ErrorKind::Value,
            Cause::OutOfMemory { .. } => ErrorKind::Memory,
            Cause::CutOff | Cause::UnsupportedElements { .. } => ErrorKind::Format,
        };
        Self::wrapping(kind, Box::new(cause))
    }
}

thread_local!(static CATCHING: Cell<bool> = const { Cell::new(false) });

/// Runs `f`, and returns this crate's error as a value, printing nothing. Other panics pass through.
///
/// It needs `panic = "unwind"`, which is Cargo's default.
///
/// ```
/// use gradstack::{ErrorKind, prelude::*};
///
/// let error = catch(|| tensor![1.0, 2.0] + tensor![1.0, 2.0, 3.0]).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Shape);
/// ```
#[inline]
pub fn catch<T>(f: impl FnOnce() -> T) -> Result<T> {
    let (mut f, mut value) = (Some(f), None);
    catch_any(&mut || value = f.take().map(|f| f()))?;
    Ok(value.expect("`f` has returned"))
}

/// The body of `catch`, which is compiled once.
pub fn catch_any(f: &mut dyn FnMut()) -> Result<()> {
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(f));
    CATCHING.set(outer);
    outcome.map_err(|payload| match payload.downcast::<Error>() {
        Ok(error) => *error,
        Err(other) => panic::resume_unwind(other),
    })
}

/// `unwrap` for this crate's errors.
pub trait OrRaise<T> {
    #[track_caller]
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T> {
    #[inline]
    fn or_raise(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => error.raise(),
        }
    }
}

/// `error!(Shape, "format {string}")` builds an [`Error`].
#[macro_export]
#[doc(hidden)]
macro_rules! __error {
    ($kind:ident, $($message:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns an `error!` unless the condition holds.
#[macro_export]
#[doc(hidden)]
macro_rules! __ensure {
    ($condition:expr, $($error:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($($error)*));
        }
    };
}

/// Raises an `error!`.
#[macro_export]
#[doc(hidden)]
macro_rules! __raise {
    ($($error:tt)*) => { $crate::error::error!($($error)*).raise() };
}

/// Raises an `error!` unless the condition holds.
#[macro_export]
#[doc(hidden)]
macro_rules! __require {
    ($condition:expr, $($error:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::raise!($($error)*);
        }
    };
}

pub use {__ensure as ensure, __error as error, __raise as raise, __require as require};

/// An empty vector with room for `count` items. Where that cannot be had, it is an error and not an abort.
pub fn with_room<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| Cause::OutOfMemory { count, size: size_of::<T>() })?;
    Ok(items)
}

/// As `with_room`, for `count` copies of a value.
pub fn filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    let mut items = with_room(count)?;
    items.resize(count, value);
    Ok(items)
}

/// As `with_room`, for a vector that grows.
pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    let count = items.len().saturating_add(more);
    items.try_reserve(more).map_err(|_| Cause::OutOfMemory { count, size: size_of::<T>() }.into())
}

/// The name of `T` without module paths, for messages.
pub fn short_type_name<T: ?Sized>() -> String {
    let without_path = |piece: &'static str| piece.rsplit("::").next().unwrap_or(piece);
    std::any::type_name::<T>().split_inclusive(['<', '>', ',', '(', ')']).map(without_path).collect()
}

/// Locks state that every update leaves whole, so that an error raised meanwhile has not spoiled it.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Which line of the user's program an operation is running for.

use std::cell::Cell;
use std::panic::Location;

thread_local! {
    static SITE: Cell<Option<Site>> = const { Cell::new(None) };
    static CALLER: Cell<Option<Call>> = const { Cell::new(None) };
}

/// The origin of an operation. Whatever rules bind on its behalf, now or in a backward pass, shares it.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub location: &'static Location<'static>,
    /// The name under which the user called it, if it is one step of several.
    pub operation: Option<&'static str>,
    /// How many `vmap`s have put their batch dimension in front of the operation's own.
    pub batch_dims: usize,
    /// The example that index 0 of the first of those stands for: not 0 in the later chunks of a batch.
    pub first_example: usize,
    /// Whether this is the operation's backward rule.
    pub backward: bool,
}

impl Site {
    /// The site in force, or else the caller's line.
    #[inline]
    #[track_caller]
    pub fn here() -> Self {
        let location = Location::caller();
        SITE.get().unwrap_or(Self { location, operation: None, batch_dims: 0, first_example: 0, backward: false })
    }

    /// For operations whose leading dimensions are no longer the batch's.
    pub fn unbatched(self) -> Self {
        Self { batch_dims: 0, first_example: 0, ..self }
    }

    /// At the line that called the running transform, if its own is one of the library's.
    pub fn in_users_code(self) -> Self {
        Self { location: Caller::instead_of(self.location), ..self }
    }

    /// Puts this site in force until the guard is dropped.
    #[inline]
    pub fn enter(self) -> SiteGuard {
        SiteGuard(SITE.replace(Some(self)))
    }

    /// Lifts the site in force while the user's own code runs, whose operations have their own lines.
    pub fn leave() -> SiteGuard {
        SiteGuard(SITE.take())
    }
}

#[must_use]
pub struct SiteGuard(Option<Site>);

impl Drop for SiteGuard {
    #[inline]
    fn drop(&mut self) {
        SITE.set(self.0);
    }
}

/// The line that called the running transform. It takes the blame when an operation has no line of
/// the user's, as in `vmap(Tensor::inv)`.
#[must_use]
pub struct Caller(Option<Call>);

#[derive(Clone, Copy)]
struct Call {
    location: &'static Location<'static>,
    library: &'static [&'static str],
}

/// The folder of a crate's sources, as locations spell it, given `file!()` in its `lib.rs`.
pub const fn folder_of(root_file: &str) -> &str {
    root_file.split_at(root_file.len() - "lib.rs".len()).0
}

impl Caller {
    /// `library` has the folder of each crate whose lines are not the user's.
    #[inline]
    #[track_caller]
    pub fn enter(library: &'static [&'static str]) -> Self {
        Self(CALLER.replace(Some(Call { location: Self::instead_of(Location::caller()), library })))
    }

    pub(super) fn instead_of(location: &'static Location<'static>) -> &'static Location<'static> {
        let file = location.file();
        // A method that is passed as a function is called from the standard library's `ops/function.rs`.
        let is_library = |call: &Call| {
            call.library.iter().any(|folder| file.starts_with(folder)) || file.ends_with("ops/function.rs")
        };
        CALLER.get().filter(is_library).map_or(location, |call| call.location)
    }
}

impl Drop for Caller {
    #[inline]
    fn drop(&mut self) {
        CALLER.set(self.0);
    }
}

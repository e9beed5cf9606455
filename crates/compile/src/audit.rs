//! How tests have the compiler take other paths, and check itself.

use std::cell::Cell;

use crate::thresholds::Thresholds;

/// Settings for what one thread compiles. By default they change nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Audit {
    /// The seed by which the thresholds are shrunk.
    pub shrink: Option<u64>,
    /// Whether a plan's first run is preceded by a check of each import step and rewrite against the plain evaluator.
    /// A pass that changes what the program gives is named in a panic.
    pub evaluate: bool,
    /// Whether eager loops and composite operations stay uncompiled, however large they are.
    pub stays_eager: bool,
}

thread_local! {
    static CURRENT: Cell<Audit> = const { Cell::new(Audit { shrink: None, evaluate: false, stays_eager: false }) };
}

/// Puts the settings back, even if the audited code panics.
struct Restore(Audit);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl Audit {
    /// Runs `f` under these settings.
    pub fn run<T>(self, f: impl FnOnce() -> T) -> T {
        let _restore = Restore(CURRENT.replace(self));
        f()
    }

    /// The settings of this thread.
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// The shared thresholds under these settings.
    pub fn thresholds(self) -> Thresholds {
        let chosen = Thresholds::new(self.shrink);
        let never = Thresholds { min_compiled_steps: usize::MAX, min_compiled_work: usize::MAX, ..chosen };
        if self.stays_eager { never } else { chosen }
    }

    /// That threshold alone, which eager code asks for at each composite operation.
    #[inline]
    pub fn min_compiled_work(self) -> usize {
        if self == Self::default() { Thresholds::REAL.min_compiled_work } else { self.thresholds().min_compiled_work }
    }
}

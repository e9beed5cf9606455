//! Keeps the jobs that a `rayon` worker steals out of the transform that it is running.
//!
//! A worker that waits, as in a `par_iter` inside a traced function, runs other jobs meanwhile on the same thread.
//! Rayon gives no notice of that. But a worker runs the broadcasts that are waiting for it before it steals, and none
//! can be stolen. So one is kept waiting: the usher, which steals in the worker's place, with the thread's transforms
//! and modes set aside, and then posts its successor.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::level::SavedStack;
use super::{HookDependencies, ModeStack};
use crate::error::Site;

/// The least time that an usher stays. Each costs every other worker of the pool a message.
const SHIFT: Duration = Duration::from_micros(100);

thread_local! {
    static IS_SHELTERED: Cell<bool> = const { Cell::new(false) };
    static IS_USHER_POSTED: Cell<bool> = const { Cell::new(false) };
}

/// While it lives, a job that this thread steals finds no transform and no mode.
#[must_use]
pub(crate) struct Shelter {
    was_sheltered: bool,
}

impl Shelter {
    #[inline]
    pub fn new() -> Self {
        let was_sheltered = IS_SHELTERED.replace(true);
        if !was_sheltered {
            post_usher();
        }
        Self { was_sheltered }
    }
}

impl Drop for Shelter {
    #[inline]
    fn drop(&mut self) {
        IS_SHELTERED.set(self.was_sheltered);
    }
}

fn post_usher() {
    let Some(worker) = rayon::current_thread_index() else { return };
    if !IS_USHER_POSTED.replace(true) {
        rayon::spawn_broadcast(move |context| {
            if context.index() == worker {
                usher();
            }
        });
    }
}

fn usher() {
    IS_USHER_POSTED.set(false);
    if !IS_SHELTERED.replace(false) {
        return;
    }
    {
        let (_levels, _modes, _site) = (SavedStack::take(), ModeStack::leave_all(), Site::leave());
        HookDependencies::of(run_other_jobs);
    }
    IS_SHELTERED.set(true);
    post_usher();
}

fn run_other_jobs() {
    let start = Instant::now();
    while let Some(rest) = SHIFT.checked_sub(start.elapsed()) {
        if rayon::yield_now() != Some(rayon::Yield::Executed) {
            std::thread::sleep(rest);
        }
    }
}

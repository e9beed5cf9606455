//! Keeps the other jobs of a `rayon` worker out of the transform that it is running.
//!
//! A worker that waits, as in a `par_iter` inside a traced function, runs other jobs meanwhile on the same thread.
//! Rayon gives no notice of that. But it looks for them in a fixed order: in its own queue, the newest first, then
//! among the broadcasts that are waiting for it, and then in other queues. So a job of ours is kept ahead of the
//! others: a sentinel job, which runs them in the worker's place, with the thread's transforms and modes set aside, and
//! then posts its successor.
//!
//! One sentinel is a broadcast, which cannot be stolen. Another lies on top of the older jobs in the worker's own queue.
//! Thieves take the oldest job first, so it stays as long as any of those does. Nothing can be put ahead of a broadcast
//! that is already waiting when the transform starts.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rayon::Yield;

use super::level::SavedStack;
use super::{HookDependencies, ModeStack};
use crate::error::Site;

/// The least time that a sentinel stays. Each broadcast costs every other worker of the pool a message.
const SHIFT: Duration = Duration::from_micros(100);

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
    static IS_BROADCAST_POSTED: Cell<bool> = const { Cell::new(false) };
    /// How many shifts sentinels have worked on this thread.
    static SHIFTS: Cell<usize> = const { Cell::new(0) };
}

/// While it lives, a job that was not made under it finds no transform and no mode on this thread.
#[must_use]
pub(crate) struct StealGuard {
    was_guarded: bool,
    has_queued_sentinel: bool,
    shifts_before: usize,
}

impl StealGuard {
    #[inline]
    pub fn new() -> Self {
        Self {
            was_guarded: IS_GUARDED.replace(true),
            has_queued_sentinel: post_sentinels(),
            shifts_before: SHIFTS.get(),
        }
    }
}

impl Drop for StealGuard {
    #[inline]
    fn drop(&mut self) {
        // A shift may have used up the sentinel of the enclosing guard, which then inherits this one's.
        let is_inherited = self.was_guarded && SHIFTS.get() != self.shifts_before;
        // Or a job that runs many transforms would fill the queue with sentinels.
        if self.has_queued_sentinel && !is_inherited && has_queued_jobs() {
            unguarded(|| _ = rayon::yield_local());
        }
        IS_GUARDED.set(self.was_guarded);
    }
}

fn has_queued_jobs() -> bool {
    rayon_core::current_thread_has_pending_tasks() == Some(true)
}

/// Tells whether it put one in the worker's own queue.
fn post_sentinels() -> bool {
    let Some(worker) = rayon::current_thread_index() else { return false };
    if !IS_BROADCAST_POSTED.replace(true) {
        rayon::spawn_broadcast(move |context| {
            if context.index() == worker {
                IS_BROADCAST_POSTED.set(false);
                sentinel();
            }
        });
    }
    let has_older_jobs = has_queued_jobs();
    if has_older_jobs {
        rayon::spawn(sentinel);
    }
    has_older_jobs
}

fn sentinel() {
    if IS_GUARDED.get() {
        SHIFTS.set(SHIFTS.get().wrapping_add(1));
        unguarded(run_other_jobs);
        post_sentinels();
    }
}

fn unguarded(run: fn()) {
    let was_guarded = IS_GUARDED.replace(false);
    let (_levels, _modes, _site) = (SavedStack::take(), ModeStack::leave_all(), Site::leave());
    HookDependencies::of(run);
    IS_GUARDED.set(was_guarded);
}

fn run_other_jobs() {
    let start = Instant::now();
    while let Some(rest) = SHIFT.checked_sub(start.elapsed()) {
        if rayon::yield_now() != Some(Yield::Executed) {
            std::thread::sleep(rest);
        }
    }
    // Broadcasts run in their order, so none may stay ahead of the next sentinel.
    while !has_queued_jobs() && rayon::yield_local() == Some(Yield::Executed) {}
}

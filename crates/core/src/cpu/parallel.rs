//! A parallel loop with little latency, on rayon's threads.
//!
//! The caller posts a job and works on it too. Waking a thread takes tens of microseconds, so a
//! helper stays for a moment after each job, in case another follows. The caller waits only for tasks
//! that a helper has begun, and never runs another's job while it waits.
//!
//! Helpers come from the pool on whose thread the caller runs, or else from the global one.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::error::{Result, lock};

/// How long an idle helper waits for the next job before it goes back to rayon.
const LINGER: Duration = Duration::from_micros(200);
/// After this long a helper goes back anyway, since the user's own jobs may be waiting for its thread.
const MAX_STAY: Duration = Duration::from_millis(10);
/// The least work that is worth a task, in additions of elements: a few microseconds.
const TASK_WORK: usize = 1 << 14;
const MAX_TASKS: usize = 256;
/// A thread claims one in this many of its share of the tasks that are left.
const CLAIMS_PER_SHARE: usize = 3;

/// Where jobs are posted, for the helpers that were sent for.
#[derive(Default)]
struct Board {
    latest: Mutex<Option<Arc<Job>>>,
    jobs_posted: AtomicUsize,
    helpers: AtomicUsize,
}

/// The board of all threads that belong to no pool.
static COMMON_BOARD: LazyLock<Arc<Board>> = LazyLock::new(Arc::default);

thread_local! {
    /// A thread of a pool has a board to itself, since rayon does not tell pools apart.
    static OWN_BOARD: Arc<Board> = Arc::default();
    /// A loop inside a task stays on its thread. Posting it would hide the outer job from helpers that are still to come.
    static IS_IN_TASK: Cell<bool> = const { Cell::new(false) };
    /// The loops so far, while `timing_loops` runs and none of them does.
    static TIMED: RefCell<Option<Vec<LoopTimes>>> = const { RefCell::new(None) };
}

/// How long one parallel loop took.
pub struct LoopTimes {
    pub elapsed: Duration,
    pub tasks: Vec<Duration>,
}

type Task<'a> = dyn Fn(usize) + Sync + 'a;

struct Job {
    /// Valid while a task is unfinished.
    task: Address<Task<'static>>,
    count: usize,
    threads: usize,
    claimed: AtomicUsize,
    claimed_by_helpers: AtomicUsize,
    finished: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// A pointer that the tasks of a parallel loop may share. They must keep their writes apart.
pub struct Address<T: ?Sized>(*mut T);

// SAFETY: an address can only be used in `unsafe` code, which answers for races.
unsafe impl<T: ?Sized> Send for Address<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized> Sync for Address<T> {}

impl<T: ?Sized> Clone for Address<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Address<T> {}

impl<T: ?Sized> Address<T> {
    #[inline]
    pub fn new(pointer: *const T) -> Self {
        Self(pointer.cast_mut())
    }

    #[inline]
    pub fn get(&self) -> *mut T {
        self.0
    }
}

impl<T> Address<T> {
    /// The address this many elements further on.
    #[inline]
    pub fn at(&self, offset: isize) -> *mut T {
        self.0.wrapping_offset(offset)
    }
}

impl Job {
    /// Runs tasks until none is unclaimed. `next` picks so many that follow each other.
    ///
    /// A claim costs a trip to another core's cache, so each is for a share of what is left. The last are for one task.
    fn work(&self, mut next: impl FnMut(usize) -> Range<usize>) {
        let (mut left, mut finished) = (self.count, 0);
        loop {
            let wanted = (left / (CLAIMS_PER_SHARE * self.threads)).max(1);
            let unclaimed = self.count.saturating_sub(self.claimed.fetch_add(wanted, Relaxed));
            if unclaimed == 0 {
                break;
            }
            // SAFETY: the tasks just claimed are unfinished, so `parallel_for` has not returned.
            let (task, tasks) = (unsafe { &*self.task.get() }, next(wanted.min(unclaimed)));
            (left, finished) = (unclaimed - tasks.len(), finished + tasks.len());
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| tasks.for_each(task))) {
                *lock(&self.panic) = Some(payload);
            }
        }
        self.finished.fetch_add(finished, Release);
    }
}

/// Spins until `is_ready`, letting other threads have the core now and then, or until `gives_up`.
fn wait(is_ready: impl Fn() -> bool, gives_up: impl Fn() -> bool) -> bool {
    loop {
        for _ in 0..128 {
            if is_ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if gives_up() {
            return false;
        }
        std::thread::yield_now();
    }
}

impl Board {
    fn help(self: Arc<Self>) {
        // A thread that finds its own call for help in its queue has long finished the job.
        if !OWN_BOARD.with(|own| Arc::ptr_eq(own, &self)) {
            IS_IN_TASK.set(true);
            self.work_while_jobs_come();
            IS_IN_TASK.set(false);
        }
        self.helpers.fetch_sub(1, Relaxed);
    }

    fn work_while_jobs_come(&self) {
        let arrival = Instant::now();
        loop {
            let seen = self.jobs_posted.load(Acquire);
            let latest = lock(&self.latest).clone();
            if let Some(job) = latest {
                // Working from the far end tends to leave each core the data that it had last time.
                job.work(|len| {
                    let end = job.count - job.claimed_by_helpers.fetch_add(len, Relaxed);
                    end - len..end
                });
            }
            let idle_since = Instant::now();
            let is_ready = || self.jobs_posted.load(Acquire) != seen;
            if idle_since - arrival > MAX_STAY || !wait(is_ready, || idle_since.elapsed() > LINGER) {
                return;
            }
        }
    }

    fn post(self: &Arc<Self>, job: &Arc<Job>, helpers: usize) {
        *lock(&self.latest) = Some(job.clone());
        self.jobs_posted.fetch_add(1, Release);
        // While jobs wait in this thread's queue, as they do in a `par_iter`, no other thread is idle.
        if self.helpers.load(Relaxed) < helpers && rayon_core::current_thread_has_pending_tasks() != Some(true) {
            for _ in self.helpers.fetch_max(helpers, Relaxed)..helpers {
                let board = self.clone();
                rayon::spawn(|| board.help());
            }
        }
    }
}

/// How many threads a parallel loop may use here. Outside a pool, asking starts the global one.
pub(super) fn thread_count() -> usize {
    if IS_IN_TASK.get() { 1 } else { rayon::current_num_threads() }
}

/// Runs `work`, and gives the times of its parallel loops. One inside another counts as part of that one's task.
pub fn timing_loops<R>(work: impl FnOnce() -> R) -> (R, Vec<LoopTimes>) {
    struct Restore(Option<Vec<LoopTimes>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            TIMED.set(self.0.take());
        }
    }

    let _outer = Restore(TIMED.replace(Some(vec![])));
    (work(), TIMED.take().unwrap_or_default())
}

/// Runs `task` for each of `0..count`, in any order and on any threads.
pub fn parallel_for(count: usize, task: &Task) {
    let Some(mut loops) = TIMED.take() else { return share_out(count, task) };
    let (times, start) = (Vec::from_iter((0..count).map(|_| OnceLock::new())), Instant::now());
    share_out(count, &|index| {
        let start = Instant::now();
        task(index);
        _ = times[index].set(start.elapsed());
    });
    loops.push(LoopTimes {
        elapsed: start.elapsed(),
        tasks: times.into_iter().filter_map(OnceLock::into_inner).collect(),
    });
    TIMED.set(Some(loops));
}

fn share_out(count: usize, task: &Task) {
    let threads = if count > 1 { thread_count().min(count) } else { 1 };
    if threads == 1 {
        return (0..count).for_each(task);
    }
    // SAFETY: only the lifetime changes, and this function outlasts every use: see `Job::work`.
    let task = Address::new(unsafe { std::mem::transmute::<&Task, &Task<'static>>(task) });
    let [claimed, claimed_by_helpers, finished] = [0; 3].map(AtomicUsize::new);
    let job = Arc::new(Job { task, count, threads, claimed, claimed_by_helpers, finished, panic: Mutex::new(None) });
    match rayon::current_thread_index() {
        Some(_) => OWN_BOARD.with(|board| board.post(&job, threads - 1)),
        None => COMMON_BOARD.post(&job, threads - 1),
    }

    let mut own = 0;
    IS_IN_TASK.set(true);
    job.work(|len| {
        own += len;
        own - len..own
    });
    IS_IN_TASK.set(false);
    wait(|| job.finished.load(Acquire) == count, || false);
    if let Some(payload) = lock(&job.panic).take() {
        panic::resume_unwind(payload);
    }
}

/// Covers `0..count` with ranges, on threads if that pays. An item costs as much as `work` additions.
/// The ranges do not depend on the number of threads.
#[inline]
pub fn parallel_ranges(count: usize, work: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let tasks = (count.saturating_mul(work) / TASK_WORK).min(count).min(MAX_TASKS);
    if tasks < 2 {
        return task(0..count);
    }
    let (each, extra) = (count / tasks, count % tasks);
    let start = |index: usize| index * each + index.min(extra);
    parallel_for(tasks, &|index| task(start(index)..start(index + 1)));
}

/// As `parallel_ranges`, for tasks that can fail. It gives the error of one that did.
pub(super) fn try_parallel_ranges(
    count: usize,
    work: usize,
    task: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
) -> Result<()> {
    let failure = OnceLock::new();
    parallel_ranges(count, work, &|range| {
        if let Err(error) = task(range) {
            _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Gives `task` each row of `len` elements with its index. A row costs as much as `work` additions.
pub fn parallel_rows<T: Send>(rows: &mut [T], len: usize, work: usize, task: &(dyn Fn(usize, &mut [T]) + Sync)) {
    let start = Address::new(rows.as_mut_ptr());
    parallel_ranges(rows.len().checked_div(len).unwrap_or(0), work, &|range| {
        for row in range {
            // SAFETY: each row lies in `rows`, which is borrowed, and goes to one task.
            task(row, unsafe { std::slice::from_raw_parts_mut(start.at((row * len) as isize), len) });
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whoever_else_is_posting() {
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for count in 0..100 {
                        let mut runs = vec![0; count];
                        parallel_rows(&mut runs, 1, TASK_WORK, &|row, runs| runs[0] += row + 1);
                        assert!(runs.into_iter().eq(1..=count));
                    }
                });
            }
        });
    }

    #[test]
    fn a_loop_inside_a_pool_has_the_threads_of_that_pool() {
        let name = |index| format!("own {index}");
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).thread_name(name).build().unwrap();
        let (names, start) = (Mutex::new(Vec::new()), Instant::now());
        pool.install(|| {
            parallel_for(3, &|_| {
                lock(&names).extend(std::thread::current().name().map(String::from));
                wait(|| lock(&names).len() == 3, || start.elapsed() > Duration::from_secs(60));
            });
        });
        lock(&names).sort();
        assert_eq!(*lock(&names), [0, 1, 2].map(name));
    }

    #[test]
    fn a_caller_that_waits_runs_no_other_job() {
        use rayon::prelude::*;
        thread_local!(static IS_IN_LOOP: Cell<bool> = const { Cell::new(false) });
        rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap().install(|| {
            (0..200).into_par_iter().for_each(|_| {
                assert!(!IS_IN_LOOP.replace(true));
                parallel_for(8, &|_| std::thread::yield_now());
                IS_IN_LOOP.set(false);
            });
        });
    }

    #[test]
    fn a_loop_inside_a_task_is_not_posted() {
        rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap().install(|| {
            parallel_for(4, &|_| parallel_for(4, &|_| {}));
            parallel_for(4, &|_| {});
            assert_eq!(OWN_BOARD.with(|board| board.jobs_posted.load(Relaxed)), 2);
        });
    }

    #[test]
    fn a_panic_reaches_the_caller() {
        let task = |index| {
            if index == 7 {
                panic::resume_unwind(Box::new(index));
            }
        };
        let payload = panic::catch_unwind(|| parallel_for(8, &task)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7_usize));
    }
}

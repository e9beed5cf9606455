//! Where the time of a run went.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::scaling::Work;
use crate::eager::LoopTimes;
use crate::error::lock;
use crate::ir::{sort_by, sort_by_key};
use crate::plan::{Launch, Note, Plan};

/// The numbers of threads for which a profile's text gives the speed-up. It names the limits of the first.
const THREADS: [usize; 2] = [16, 64];
const LIMITS_NAMED: usize = 5;

/// The clocks of each note of a plan.
pub struct Timings {
    /// The nanoseconds that its step took, and how often it ran.
    totals: Vec<[AtomicU64; 2]>,
    work: Mutex<Vec<Work>>,
}

impl Timings {
    pub fn new(plan: &Plan<impl Launch>) -> Self {
        Self {
            totals: plan.notes.iter().map(|_| Default::default()).collect(),
            work: vec![Work::default(); plan.notes.len()].into(),
        }
    }

    pub fn add(&self, note: usize, time: Duration) {
        self.totals[note][0].fetch_add(time.as_nanos() as u64, Relaxed);
        self.totals[note][1].fetch_add(1, Relaxed);
    }

    /// For a step that the calling thread took, and whose time is part of no other's that is given here.
    pub fn add_work(&self, note: usize, time: Duration, loops: Vec<LoopTimes>) {
        lock(&self.work)[note].add(time, loops);
    }
}

/// What `Jit::profile` found. `Display` prints the plan, and for each step its time,
/// how often it ran, the size of what it writes, and the lines of the program that it comes from. On the CPU it ends with the
/// [speed-up](Self::speed_up) on 16 and 64 threads, and the steps that would waste the most of 16.
///
/// A loop's time includes that of its steps, and the steps of shards add up over all threads. Reading the clock
/// makes each step some 50 ns longer. On a GPU it waits for each kernel, which takes some microseconds, and steps that
/// share a kernel have no times of their own. The text is for people, and may change.
#[derive(Clone, Debug)]
pub struct Profile {
    total: Duration,
    text: String,
    work: Vec<Work>,
}

impl Profile {
    pub(crate) fn new(plan: &Plan<impl Launch>, timings: &Timings, total: Duration, scratch_bytes: usize) -> Self {
        let mut text = format!("{total:.3?} in all, with {scratch_bytes} bytes of scratch memory:\n");
        let columns = |time: &str, runs: &str, bytes: &str| format!("{time:>11}{runs:>9}{bytes:>11}");
        text += &(columns("time", "runs", "bytes") + "\n");
        let margin = |note: Option<usize>| {
            let Some(note) = note else { return [columns("", "", ""), String::new()] };
            let ([time, runs], note) = (timings.totals[note].each_ref().map(|x| x.load(Relaxed)), &plan.notes[note]);
            let time = if runs == 0 { String::new() } else { format!("{:.1?}", Duration::from_nanos(time)) };
            let runs = if runs == 0 { String::new() } else { runs.to_string() };
            [columns(&time, &runs, &note.bytes_written.to_string()), source(note)]
        };
        plan.print(&mut text, &margin).expect("a string takes any text");
        Self { total, text, work: vec![] }
    }

    /// Adds what the times of the tasks tell of more threads.
    pub(crate) fn with_threads(mut self, plan: &Plan<impl Launch>, timings: Timings) -> Self {
        self.work = std::mem::take(&mut lock(&timings.work));
        let [some, many] = THREADS;
        let gains = format!("{:.1} on {some} threads, and {:.1} on {many}", self.speed_up(some), self.speed_up(many));
        _ = writeln!(self.text, "The tasks allow a speed-up of {gains}. On {some}, these steps would take:");
        let mut steps: Vec<_> =
            self.work.iter().zip(&plan.notes).filter(|(work, _)| !work.time_on(1).is_zero()).collect();
        sort_by_key(&mut steps, |(work, _)| Reverse(work.time_on(some).saturating_sub(work.time_on(1) / some as u32)));
        for (work, note) in steps.into_iter().take(LIMITS_NAMED) {
            let (alone, shared) = (work.time_on(1), work.time_on(some));
            let gain = alone.div_duration_f64(shared);
            _ = writeln!(self.text, "{shared:>11.1?}{gain:>9.1}×  {}{}", note.label, source(note));
        }
        self
    }

    /// How many times as fast as on one thread the steps would be on this many, if each task took as long as it did
    /// here. So it is a bound: threads also share the bandwidth of memory. On a GPU it is 1.
    pub fn speed_up(&self, threads: usize) -> f64 {
        let time_on = |threads: usize| self.work.iter().map(|work| work.time_on(threads)).sum::<Duration>();
        if time_on(1).is_zero() { 1.0 } else { time_on(1).div_duration_f64(time_on(threads.max(1))) }
    }

    /// The time of the whole call.
    pub fn total(&self) -> Duration {
        self.total
    }
}

/// The lines of the user's program that a step comes from.
fn source(note: &Note) -> String {
    let mut lines: Vec<String> = note.lines.iter().map(|line| format!("{}:{}", line.file(), line.line())).collect();
    sort_by(&mut lines, Ord::cmp);
    lines.dedup();
    if lines.is_empty() { String::new() } else { format!("  at {}", lines.join(", ")) }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

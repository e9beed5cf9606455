//! Where the time of a run went.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::ir::sort_by;
use crate::plan::{Launch, Note, Plan};

/// For each note of a plan, the nanoseconds that its step took, and how often it ran.
pub struct Timings(Vec<[AtomicU64; 2]>);

impl Timings {
    pub fn new(plan: &Plan<impl Launch>) -> Self {
        Self(plan.notes.iter().map(|_| Default::default()).collect())
    }

    pub fn add(&self, note: usize, time: Duration) {
        self.0[note][0].fetch_add(time.as_nanos() as u64, Relaxed);
        self.0[note][1].fetch_add(1, Relaxed);
    }
}

/// What `Jit::profile` found. `Display` prints the plan, and for each step its time,
/// how often it ran, the size of what it writes, and the lines of the program that it comes from.
///
/// A loop's time includes that of its steps, and the steps of shards add up over all threads. Reading the clock
/// makes each step some 50 ns longer. On a GPU it waits for each kernel, which takes some microseconds, and steps that
/// share a kernel have no times of their own. The text is for people, and may change.
#[derive(Clone, Debug)]
pub struct Profile {
    total: Duration,
    text: String,
}

impl Profile {
    pub(crate) fn new(plan: &Plan<impl Launch>, timings: &Timings, total: Duration) -> Self {
        let mut text = format!("{total:.3?} in all, with {} bytes of scratch memory:\n", plan.scope.scratch_bytes);
        let columns = |time: &str, runs: &str, bytes: &str| format!("{time:>11}{runs:>9}{bytes:>11}");
        text += &(columns("time", "runs", "bytes") + "\n");
        let margin = |note: Option<usize>| {
            let Some(note) = note else { return [columns("", "", ""), String::new()] };
            let ([time, runs], Note { lines, bytes_written, .. }) =
                (timings.0[note].each_ref().map(|x| x.load(Relaxed)), &plan.notes[note]);
            let mut lines: Vec<String> = lines.iter().map(|line| format!("{}:{}", line.file(), line.line())).collect();
            sort_by(&mut lines, Ord::cmp);
            lines.dedup();
            let time = if runs == 0 { String::new() } else { format!("{:.1?}", Duration::from_nanos(time)) };
            let runs = if runs == 0 { String::new() } else { runs.to_string() };
            let source = if lines.is_empty() { String::new() } else { format!("  at {}", lines.join(", ")) };
            [columns(&time, &runs, &bytes_written.to_string()), source]
        };
        plan.print(&mut text, &margin).expect("a string takes any text");
        Self { total, text }
    }

    /// The time of the whole call.
    pub fn total(&self) -> Duration {
        self.total
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

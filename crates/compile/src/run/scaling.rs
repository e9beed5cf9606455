//! What a run would take on more threads, from the times of its tasks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use crate::eager::LoopTimes;

/// To post a parallel loop, and to wait for its end.
const LOOP_LATENCY: Duration = Duration::from_micros(1);

/// The work of one step that has no steps inside, or of the shards of a region, in all its runs.
#[derive(Clone, Debug, Default)]
pub struct Work {
    /// What is in no task.
    pub serial: Duration,
    /// For each parallel loop, the time of each task.
    pub loops: Vec<Vec<Duration>>,
}

impl Work {
    pub fn add(&mut self, elapsed: Duration, loops: Vec<LoopTimes>) {
        self.serial += elapsed.saturating_sub(loops.iter().map(|times| times.elapsed).sum());
        self.loops.extend(loops.into_iter().map(|times| times.tasks));
    }

    /// Its time, if each task in turn goes to the thread that is free first.
    pub fn time_on(&self, threads: usize) -> Duration {
        let of_loop = |tasks: &Vec<Duration>| {
            let mut ends: BinaryHeap<_> = vec![Reverse(Duration::ZERO); threads.min(tasks.len())].into();
            for &task in tasks {
                ends.peek_mut().expect("there is a thread").0 += task;
            }
            let latency = if ends.len() > 1 { LOOP_LATENCY } else { Duration::ZERO };
            latency + ends.into_iter().map(|end| end.0).max().unwrap_or_default()
        };
        self.serial + self.loops.iter().map(of_loop).sum::<Duration>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_task_and_what_is_serial_bound_the_gain() {
        let ms = Duration::from_millis;
        let mut work = Work::default();
        work.add(ms(12), vec![LoopTimes { elapsed: ms(10), tasks: [8, 4, 4, 4].map(ms).into() }]);
        assert_eq!(work.time_on(1), ms(22));
        assert_eq!([2, 64].map(|threads| work.time_on(threads) - LOOP_LATENCY), [ms(14), ms(10)]);
    }
}

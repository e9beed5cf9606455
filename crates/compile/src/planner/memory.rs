//! Decides once where each temporary lives, and when each result of a call is freed.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::body::Scheduler;
use crate::error::{Result, error};
use crate::ir::sort_by;
use crate::kernel::BufferId;
use crate::plan::{Action, Buffers, Launch, Liveness, Plan, Scope, Step};

/// The free ranges of the scratch memory, as lengths by start, and its end.
#[derive(Default)]
struct Scratch {
    free: BTreeMap<usize, usize>,
    end: usize,
}

impl Scratch {
    fn take(&mut self, bytes: usize) -> Option<usize> {
        let fits = |(&start, &length): (&usize, &usize)| {
            (length >= bytes || start + length == self.end).then_some((start, length))
        };
        let (start, length) = self.free.iter().find_map(fits).unwrap_or((self.end, 0));
        self.free.remove(&start);
        if length > bytes {
            self.free.insert(start + bytes, length - bytes);
        }
        self.end = self.end.max(start.checked_add(bytes)?);
        Some(start)
    }

    fn give_back(&mut self, start: usize, bytes: usize) {
        let length = bytes + self.free.remove(&(start + bytes)).unwrap_or(0);
        match self.free.range_mut(..start).next_back() {
            Some((before, its_length)) if before + *its_length == start => *its_length += length,
            _ => drop(self.free.insert(start, length)),
        }
    }
}

/// Packs temporaries into one block, in which those that are never alive together share memory. Those that no step
/// turned out to need are removed.
pub fn scope<S: Scheduler>(
    steps: Vec<Step<S::Launch>>,
    mut temporaries: Vec<BufferId>,
    buffers: &mut Buffers,
) -> Result<Scope<S::Launch>> {
    let lives = Liveness::of(&steps, buffers).spans;
    temporaries.retain(|&buffer| lives.contains_key(buffer) || buffers.remove(buffer).is_none());
    // At one moment, buffers start before others end.
    let changes = temporaries
        .iter()
        .enumerate()
        .flat_map(|(at, &buffer)| [(lives[buffer].0, false, at), (lives[buffer].1, true, at)]);
    let mut changes: Vec<_> = changes.collect();
    sort_by(&mut changes, Ord::cmp);

    let (mut scratch, mut ranges) = (Scratch::default(), vec![(0, 0); temporaries.len()]);
    for (_, ends, at) in changes {
        let buffer = &buffers[temporaries[at]];
        if ends {
            scratch.give_back(ranges[at].0, ranges[at].1);
        } else {
            let range = S::padded(buffer.bytes()).and_then(|bytes| Some((scratch.take(bytes)?, bytes)));
            ranges[at] = range.ok_or_else(|| error!(Memory, "cannot allocate {} elements", buffer.span.len()))?;
        }
    }
    let offsets = temporaries.into_iter().zip(ranges.into_iter().map(|(start, _)| start));
    Ok(Scope { steps, scratch: offsets.collect(), scratch_bytes: scratch.end })
}

/// Frees what each call gave after the last step that uses it. Shards have seen to their own.
pub fn release_results<L: Launch>(steps: &mut Vec<Step<L>>, plan: &Plan<L>) {
    let calls =
        steps.iter().filter_map(|step| if let Action::HostCall(call) = &step.action { Some(call) } else { None });
    let mut held: FxHashSet<BufferId> = calls.flat_map(|call| call.results.iter().flatten().copied()).collect();
    for output in &plan.outputs {
        held.remove(&output.buffer);
    }
    for mut step in std::mem::take(steps).into_iter().rev() {
        if !held.is_empty() {
            let used = Liveness::of(std::slice::from_ref(&step), &plan.buffers).spans;
            steps.extend(used.keys().filter(|buffer| held.remove(buffer)).map(|buffer| Action::Release(buffer).into()));
        }
        if !matches!(step.action, Action::Shards(_)) {
            for body in step.action.bodies_mut() {
                release_results(body, plan);
            }
        }
        steps.push(step);
    }
    steps.reverse();
}

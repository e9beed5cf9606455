//! Decides once where each buffer lives, and when. Temporaries share one block of scratch memory.

use std::collections::BTreeMap;

use crate::compile::layout::CACHE_LINE;
use crate::compile::plan::{Home, Plan};
use crate::error::{Result, error};

const PAGE: usize = 4096;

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

/// Large buffers are staggered, so that the same element of several does not fall into one set of a cache.
fn padded(bytes: usize) -> Option<usize> {
    bytes.checked_next_multiple_of(CACHE_LINE)?.checked_add(if bytes >= PAGE { 5 * CACHE_LINE } else { 0 })
}

pub(in crate::compile) fn assign(plan: &mut Plan) -> Result<()> {
    let mut lives: Vec<Option<(usize, usize)>> = vec![None; plan.buffers.len()];
    for (at, step) in plan.steps.iter().enumerate() {
        step.action.buffers().into_iter().for_each(|buffer| lives[buffer].get_or_insert((at, at)).1 = at);
    }
    let mut is_output = vec![false; lives.len()];
    plan.outputs.iter().for_each(|output| is_output[output.buffer] = true);

    // For each step, the temporaries that it starts and ends.
    let mut changes = vec![(vec![], vec![]); plan.steps.len()];
    for (buffer, (first, last)) in lives.into_iter().enumerate().filter_map(|(buffer, life)| Some((buffer, life?))) {
        let home = plan.buffers[buffer].home;
        if let Home::Scratch(_) = home {
            changes[first].0.push(buffer);
            changes[last].1.push(buffer);
        }
        if home == Home::Own {
            plan.steps[first].allocates.push(buffer);
        }
        let is_handed_over = home == Home::Input && plan.steps[last].action.updates(buffer);
        if !is_output[buffer] && (matches!(home, Home::Own | Home::Result) || is_handed_over) {
            plan.steps[last].releases.push(buffer);
        }
    }

    let (mut scratch, mut ranges) = (Scratch::default(), vec![(0, 0); is_output.len()]);
    for (started, ended) in changes {
        for id in started {
            let buffer = &mut plan.buffers[id];
            let bytes = buffer.span.len().checked_mul(buffer.dtype.size_in_bytes()).and_then(padded);
            let range = bytes.and_then(|bytes| Some((scratch.take(bytes)?, bytes)));
            ranges[id] = range.ok_or_else(|| error!(Shape, "cannot allocate {} elements", buffer.span.len()))?;
            buffer.home = Home::Scratch(ranges[id].0);
        }
        ended.into_iter().for_each(|id| scratch.give_back(ranges[id].0, ranges[id].1));
    }
    plan.scratch_bytes = scratch.end;
    Ok(())
}

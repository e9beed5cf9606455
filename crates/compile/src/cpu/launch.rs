//! A nest bound to buffers, and cut into tasks.

use std::fmt;
use std::sync::Arc;

use super::processor::TASKS_PER_THREAD;
use crate::cpu::compiled::{CompiledKernel, Library, Native};
use crate::cpu::schedule::{Addressed, Division, Nest, Split, Stream};
use crate::kernel::{Base, BufferId};
use crate::plan::{self, Reach};

pub struct Launch {
    streams: Vec<Start>,
    /// The numbers of blocks and of chunks.
    counts: [usize; 2],
    /// By whether the block is the last, and whether the chunk is.
    kernels: [[Arc<CompiledKernel>; 2]; 2],
    pub is_parallel: bool,
    sizes: Vec<usize>,
}

/// Where a stream starts for the first task.
struct Start {
    base: Base,
    /// How far that moves from block to block, and from chunk to chunk.
    strides: [isize; 2],
    is_written: bool,
}

impl Launch {
    /// `rows` has the bytes from one chunk's copy to the next, for each of the division's partial results.
    ///
    /// # Panics
    /// If tasks that may run at once would write the same memory.
    pub fn new(addressed: Addressed, division: &Division, rows: &[isize], library: &mut Library) -> Self {
        division.verify(&addressed).expect("tasks write disjoint memory");
        let (Addressed { nest, bases, .. }, splits) = (addressed, [division.blocks, division.chunks]);
        let start = |(&base, stream): (&Base, &Stream)| {
            let strides =
                splits.map(|split| split.map_or(0, |split| stream.strides[split.along] * split.length as isize));
            Start { base, strides, is_written: false }
        };
        let mut streams: Vec<Start> = bases.iter().zip(&nest.streams).map(start).collect();
        for place in nest.insts.iter().filter(|inst| inst.writes()).filter_map(|inst| inst.place()) {
            streams[nest.places[place].stream].is_written = true;
        }
        for (partial, row) in division.partials.iter().zip(rows) {
            streams[partial.stream].strides[1] += row;
        }

        let sizes: Vec<usize> = nest.loops.iter().map(|each| each.size).collect();
        let mut compiled = |are_last: [bool; 2]| {
            let mut piece = nest.clone();
            for (split, is_last) in splits.into_iter().zip(are_last) {
                let Some(Split { along, length, count }) = split else { continue };
                piece.loops[along].size = if is_last { sizes[along] - (count - 1) * length } else { length };
            }
            library.compiled(piece)
        };
        let whole = compiled([false; 2]);
        let kernels = [false, true].map(|block| {
            [false, true].map(|chunk| {
                let are_last = [block && splits[0].is_some(), chunk && splits[1].is_some()];
                if are_last == [false; 2] { whole.clone() } else { compiled(are_last) }
            })
        });
        let counts = splits.map(|split| split.map_or(1, |split| split.count));
        Self { streams, counts, kernels, is_parallel: division.is_parallel && counts != [1; 2], sizes }
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Arc<CompiledKernel>> {
        self.kernels.iter().flatten()
    }

    pub fn tasks(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    /// The tasks that reach furthest. Starts move evenly from task to task, and only the last block and the last chunk
    /// have loops of another length, so these are the first, the last but one and the last of each.
    fn outermost_tasks(&self) -> impl Iterator<Item = usize> {
        let ends = |count: usize| (count > 2).then_some(0).into_iter().chain(count.saturating_sub(2)..count);
        let [blocks, chunks] = self.counts;
        ends(chunks).flat_map(move |chunk| ends(blocks).map(move |block| chunk * blocks + block))
    }

    /// The kernel of one task, and where its streams start.
    #[inline]
    pub fn task(&self, index: usize) -> (&CompiledKernel, impl Iterator<Item = Base>) {
        let (block, chunk) = if index == 0 { (0, 0) } else { (index % self.counts[0], index / self.counts[0]) };
        let compiled =
            &self.kernels[usize::from(block + 1 == self.counts[0])][usize::from(chunk + 1 == self.counts[1])];
        let start = move |&Start { base, strides, .. }: &Start| Base {
            offset: base.offset + block as isize * strides[0] + chunk as isize * strides[1],
            ..base
        };
        (compiled, self.streams.iter().map(start))
    }
}

impl plan::Launch for Launch {
    type Native = Native;

    fn uses(&self) -> Vec<(BufferId, bool)> {
        self.streams.iter().map(|start| (start.base.buffer, start.is_written)).collect()
    }

    fn reaches(&self) -> Vec<Reach> {
        let mut all = vec![];
        for task in self.outermost_tasks() {
            let (CompiledKernel { nest, .. }, starts) = self.task(task);
            for ((start, stream), (lowest, highest)) in starts.zip(&nest.streams).zip(reaches(nest)) {
                all.push(Reach { start, element_bytes: stream.element.bytes(nest.is_wide), lowest, highest });
            }
        }
        all
    }
}

impl plan::Scripted for Launch {
    type Scheduled = Arc<Nest>;

    /// A script runs on one thread, and has each task in line.
    fn in_script(&self) -> Option<Vec<(Arc<Nest>, Vec<Base>)>> {
        let tasks = (0..self.tasks()).map(|index| self.task(index));
        let fits = !self.is_parallel && self.tasks() <= TASKS_PER_THREAD;
        fits.then(|| tasks.map(|(compiled, starts)| (compiled.nest.clone(), starts.collect())).collect())
    }
}

/// For each stream of a nest, the bytes from its start to the lowest and to the highest element that it can reach.
fn reaches(nest: &Nest) -> Vec<(i128, i128)> {
    // A stream starts at its first place.
    let mut reaches = vec![(0, 0); nest.streams.len()];
    for place in &nest.places {
        let (low, high) = reaches[place.stream];
        reaches[place.stream] = (i128::min(low, place.offset as i128), i128::max(high, place.offset as i128));
    }
    for (stream, (low, high)) in nest.streams.iter().zip(&mut reaches) {
        let loops = nest.loops.iter().zip(&stream.strides).map(|(each, &stride)| (each.size, stride));
        for (size, stride) in loops.chain(stream.indexing.map(|indexing| (indexing.size, indexing.stride))) {
            let distance = size.saturating_sub(1) as i128 * stride as i128;
            *low += distance.min(0);
            *high += distance.max(0);
        }
    }
    reaches
}

/// The loops, outermost first. That of the lanes is in angle brackets, and a reduced one follows a `+`.
impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let nest = &self.kernels[0][0].nest;
        let spell = |(at, size): (usize, &usize)| {
            let sign = if nest.loops[at].is_reduced { "+" } else { "" };
            if at == nest.lane && *size > 1 { format!("{sign}<{size}>") } else { format!("{sign}{size}") }
        };
        write!(f, "[{}]", self.sizes.iter().enumerate().map(spell).collect::<Vec<_>>().join(", "))?;
        if self.tasks() > 1 { write!(f, " in {} tasks", self.tasks()) } else { Ok(()) }
    }
}

//! A nest bound to buffers, and cut into tasks.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::processor::TASKS_PER_THREAD;
use crate::cpu::compiled::{CompiledKernel, Library, Native};
use crate::cpu::legalize::Inst;
use crate::cpu::schedule::{Addressed, Division, Nest, Split, Stream};
use crate::ir::Dims;
use crate::kernel::{Base, BufferId};
use crate::plan::{self, Reach};
use crate::program::points;

/// Turns, three kinds of block, and chunks.
const MAX_SPLITS: usize = 5;

/// Its splits cut the nest into *pieces*. A piece's number has a digit for each split, the first lowest.
pub struct Launch {
    streams: Vec<Start>,
    /// How many pieces each split has.
    counts: Dims,
    /// A task takes this many pieces one after another. They are the first split, if they are several.
    turns: usize,
    /// By a bit for each split that tells whether the piece is its last, and then one for a turn that is not the first.
    kernels: Vec<Arc<CompiledKernel>>,
    pub is_parallel: bool,
    sizes: Vec<usize>,
}

/// Where a stream starts for the first piece.
struct Start {
    base: Base,
    /// How far that moves with each split.
    strides: [isize; MAX_SPLITS],
    is_written: bool,
}

impl Launch {
    /// `rows` has the bytes from one chunk's copy to the next, for each of the division's partial results.
    ///
    /// # Panics
    /// If tasks that may run at once would write the same memory.
    pub fn new(addressed: Addressed, division: &Division, rows: &[isize], library: &mut Library) -> Self {
        division.verify(&addressed).expect("tasks write disjoint memory");
        let Addressed { nest, bases, .. } = addressed;
        let blocks = division.blocks.iter().rev();
        let splits: Vec<Split> = division.turns.iter().chain(blocks).chain(&division.chunks).copied().collect();
        let start = |(&base, stream): (&Base, &Stream)| {
            let stride = |split: &Split| stream.strides[split.along] * split.length as isize;
            Start { base, strides: std::array::from_fn(|at| splits.get(at).map_or(0, stride)), is_written: false }
        };
        let mut streams: Vec<Start> = bases.iter().zip(&nest.streams).map(start).collect();
        for place in nest.insts.iter().filter(|inst| inst.writes()).filter_map(|inst| inst.place()) {
            streams[nest.places[place].stream].is_written = true;
        }
        for (partial, row) in division.partials.iter().zip(rows) {
            streams[partial.stream].strides[splits.len() - 1] += row;
        }

        let sizes: Vec<usize> = nest.loops.iter().map(|each| each.size).collect();
        let compiled = |bits: usize| {
            let mut piece = nest.clone();
            for (at, &Split { along, length, count }) in splits.iter().enumerate() {
                piece.loops[along].size =
                    if bits >> at & 1 == 1 { sizes[along] - (count - 1) * length } else { length };
            }
            if bits >> splits.len() == 1 {
                piece.insts = piece.insts.iter().map(|&inst| adding(inst)).collect();
            }
            library.compiled(piece)
        };
        let kernels = (0..1 << (splits.len() + usize::from(division.turns.is_some()))).map(compiled).collect();
        let (counts, turns): (Dims, _) =
            (splits.iter().map(|split| split.count).collect(), division.turns.map_or(1, |turns| turns.count));
        let is_parallel = division.is_parallel && counts.iter().product::<usize>() > turns;
        Self { streams, counts, turns, kernels, is_parallel, sizes }
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Arc<CompiledKernel>> {
        self.kernels.iter()
    }

    fn pieces(&self) -> usize {
        self.counts.iter().product()
    }

    pub fn tasks(&self) -> usize {
        self.pieces() / self.turns
    }

    pub fn pieces_of(&self, task: usize) -> Range<usize> {
        task * self.turns..(task + 1) * self.turns
    }

    /// The pieces that reach furthest. Starts move evenly from piece to piece, and only the last of a split has a loop of
    /// another length, so these are the first, the last but one and the last of each.
    fn outermost_pieces(&self) -> impl Iterator<Item = usize> {
        let ends: Dims = self.counts.iter().map(|&count| count.min(3)).collect();
        points(&ends).map(move |chosen| {
            let digits = chosen.iter().zip(&self.counts).rev();
            digits.fold(0, |index, (&end, &count)| index * count + if end == 2 { 0 } else { count - 1 - end })
        })
    }

    /// Its kernel and where its streams start, if it has only one piece. Small kernels in loops are taken this way.
    #[inline]
    pub fn whole(&self) -> Option<(&CompiledKernel, impl Iterator<Item = Base>)> {
        self.counts.is_empty().then(|| (&*self.kernels[0], self.streams.iter().map(|start| start.base)))
    }

    /// The kernel of one piece, and where its streams start.
    #[inline]
    pub fn piece(&self, mut index: usize) -> (&CompiledKernel, impl Iterator<Item = Base>) {
        let (mut digits, mut bits) = ([0; MAX_SPLITS], 0);
        for (at, &count) in self.counts.iter().enumerate() {
            (digits[at], index) = ((index % count) as isize, index / count);
            bits |= usize::from(digits[at] as usize + 1 == count) << at;
        }
        bits |= usize::from(self.turns > 1 && digits[0] > 0) << self.counts.len();
        let start = move |&Start { base, strides, .. }: &Start| {
            let moved: isize =
                digits.iter().zip(strides).take(self.counts.len()).map(|(digit, stride)| digit * stride).sum();
            Base { offset: base.offset + moved, ..base }
        };
        (&self.kernels[bits], self.streams.iter().map(start))
    }
}

/// The instruction of a later turn, which adds to what the earlier ones gave.
fn adding(mut inst: Inst) -> Inst {
    if let Inst::Reduce { add, .. } = &mut inst {
        *add = true;
    }
    inst
}

impl plan::Launch for Launch {
    type Native = Native;

    fn uses(&self) -> Vec<(BufferId, bool)> {
        self.streams.iter().map(|start| (start.base.buffer, start.is_written)).collect()
    }

    fn reaches(&self) -> Vec<Reach> {
        let mut all = vec![];
        for piece in self.outermost_pieces() {
            let (CompiledKernel { nest, .. }, starts) = self.piece(piece);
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
        let tasks = (0..self.pieces()).map(|index| self.piece(index));
        let fits = !self.is_parallel && self.pieces() <= TASKS_PER_THREAD;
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
        let nest = &self.kernels[0].nest;
        let spell = |(at, size): (usize, &usize)| {
            let sign = if nest.loops[at].is_reduced { "+" } else { "" };
            if at == nest.lane && *size > 1 { format!("{sign}<{size}>") } else { format!("{sign}{size}") }
        };
        write!(f, "[{}]", self.sizes.iter().enumerate().map(spell).collect::<Vec<_>>().join(", "))?;
        if self.tasks() > 1 {
            write!(f, " in {} tasks", self.tasks())?;
        }
        if self.turns > 1 { write!(f, " of {} turns", self.turns) } else { Ok(()) }
    }
}

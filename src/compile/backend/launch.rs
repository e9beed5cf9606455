//! A kernel bound to buffers, and cut into tasks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Library, Routine};
use crate::compile::kernel::Kernel;
use crate::compile::layout::BufferId;
use crate::compile::passes::tile::Cut;
use crate::cpu::{Address, parallel_for};

/// Where a stream starts.
#[derive(Clone, Copy)]
pub(in crate::compile) struct Base {
    pub buffer: BufferId,
    /// In bytes.
    pub offset: isize,
    /// For partial results, the bytes from one chunk's to the next's.
    pub chunk_stride: Option<isize>,
}

pub(in crate::compile) struct Launch {
    /// Each stream's start, and how far that moves from tile to tile and from chunk to chunk.
    streams: Vec<(Base, [isize; 2])>,
    /// The numbers of tiles and of chunks.
    counts: [usize; 2],
    /// By whether the tile is the last, and whether the chunk is.
    routines: [[Arc<Routine>; 2]; 2],
    is_parallel: bool,
    sizes: Vec<usize>,
}

impl Launch {
    /// `cuts` are those into tiles, along a kept loop, and into chunks, along a reduced one.
    pub fn new(
        kernel: Kernel,
        bases: Vec<Base>,
        cuts: [Option<Cut>; 2],
        is_parallel: bool,
        library: &mut Library,
    ) -> Self {
        let sizes: Vec<usize> = kernel.loops.iter().map(|each| each.size).collect();
        let counts = cuts.map(|cut| cut.map_or(1, |cut| sizes[cut.along].div_ceil(cut.length)));
        let streams = bases.into_iter().zip(&kernel.streams).map(|(base, stream)| {
            let [tile, chunk] = cuts.map(|cut| cut.map_or(0, |cut| stream.strides[cut.along] * cut.length as isize));
            (base, [tile, base.chunk_stride.unwrap_or(chunk)])
        });
        let mut routine = |are_last: [bool; 2]| {
            let mut piece = kernel.clone();
            for (cut, is_last) in cuts.into_iter().zip(are_last) {
                let Some(Cut { along, length }) = cut else { continue };
                piece.loops[along].size = if is_last { (sizes[along] - 1) % length + 1 } else { length };
            }
            library.routine(piece)
        };
        let whole = routine([false; 2]);
        let routines = [false, true].map(|tile| {
            [false, true].map(|chunk| {
                let are_last = [tile && counts[0] > 1, chunk && counts[1] > 1];
                if are_last == [false; 2] { whole.clone() } else { routine(are_last) }
            })
        });
        Self { streams: streams.collect(), counts, routines, is_parallel, sizes }
    }

    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.streams.iter().map(|(base, _)| base.buffer)
    }

    pub(super) fn tasks(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    /// Tells whether every requirement held.
    ///
    /// # Safety
    /// `buffers` has the address of each buffer of the plan that this uses, and those that it writes are
    /// not in use elsewhere.
    #[inline]
    pub(super) unsafe fn run(&self, buffers: &[Address<u8>]) -> bool {
        // SAFETY: the caller vouches for the buffers, and tasks write to different parts of them.
        let task = |index| unsafe { self.run_task(index, buffers) };
        if self.is_parallel { all_in_parallel(self.tasks(), &task) } else { (0..self.tasks()).all(task) }
    }

    /// # Safety
    /// As for `run`, for the parts that this task uses.
    #[inline]
    pub(super) unsafe fn run_task(&self, index: usize, buffers: &[Address<u8>]) -> bool {
        let (tile, chunk) = (index % self.counts[0], index / self.counts[0]);
        let routine = &self.routines[usize::from(tile + 1 == self.counts[0])][usize::from(chunk + 1 == self.counts[1])];
        let pointer = |(base, steps): &(Base, [isize; 2])| {
            buffers[base.buffer].at(base.offset + tile as isize * steps[0] + chunk as isize * steps[1])
        };
        // SAFETY: the planner has checked that each place lies in its buffer.
        unsafe { routine.run(self.streams.iter().map(pointer)) }
    }
}

pub(super) fn all_in_parallel(count: usize, task: &(dyn Fn(usize) -> bool + Sync)) -> bool {
    let all = AtomicBool::new(true);
    parallel_for(count, &|index| {
        if !task(index) {
            all.store(false, Relaxed);
        }
    });
    all.into_inner()
}

/// The loops, outermost first. That of the lanes is in angle brackets, and a reduced one follows a `+`.
impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kernel = &self.routines[0][0].kernel;
        let spell = |(at, size): (usize, &usize)| {
            let sign = if kernel.loops[at].is_reduced { "+" } else { "" };
            if at == kernel.lane && *size > 1 { format!("{sign}<{size}>") } else { format!("{sign}{size}") }
        };
        write!(f, "[{}]", self.sizes.iter().enumerate().map(spell).collect::<Vec<_>>().join(", "))?;
        if self.tasks() > 1 { write!(f, " in {} tasks", self.tasks()) } else { Ok(()) }
    }
}

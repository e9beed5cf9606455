//! Cuts a nest into tasks: for threads, and for the accuracy of long sums.
//!
//! *Blocks* cut a loop along which nothing that is written meets. *Chunks* cut one along which something does, and
//! each writes that to a partial result of its own. Chunks do not depend on the number of threads, so results do not.

use std::ops::Range;

use super::nest::{Addressed, Nest};
use crate::coverage::Event;
use crate::cpu::legalize::{Inst, Opcode};
use crate::cpu::processor::{
    ACROSS_LANES_WORK, CALL_WORK, Cpu, DIVISION_WORK, INDEXED_WORK, MAX_CHUNK_SHORTENING, MEMORY_WORK,
    MIN_CHUNKS_OF_PRODUCT, TASKS_PER_THREAD, Vectors,
};
use crate::error::{Result, ensure};
use crate::program::Fold;

/// One loop, cut into pieces of `length` entries and perhaps a shorter one.
#[derive(Clone, Copy)]
pub struct Split {
    pub along: usize,
    pub length: usize,
    pub count: usize,
}

/// A stream of which each chunk has its own copy.
#[derive(Clone, Copy, PartialEq)]
pub struct Partial {
    pub stream: usize,
    /// One of its places.
    pub place: usize,
    pub fold: Fold,
    /// Whether the kernel folds into what is there, rather than writing all of it.
    pub accumulates: bool,
}

#[derive(Default)]
pub struct Division {
    pub blocks: Option<Split>,
    pub chunks: Option<Split>,
    pub partials: Vec<Partial>,
    pub is_parallel: bool,
}

struct Divider<'a> {
    addressed: &'a Addressed,
    nest: &'a Nest,
    cpu: &'a Cpu,
    vectors: Vectors,
    /// The number of elements in the node of each place.
    sizes: &'a [usize],
}

impl Division {
    /// Without `has_threads`, it cuts only for accuracy.
    pub fn of(addressed: &Addressed, sizes: &[usize], is_product: bool, has_threads: bool, cpu: &Cpu) -> Self {
        let vectors = cpu.vectors(addressed.nest.is_wide);
        let divider = Divider { addressed, nest: &addressed.nest, cpu, vectors, sizes };
        let tasks = if has_threads { divider.task_count() } else { 1 };
        let chunks = divider.chunks_of_sum(tasks, is_product).or_else(|| divider.chunks_of_scatter(tasks));
        let (mut partials, mut is_parallel) = (vec![], tasks > 1);
        if let Some(chunks) = chunks {
            let is_private = is_parallel && divider.can_be_private(chunks);
            is_parallel &= is_private || !addressed.info[chunks.along].overlaps;
            partials = divider.partials(chunks.along, is_private);
        }
        let blocks = divider.blocks(tasks.div_ceil(chunks.map_or(1, |chunks| chunks.count))).filter(|_| is_parallel);
        Event::Tasks.count_if(blocks.is_some());
        Event::Chunks.count_if(partials.iter().any(|partial| !partial.accumulates));
        Event::PrivateCopies.count_if(partials.iter().any(|partial| partial.accumulates));
        Event::ParallelChunks.count_if(chunks.is_some() && is_parallel);
        Self { blocks, chunks, partials, is_parallel }
    }

    /// Checks that no two tasks that may run at once write the same memory.
    pub fn verify(&self, Addressed { nest, info, .. }: &Addressed) -> Result<()> {
        if let Some(Split { along, .. }) = self.blocks {
            ensure!(
                !info[along].overlaps && !info[along].is_reduced,
                Value,
                "blocks of loop {along} write the same memory"
            );
        }
        let Some(Split { along, .. }) = self.chunks else { return Ok(()) };
        for &inst in nest.insts.iter().filter(|inst| inst.writes()) {
            let stream = inst.place().map(|place| nest.places[place].stream);
            let is_private = self.partials.iter().any(|partial| Some(partial.stream) == stream);
            let may_meet = match inst {
                Inst::Reduce { .. } => info[along].is_reduced,
                Inst::Store { fold: Some(_), .. } | Inst::Store { index: Some(_), .. } => {
                    info[along].overlaps && self.is_parallel
                }
                _ => false,
            };
            ensure!(is_private || !may_meet, Value, "chunks of loop {along} write the same memory");
        }
        Ok(())
    }
}

impl Divider<'_> {
    /// The entries of a loop that one pass covers.
    fn pass_length(&self, along: usize) -> usize {
        self.nest.loops[along].unroll * if along == self.nest.lane { self.vectors.lanes } else { 1 }
    }

    fn passes(&self, along: usize) -> usize {
        self.nest.loops[along].size.div_ceil(self.pass_length(along))
    }

    /// Cuts a loop into at most this many pieces of whole passes.
    fn split(&self, along: usize, pieces: usize) -> Option<Split> {
        let (size, length) =
            (self.nest.loops[along].size, self.passes(along).div_ceil(pieces.max(1)) * self.pass_length(along));
        (length < size).then(|| Split { along, length, count: size.div_ceil(length) })
    }

    /// How many tasks the work is worth.
    fn task_count(&self) -> usize {
        let lanes = self.vectors.lanes;
        let work = |inst: &Inst| match inst {
            Inst::Const(_) => 0,
            Inst::Apply(Opcode::Call(..), _) => CALL_WORK * lanes,
            Inst::Apply(Opcode::Div | Opcode::Sqrt, _) => DIVISION_WORK,
            _ if inst.is_indexed() => INDEXED_WORK * lanes,
            Inst::Load { .. } | Inst::Store { .. } => MEMORY_WORK,
            _ => 1,
        };
        let vectors =
            |at: usize| self.nest.loops[at].size.div_ceil(if at == self.nest.lane { lanes } else { 1 }) as f64;
        let passes_of_outer = |loops: usize| (0..loops).map(vectors).product::<f64>();
        let mut total = passes_of_outer(self.nest.loops.len()) * self.nest.insts.iter().map(work).sum::<usize>() as f64;
        if self.nest.loops[self.nest.lane].is_reduced {
            let finishing = self.nest.reductions().count() * ACROSS_LANES_WORK;
            total += passes_of_outer(self.nest.first_reduced()) * finishing as f64;
        }
        let tasks = (total / self.cpu.tuning.task_work) as usize;
        // Asking for the number of threads starts them.
        if tasks > TASKS_PER_THREAD { tasks.min(TASKS_PER_THREAD * rayon::current_num_threads()) } else { tasks }
    }

    /// Cuts a reduced loop: for threads if it is the one that they had best divide, or else for accuracy.
    ///
    /// A sum of 100,000 `f64` in passes of 16 adds 6,250 terms into each lane. At 64 terms a chunk, it needs 98 chunks.
    /// A second kernel sums their results, and is cut in turn if that is long.
    fn chunks_of_sum(&self, tasks: usize, is_product: bool) -> Option<Split> {
        // A chunk's result starts from nothing, and not from what is in memory.
        if self.nest.reductions().any(|(_, _, add)| add) {
            return None;
        }
        let terms: usize = self.reduced_loops().map(|at| self.passes(at)).product();
        let longest = if is_product { self.cpu.tuning.max_sum_in_product } else { self.cpu.shared.max_sum };
        let for_accuracy = self.chunks_for_accuracy(terms, longest);
        let for_threads = tasks.min(TASKS_PER_THREAD).min(terms / (longest / MAX_CHUNK_SHORTENING).max(2));

        let info = &self.addressed.info;
        let heaviest = (0..info.len()).rev().max_by_key(|&at| info[at].weight)?;
        let has_two_passes_a_chunk = 2 * for_accuracy <= self.passes(heaviest);
        if self.reduced_loops().contains(&heaviest) && for_threads > 1 && has_two_passes_a_chunk {
            return self.split(heaviest, for_accuracy.max(for_threads).next_multiple_of(2));
        }
        if for_accuracy < if is_product { MIN_CHUNKS_OF_PRODUCT } else { 2 } {
            return None;
        }
        let along = self.reduced_loops().rev().max_by_key(|&at| self.passes(at))?;
        self.split(along, for_accuracy.min(self.passes(along).div_ceil(2)))
    }

    fn reduced_loops(&self) -> Range<usize> {
        self.nest.first_reduced()..self.nest.loops.len()
    }

    /// Each chunk needs its own copy of what is scattered beside the sum, so there are then only a few, if that will do.
    fn chunks_for_accuracy(&self, terms: usize, longest: usize) -> usize {
        let scatters = self.reduced_loops().any(|at| self.addressed.info[at].overlaps);
        let few_will_do = terms <= TASKS_PER_THREAD * self.cpu.tuning.max_sum_beside_scatter;
        let chunks = terms.div_ceil(longest);
        if scatters && few_will_do { chunks.min(TASKS_PER_THREAD) } else { chunks }
    }

    /// For threads, where additions to memory meet along every loop that is long enough.
    fn chunks_of_scatter(&self, tasks: usize) -> Option<Split> {
        let pieces = tasks.min(self.cpu.tuning.private_copies);
        if pieces < 2 || self.blocks(pieces).is_some() || self.nest.reductions().next().is_some() {
            return None;
        }
        let longest = (0..self.nest.loops.len()).max_by_key(|&at| self.passes(at))?;
        self.split(longest, pieces.next_multiple_of(2)).filter(|&chunks| self.can_be_private(chunks))
    }

    /// Whether chunks should get their own copies of all that they add to: that is what may meet, and it is small.
    fn can_be_private(&self, chunks: Split) -> bool {
        let stores = self.nest.insts.iter().filter(|inst| matches!(inst, Inst::Store { fold: Some(_), .. })).count();
        let additions = stores * self.nest.loops.iter().map(|each| each.size).product::<usize>();
        let can_be_private = |inst: &Inst| match *inst {
            Inst::Store { place, fold: Some(_), .. } => self.sizes[place as usize] * chunks.count <= additions / 2,
            Inst::Store { index, .. } => index.is_none(),
            _ => true,
        };
        self.addressed.info[chunks.along].overlaps && self.nest.insts.iter().all(can_be_private)
    }

    fn partials(&self, along: usize, is_private: bool) -> Vec<Partial> {
        let mut partials: Vec<Partial> = vec![];
        for inst in self.nest.insts.iter() {
            let (place, fold, accumulates) = match *inst {
                Inst::Reduce { fold, place, .. } if self.nest.loops[along].is_reduced => (place as usize, fold, false),
                Inst::Store { place, fold: Some(fold), .. } if is_private => (place as usize, fold, true),
                _ => continue,
            };
            let stream = self.nest.places[place].stream;
            if partials.iter().all(|partial| partial.stream != stream) {
                partials.push(Partial { stream, place, fold, accumulates });
            }
        }
        partials
    }

    /// The heaviest of the loops that this many tasks can share evenly, or else the one that comes closest.
    fn blocks(&self, tasks: usize) -> Option<Split> {
        let info = &self.addressed.info;
        let merit = |&at: &usize| (self.passes(at).min(tasks).min(TASKS_PER_THREAD), info[at].weight);
        let along = (0..self.nest.first_reduced()).rev().filter(|&at| !info[at].overlaps).max_by_key(merit)?;
        self.split(along, if tasks > 1 { tasks.next_multiple_of(2) } else { 1 })
    }
}

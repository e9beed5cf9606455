//! Cuts a nest into tasks: for threads, and for the accuracy of long sums.
//!
//! *Blocks* cut a loop along which nothing that is written meets. *Chunks* cut one along which something does, and
//! each writes that to a partial result of its own. *Turns* cut a long product that has many results: each adds to what
//! the one before left, in the same task. None of these depends on the number of threads, so results do not.

use std::ops::Range;

use indexmap::IndexMap;

use super::nest::{Addressed, Nest};
use crate::coverage::Event;
use crate::cpu::legalize::{Inst, Opcode};
use crate::cpu::processor::{
    ACROSS_LANES_WORK, CALL_WORK, Cpu, DIVISION_WORK, FAR_MEMORY_WORK, FEW_COPIES, INDEXED_WORK, MAX_CHUNK_SHORTENING,
    MAX_TASKS, MEMORY_WORK, MIN_CHUNKS_OF_PRODUCT, TASKS_PER_THREAD, Vectors, lane_bytes,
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
    /// Up to three. Threads share out the first.
    pub blocks: Vec<Split>,
    pub turns: Option<Split>,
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
        let tasks = if has_threads { divider.task_count(is_product) } else { 1 };
        let takes_turns = is_product && (!has_threads || divider.results() >= cpu.tuning.many_results);
        let (turns, chunks) = match takes_turns {
            true => (divider.turns(), None),
            false => (None, divider.chunks_of_sum(tasks, is_product).or_else(|| divider.chunks_of_scatter(tasks))),
        };
        let (mut partials, mut is_parallel) = (vec![], tasks > 1);
        if let Some(chunks) = chunks {
            let is_private = is_parallel && divider.can_be_private(chunks);
            is_parallel &= is_private || !addressed.info[chunks.along].overlaps;
            partials = divider.partials(chunks.along, is_private);
        }
        let for_each_chunk = if is_parallel { tasks.div_ceil(chunks.map_or(1, |chunks| chunks.count)) } else { 1 };
        let blocks = divider.blocks(for_each_chunk, is_product);
        Event::Tasks.count_if(!blocks.is_empty());
        Event::TasksOfLoops.count_if(blocks.len() > 1);
        Event::Turns.count_if(turns.is_some());
        Event::Chunks.count_if(partials.iter().any(|partial| !partial.accumulates));
        Event::PrivateCopies.count_if(partials.iter().any(|partial| partial.accumulates));
        Event::ParallelChunks.count_if(chunks.is_some() && is_parallel);
        Self { blocks, turns, chunks, partials, is_parallel }
    }

    /// Checks that no two tasks that may run at once write the same memory.
    pub fn verify(&self, Addressed { nest, info, .. }: &Addressed) -> Result<()> {
        for &Split { along, .. } in &self.blocks {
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
    fn task_count(&self, is_product: bool) -> usize {
        let lanes = self.vectors.lanes;
        let is_far = |place: u32| {
            !is_product && self.sizes[place as usize] * lane_bytes(self.nest.is_wide) >= self.cpu.shared.large_bytes
        };
        let work = |inst: &Inst| match inst {
            Inst::Const(_) => 0,
            Inst::Apply(Opcode::Call(..), _) => CALL_WORK * lanes,
            Inst::Apply(Opcode::Div | Opcode::Sqrt, _) => DIVISION_WORK,
            _ if inst.is_indexed() => INDEXED_WORK * lanes,
            &Inst::Load { place, .. } | &Inst::Store { place, .. } if is_far(place) => FAR_MEMORY_WORK,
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
        let few = self.cpu.tuning.few_tasks;
        if tasks > few { (tasks / 4).clamp(few, MAX_TASKS) / few * few } else { tasks }
    }

    fn results(&self) -> usize {
        self.nest.loops[..self.nest.first_reduced()].iter().map(|each| each.size).product()
    }

    /// Cuts a long product so that neither a turn nor the row of turns has many terms. The part of a factor that one turn
    /// reads again and again then stays in a cache, too.
    fn turns(&self) -> Option<Split> {
        let terms: usize = self.reduced_loops().map(|at| self.passes(at)).product();
        let turns = terms / self.cpu.tuning.max_sum_in_product.max(terms.isqrt());
        let outermost = self.reduced_loops().find(|&at| self.passes(at) >= turns);
        let along = outermost.or_else(|| self.reduced_loops().max_by_key(|&at| self.passes(at)))?;
        self.split(along, turns).filter(|_| turns >= MIN_CHUNKS_OF_PRODUCT)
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
        // Each chunk has a copy of all the results.
        let most_copies = match self.cpu.tuning.many_results / self.results() {
            0 => 1,
            fitting => (TASKS_PER_THREAD * fitting).min(MAX_TASKS / 2),
        };
        let for_threads = tasks.min(most_copies).min(terms / (longest / MAX_CHUNK_SHORTENING).max(2));

        let info = &self.addressed.info;
        let heaviest = (0..info.len()).rev().max_by_key(|&at| info[at].weight)?;
        let for_threads = match info[heaviest].overlaps {
            true => self.private_chunks(heaviest, tasks).map_or(1, |chunks| chunks.count.min(for_threads)),
            false => for_threads,
        };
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
        if pieces < 2 || !self.blocks(pieces, false).is_empty() || self.nest.reductions().next().is_some() {
            return None;
        }
        let longest = (0..self.nest.loops.len()).max_by_key(|&at| self.passes(at))?;
        self.private_chunks(longest, tasks)
    }

    /// The most chunks that can have their own copies, of work that is worth this many tasks. Each copy has to be cleared
    /// and added up, so only much work gets more than a few.
    fn private_chunks(&self, along: usize, tasks: usize) -> Option<Split> {
        let most = tasks.min((tasks / FEW_COPIES).max(FEW_COPIES)).min(self.cpu.tuning.private_copies);
        let halvings = std::iter::successors((most > 1).then(|| most.next_multiple_of(2)), |pieces| Some(pieces / 2));
        halvings.map_while(|pieces| self.split(along, pieces)).find(|&chunks| self.can_be_private(chunks))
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

    /// First it cuts the heaviest of the loops that a few tasks can share evenly, or else the one that comes closest. Then
    /// it halves the blocks until they are enough: those of a product along their longest side, since each reads its
    /// rows of one factor and its columns of the other.
    fn blocks(&self, tasks: usize, is_product: bool) -> Vec<Split> {
        let (info, few) = (&self.addressed.info, self.cpu.tuning.few_tasks);
        let free = || (0..self.nest.first_reduced()).rev().filter(|&at| !info[at].overlaps);
        let merit = |&at: &usize| (self.passes(at).min(tasks).min(TASKS_PER_THREAD), info[at].weight);
        let Some(first) = free().max_by_key(merit).filter(|_| tasks > 1) else { return vec![] };
        let mut pieces = IndexMap::from([(first, tasks.min(few).next_multiple_of(2))]);
        let count_along = |at: usize, pieces: usize| self.split(at, pieces).map_or(1, |split| split.count);
        while pieces.iter().map(|(&at, &pieces)| count_along(at, pieces)).product::<usize>() * 4 < tasks * 3 {
            let now = |at: usize| pieces.get(&at).copied().unwrap_or(1);
            let can_halve = |&at: &usize| now(at) < self.passes(at) && (pieces.len() < 3 || pieces.contains_key(&at));
            let length = |&at: &usize| match is_product {
                true => (false, self.nest.loops[at].size / now(at)),
                false => (at == first, info.len() - at),
            };
            // Pieces of whole passes may come out fewer and longer than they were asked for.
            let stays_even = |&at: &usize| 8 * self.passes(at) >= 7 * self.passes(at).next_multiple_of(2 * now(at));
            let Some(along) = free().filter(can_halve).max_by_key(|at| (stays_even(at), length(at))) else { break };
            *pieces.entry(along).or_insert(1) *= 2;
        }
        pieces.into_iter().filter_map(|(along, pieces)| self.split(along, pieces)).collect()
    }
}

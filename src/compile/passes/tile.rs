//! Tiles of a kernel's loops: in registers, for threads, and for the accuracy of long sums.

use super::schedule::About;
use crate::compile::backend::Target;
use crate::compile::kernel::{Inst, Kernel, Opcode};
use crate::compile::layout::CACHE_LINE;
use crate::ir::Dims;

/// Independent instructions that keep the vector units busy: two a cycle, for four or five cycles.
const WANTED_IN_FLIGHT: usize = 10;
const MOST_INTERLEAVED: usize = 4;
/// A longer loop body would fall out of the processor's cache of decoded instructions.
const LONGEST_BODY: usize = 2000;
const LONGEST_TRANSPOSING_BODY: usize = 200;
/// The most terms that one lane adds up one after another. Longer sums are trees of such chunks.
const LONGEST_SUM: usize = 64;
pub(super) const LONGEST_SUM_IN_PRODUCT: usize = 256;
/// The fewest instructions that are worth a task: some microseconds.
const TASK_WORK: f64 = 30_000.0;
const TASKS_PER_THREAD: usize = 8;
/// In vectors.
const WIDEST_SCANNED: usize = 64;
/// Instructions that a call of an eager kernel is worth, for each lane.
const CALL_WORK: usize = 40;

/// One loop, cut into pieces of `length` entries and perhaps a shorter one.
#[derive(Clone, Copy)]
pub(in crate::compile) struct Cut {
    pub along: usize,
    pub length: usize,
}

/// The unrolling that reuses a product's operands best, and the cycles that it takes for each multiplication.
/// `movers` tells for each loop which operands move along it.
pub(in crate::compile) fn register_tile(
    sizes: &[usize],
    movers: &[[bool; 2]],
    is_reduced: &[bool],
    lane: usize,
    target: Target,
) -> (f64, Dims) {
    let units = |at: usize| if at == lane { sizes[at].div_ceil(target.lanes) } else { sizes[at] };
    let side = |own: [bool; 2]| -> Vec<Option<usize>> {
        let loops = (0..sizes.len()).filter(|&at| movers[at] == own && !is_reduced[at]);
        let has_lane = loops.clone().any(|at| at == lane);
        loops.filter(|&at| !has_lane || at == lane).map(Some).chain([None]).collect()
    };
    let most = target.registers * 3 / 4;
    // Two products a cycle, two loads a cycle, and four cycles until a sum can be added to again.
    let step = |a: usize, b: usize| if a * b == 0 { 0.0 } else { ((a * b).max(a + b + 2).max(8)) as f64 / 2.0 };
    let mut best = (f64::INFINITY, Dims::new());
    for (p, q) in side([true, false]).into_iter().flat_map(|p| side([false, true]).into_iter().map(move |q| (p, q))) {
        let (m, n) = (p.map_or(1, units), q.map_or(1, units));
        // The vectors of one operand stay in registers while the other's elements pass by.
        let limit = |along, units: usize| units.min(if along == Some(lane) { target.registers / 16 + 2 } else { most });
        for (a, b) in (1..=limit(p, m)).flat_map(|a| (1..=limit(q, n).min(most / a)).map(move |b| (a, b))) {
            let row = |a| (n / b) as f64 * step(a, b) + step(a, n % b);
            // Fewer loads decide a tie, and vectors that end inside a cache line have it fetched twice.
            let splits = |along, count: usize, all: usize| along == Some(lane) && count % 2 == 1 && count < all;
            let loads =
                1e-3 * (a + b) as f64 / (a * b) as f64 + if splits(p, a, m) || splits(q, b, n) { 0.03 } else { 0.0 };
            let cycles = ((m / a) as f64 * row(a) + row(m % a)) / (m * n) as f64 + loads;
            if cycles < best.0 {
                let unroll = |at| {
                    if Some(at) == p {
                        a
                    } else if Some(at) == q {
                        b
                    } else {
                        1
                    }
                };
                best = (cycles, (0..sizes.len()).map(unroll).collect());
            }
        }
    }
    (best.0 * units(lane) as f64 / sizes[lane] as f64, best.1)
}

/// Sets how much of each loop one pass covers.
pub(in crate::compile) fn interleave(kernel: &mut Kernel, is_product: bool, target: Target) {
    if is_product {
        let moves = |place: usize, at: usize| kernel.streams[kernel.places[place].stream].strides[at] != 0;
        let movers: Vec<_> = (0..kernel.loops.len()).map(|at| [moves(0, at), moves(1, at)]).collect();
        let (sizes, is_reduced): (Dims, Vec<_>) = kernel.loops.iter().map(|each| (each.size, each.is_reduced)).unzip();
        let (_, unrolls) = register_tile(&sizes, &movers, &is_reduced, kernel.lane, target);
        return kernel.loops.iter_mut().zip(unrolls).for_each(|(each, unroll)| each.unroll = unroll);
    }
    let mut depths: Vec<usize> = Vec::with_capacity(kernel.insts.len());
    for inst in kernel.insts.iter() {
        let mut depth = 0;
        inst.for_each_arg(|arg| depth = depths[arg].max(depth));
        depths.push(depth + usize::from(matches!(inst, Inst::Apply(..))));
    }
    let work = kernel.insts.iter().filter(|inst| !matches!(inst, Inst::Const(_))).count().max(1);
    let chain = depths.into_iter().max().unwrap_or(0);
    let wanted = if work < 40 { MOST_INTERLEAVED } else { (WANTED_IN_FLIGHT * chain).div_ceil(work) };
    let wanted = wanted.min(LONGEST_BODY / work).clamp(1, MOST_INTERLEAVED);
    if let Some(across) = transposed(kernel) {
        let rows = (LONGEST_TRANSPOSING_BODY / work).clamp(1, target.lanes).max(wanted);
        kernel.loops[across].unroll = rows.min(kernel.loops[across].size);
        return;
    }
    let lane = &mut kernel.loops[kernel.lane];
    let vectors = lane.size.div_ceil(target.lanes);
    lane.unroll = if wanted == 3 && !vectors.is_multiple_of(3) { 4 } else { wanted }.min(vectors);
    let rows = wanted / lane.unroll;
    let outer = kernel.first_reduced().min(kernel.lane).checked_sub(1);
    if let Some(outer) = outer.map(|at| &mut kernel.loops[at]) {
        outer.unroll = rows.clamp(1, outer.size);
    }
}

/// A kept loop along which elements are adjacent that lanes find in different cache lines. A pass should
/// take several of them from each line.
fn transposed(kernel: &Kernel) -> Option<usize> {
    let bytes = if kernel.is_wide { 8 } else { 4 };
    let mut scattered = kernel.streams.iter().filter(|stream| stream.strides[kernel.lane].unsigned_abs() >= CACHE_LINE);
    scattered.find_map(|stream| (0..kernel.first_reduced()).find(|&at| stream.strides[at] == bytes))
}

/// The entries of a loop that one pass covers.
fn block(kernel: &Kernel, along: usize, target: Target) -> usize {
    kernel.loops[along].unroll * if along == kernel.lane { target.lanes } else { 1 }
}

/// Cuts a loop into at most this many pieces of whole passes.
fn cut(kernel: &Kernel, along: usize, pieces: usize, target: Target) -> Option<Cut> {
    let (size, block) = (kernel.loops[along].size, block(kernel, along, target));
    let length = size.div_ceil(block).div_ceil(pieces.max(1)) * block;
    (length < size).then_some(Cut { along, length })
}

/// The chunks of a reduction, each of which gives a partial result: for accuracy if it is long, or because
/// it runs along the loop that threads had best divide. They do not depend on the number of threads.
pub(in crate::compile) fn chunks(
    kernel: &Kernel,
    loops: &[About],
    tasks: usize,
    is_product: bool,
    target: Target,
) -> Option<Cut> {
    kernel.reductions().all(|(_, _, add)| !add).then_some(())?;
    let steps = |at: usize| kernel.loops[at].size.div_ceil(block(kernel, at, target));
    let reduced = kernel.first_reduced()..kernel.loops.len();
    let total: usize = reduced.clone().map(steps).product();
    let longest = if is_product { LONGEST_SUM_IN_PRODUCT } else { LONGEST_SUM };
    let pieces = total.div_ceil(longest);

    let heaviest = (0..loops.len()).rev().max_by_key(|&at| loops[at].weight)?;
    let shared = tasks.min(TASKS_PER_THREAD).min(total / (longest / 8));
    if reduced.contains(&heaviest) && shared > 1 && 2 * pieces <= steps(heaviest) {
        return cut(kernel, heaviest, pieces.max(shared).next_multiple_of(2), target);
    }
    // A product that is only a little too long is not worth a second kernel.
    let along = reduced.rev().max_by_key(|&at| steps(at)).filter(|_| pieces > if is_product { 3 } else { 1 })?;
    cut(kernel, along, pieces.min(steps(along).div_ceil(2)), target)
}

/// How many tasks the kernel's work is worth, if it runs this many times for each hand-over to threads.
pub(in crate::compile) fn task_count(kernel: &Kernel, repeats: usize, target: Target) -> usize {
    let work = |inst: &Inst| match inst {
        Inst::Const(_) => 0,
        Inst::Apply(Opcode::Call(..), _) => CALL_WORK * target.lanes,
        Inst::Apply(Opcode::Div | Opcode::Sqrt, _) => 10,
        Inst::Load { .. } | Inst::Store { .. } => 2,
        _ => 1,
    };
    let passes = |at: usize| kernel.loops[at].size.div_ceil(if at == kernel.lane { target.lanes } else { 1 }) as f64;
    let passes: f64 = (0..kernel.loops.len()).map(passes).product();
    let tasks = passes * repeats as f64 * kernel.insts.iter().map(work).sum::<usize>() as f64 / TASK_WORK;
    // A scan's tiles are few and wide, but small enough for their carries to stay in a cache.
    let threads = rayon::current_num_threads();
    let most = if repeats > 1 {
        (passes as usize / WIDEST_SCANNED).max(1).next_multiple_of(threads)
    } else {
        TASKS_PER_THREAD * threads
    };
    (tasks as usize).min(most)
}

/// The heaviest of the loops that this many tasks can share evenly, or else the one that comes closest.
pub(in crate::compile) fn tiles(kernel: &Kernel, loops: &[About], tasks: usize, target: Target) -> Option<Cut> {
    let pieces = |at: usize| kernel.loops[at].size.div_ceil(block(kernel, at, target));
    let merit = |&at: &usize| (pieces(at).min(tasks).min(TASKS_PER_THREAD), loops[at].weight);
    let along = (0..kernel.first_reduced()).rev().filter(|&at| !loops[at].overlaps).max_by_key(merit)?;
    cut(kernel, along, if tasks > 1 { tasks.next_multiple_of(2) } else { 1 }, target)
}

//! Deals the points of a nest out to threads: those of the whole grid, or of one block.

mod library;
mod product;
mod roles;

pub use library::library_call;
pub use product::{Side, Tiling};
pub use roles::Roles;

use super::nest::{Nest, Origin, Place};
use super::processor::{Processor, RUN_BYTES, SECTOR_BYTES, floor_power};
use crate::coverage::Event;
use crate::plan::{Buffers, Storage};

/// With more instructions, a pass has enough loads in flight by itself.
const LIGHT_PASS: usize = 64;
/// What the two barriers of a sum in a group cost, in instructions of one thread.
const GROUP_COST: usize = 160;
/// The outputs that a thread of a large and light map takes in turn.
const REPEATS: usize = 4;
const MAX_CHUNKS: usize = 1024;

pub struct Schedule<'a> {
    pub nest: &'a Nest,
    pub roles: Roles,
    pub kind: Kind,
    /// The threads of a block.
    pub threads: usize,
    /// Whether its counts and offsets need 64 bits.
    pub is_wide: bool,
    /// The longest chain of additions before a thread starts another.
    pub max_chain: usize,
}

pub enum Kind {
    Spread(Spread),
    /// Each thread takes so many neighbours, and moves those of these places as one.
    Runs {
        length: usize,
        places: Vec<usize>,
    },
    /// A block takes a square of the last loop and another, along which it first loads these places.
    Transposed {
        across: usize,
        side: usize,
        places: Vec<usize>,
    },
    Tiles(Tiling),
}

#[derive(Clone, Copy)]
pub struct Spread {
    /// The threads that share the terms of one output.
    pub group: usize,
    /// Whether those are neighbours.
    pub is_along_sum: bool,
    /// The blocks that share them too. A second launch folds their partial results.
    pub chunks: usize,
    pub repeats: usize,
}

impl<'a> Schedule<'a> {
    /// # Panics
    /// If two threads could write one element, which is a fault of the compiler.
    fn new(nest: &'a Nest, roles: Roles, kind: Kind, threads: usize, gpu: &Processor) -> Self {
        roles.verify(nest).expect("threads write apart, or atomically");
        let reach = nest.touches().iter().map(|touch| touch.bounds()).map(|(low, high)| high.max(-low)).max();
        let is_wide = reach.unwrap_or(0).max(nest.points() as i128) > gpu.tuning.max_narrow_index as i128;
        Event::WideIndices.count_if(is_wide);
        Event::StoresInOrder.count_if(!roles.serial.is_empty());
        Event::AtomicAdditions.count_if(!roles.atomic.is_empty());
        Event::GroupsOfThreads.count_if(matches!(kind, Kind::Spread(Spread { group: 2.., .. })));
        Self { nest, roles, kind, threads, is_wide, max_chain: gpu.tuning.max_chain }
    }

    /// Idle threads of the block join a sum only if it is long.
    pub fn for_block(nest: &'a Nest, threads: usize, gpu: &Processor) -> Self {
        let roles = Roles::of(nest, threads, gpu);
        let (outputs, terms) = (nest.count(&roles.outputs), nest.count(&roles.terms));
        let is_short = terms.saturating_mul(nest.body.insts.len()) <= GROUP_COST * gpu.threads() / 256;
        let group = if is_short { 1 } else { floor_power((threads / outputs).min(terms)) };
        let spread = Spread { group, is_along_sum: roles.is_along_sum(nest), chunks: 1, repeats: 1 };
        Self::new(nest, roles, Kind::Spread(spread), threads, gpu)
    }

    pub fn for_grid(nest: &'a Nest, buffers: &Buffers, gpu: &Processor) -> Self {
        let mut roles = Roles::of(nest, gpu.full(), gpu);
        let is_plain = roles.serial.is_empty() && roles.atomic.is_empty();
        let is_map = is_plain && nest.reductions().is_empty() && !nest.loops.is_empty();
        let tiles = is_plain.then(|| Tiling::of(nest, &mut roles, gpu)).flatten().map(Kind::Tiles);
        let of_map = || is_map.then(|| transposed(nest, gpu).or_else(|| runs(nest, buffers, gpu))).flatten();
        let kind = tiles.or_else(of_map).unwrap_or_else(|| Kind::Spread(spread(nest, &roles, gpu)));
        Self::new(nest, roles, kind, gpu.threads(), gpu)
    }

    pub fn chunks(&self) -> usize {
        match &self.kind {
            Kind::Spread(spread) => spread.chunks,
            Kind::Tiles(tiling) => tiling.chunks,
            Kind::Runs { .. } | Kind::Transposed { .. } => 1,
        }
    }
}

/// Threads share a sum as far as the outputs alone would leave the device idle, and each keeps a few terms.
fn spread(nest: &Nest, roles: &Roles, gpu: &Processor) -> Spread {
    let (outputs, terms) = (nest.count(&roles.outputs), nest.count(&roles.terms));
    let (is_along_sum, is_light) = (roles.is_along_sum(nest), nest.body.insts.len() <= LIGHT_PASS);
    let wanted = (gpu.full() / outputs).max(if is_along_sum { gpu.warp() } else { 1 });
    let most = floor_power(terms / if is_light { REPEATS } else { 1 });
    // Across a sum, a warp still reads neighbouring outputs.
    let widest = gpu.threads() / if is_along_sum { 1 } else { gpu.warp().min(floor_power(outputs)) };
    let group = floor_power(wanted).min(most).min(widest);
    let chunks = (wanted.min(most) / group).min(MAX_CHUNKS);
    let has_one_result_each = roles.serial.iter().all(|&at| nest.loops[at].is_reduced);
    let chunks = if chunks >= gpu.tuning.min_chunks && has_one_result_each { chunks } else { 1 };
    let repeats = if terms == 1 && outputs >= 2 * REPEATS * gpu.full() && is_light { REPEATS } else { 1 };
    Spread { group, is_along_sum, chunks, repeats }
}

/// For a large, light map whose results lie in aligned runs.
fn runs(nest: &Nest, buffers: &Buffers, gpu: &Processor) -> Option<Kind> {
    let last = nest.loops.len() - 1;
    let stores = || nest.body.accesses().filter(|(inst, ..)| inst.writes());
    let dtype = stores().next()?.2.dtype;
    let length = RUN_BYTES / dtype.size_in_bytes();
    let is_run = |place: &Place| {
        let is_aligned = |offset: &isize| offset.unsigned_abs().is_multiple_of(length);
        let starts_aligned =
            matches!(place.origin, Origin::Buffer(at) if !matches!(buffers[at].storage, Storage::Cursor(_)));
        let is_dense = place.dtype == dtype && place.strides[last] == 1 && place.indexing.is_none();
        is_dense && starts_aligned && place.strides[..last].iter().chain([&place.offset]).all(is_aligned)
    };
    let only_sets = nest.touches().iter().all(|touch| touch.fold.is_none());
    let pays = nest.points() / length >= gpu.full() && nest.body.insts.len() <= 2 * LIGHT_PASS && dtype.is_float();
    let fits = nest.loops[last].size.is_multiple_of(length) && only_sets && stores().all(|(.., place)| is_run(place));
    (pays && fits).then(|| {
        Event::Runs.count();
        let places = nest.body.accesses().filter(|(.., place)| is_run(place)).map(|(_, at, _)| at);
        Kind::Runs { length, places: places.collect() }
    })
}

/// For a map that reads across the rows that it writes.
fn transposed(nest: &Nest, gpu: &Processor) -> Option<Kind> {
    let (last, side) = (nest.loops.len() - 1, gpu.warp());
    let is_long = |at: usize| 2 * nest.loops[at].size >= side;
    let is_scattered = |place: &Place| {
        let is_far = place.strides[last].unsigned_abs() * place.dtype.size_in_bytes() >= SECTOR_BYTES;
        is_far && place.indexing.is_none() && matches!(place.origin, Origin::Buffer(_))
    };
    let loads = || nest.body.accesses().filter(|&(inst, _, place)| !inst.writes() && is_scattered(place));
    let across = loads().find_map(|(.., place)| (0..last).find(|&at| place.strides[at].abs() == 1 && is_long(at)))?;
    let places: Vec<usize> =
        loads().filter(|(.., place)| place.strides[across].abs() == 1).map(|(_, at, _)| at).collect();
    let fits = places.len() * side * (side + 1) * size_of::<f64>() <= gpu.limits.shared_bytes;
    (fits && is_long(last) && nest.points() >= gpu.full() / REPEATS).then(|| {
        Event::TransposedInShared.count();
        Kind::Transposed { across, side, places }
    })
}

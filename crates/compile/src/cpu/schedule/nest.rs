//! A kernel with its loops in order and its addresses, as a back end gets it.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::cost_model::LoopInfo;
use crate::cpu::legalize::{Inst, Kernel};
use crate::cpu::processor::{MIN_PREFETCHED_POINTS, MIN_PREFETCHED_RUNS, PAGE, lane_bytes};
use crate::ir::{DType, sort_by_key};
use crate::kernel::{Base, BufferId};
use crate::plan::Strided;
use crate::program::Fold;

/// It knows buffers only as streams, so equal nests share their code.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Nest {
    pub insts: Arc<[Inst]>,
    pub is_wide: bool,
    /// The outermost first. Reduced loops are inside all others.
    pub loops: Vec<Loop>,
    /// The loop along which lanes run.
    pub lane: usize,
    pub places: Vec<Place>,
    pub streams: Vec<Stream>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Loop {
    pub size: usize,
    /// How many entries, or vectors of them, are interleaved in one pass.
    pub unroll: usize,
    pub is_reduced: bool,
}

/// An address that moves with the loops.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Stream {
    /// In bytes, for each loop.
    pub strides: Vec<isize>,
    pub element: Element,
    pub indexing: Option<Indexing>,
}

/// What stands in memory for one lane.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Element {
    /// Its very bits.
    Lane,
    /// A byte of 0 or 1, for a mask.
    Bool,
    /// An `f32`, for an `f64`.
    Single,
}

impl Element {
    pub fn bytes(self, is_wide: bool) -> usize {
        match self {
            Self::Lane => lane_bytes(is_wide),
            Self::Bool => size_of::<bool>(),
            Self::Single => size_of::<f32>(),
        }
    }
}

/// The axis along which an index chooses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Indexing {
    pub size: usize,
    /// In bytes.
    pub stride: isize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub stream: usize,
    /// In bytes.
    pub offset: isize,
}

/// A nest, and what the scheduler knows of it besides.
pub struct Addressed {
    pub nest: Nest,
    /// Where each stream starts.
    pub bases: Vec<Base>,
    pub info: Vec<LoopInfo>,
}

impl Nest {
    /// Each reduction's fold, its place, and whether it adds to what is there.
    pub fn reductions(&self) -> impl Iterator<Item = (Fold, u32, bool)> {
        self.insts.iter().filter_map(|inst| match *inst {
            Inst::Reduce { fold, place, add, .. } => Some((fold, place, add)),
            _ => None,
        })
    }

    /// The position of the outermost reduced loop, or the number of loops.
    pub fn first_reduced(&self) -> usize {
        self.loops.iter().take_while(|each| !each.is_reduced).count()
    }

    /// The foremost place of each run of memory that a large map over short rows walks, if those are many. Places of one
    /// stream that lie within a page of each other, as a stencil's rows do, are one run.
    pub fn prefetched_runs(&self) -> Vec<u32> {
        let (bytes, points) = (lane_bytes(self.is_wide), self.loops.iter().map(|each| each.size).product::<usize>());
        let has_short_rows = self.lane + 1 == self.loops.len() && self.loops[self.lane].size * bytes < PAGE;
        if !has_short_rows || points < MIN_PREFETCHED_POINTS || self.reductions().next().is_some() {
            return vec![];
        }
        let is_dense = |stream: &Stream| stream.indexing.is_none() && stream.strides[self.lane] == bytes as isize;
        let mut places: Vec<u32> = (0..self.places.len() as u32).filter(|&at| is_dense(self.stream(at))).collect();
        let place = |at: u32| self.places[at as usize];
        sort_by_key(&mut places, |&at| (place(at).stream, place(at).offset));
        let is_same_run = |&a: &u32, &b: &u32| {
            place(a).stream == place(b).stream && place(b).offset - place(a).offset < PAGE as isize
        };
        let foremost: Vec<u32> = places.chunk_by(is_same_run).map(|run| run[run.len() - 1]).collect();
        if foremost.len() < MIN_PREFETCHED_RUNS { vec![] } else { foremost }
    }

    pub fn stream(&self, place: u32) -> &Stream {
        &self.streams[self.places[place as usize].stream]
    }
}

impl Addressed {
    /// `located` has the dtype and the storage of each of the kernel's places.
    pub fn new(
        kernel: &Kernel,
        is_wide: bool,
        located: &[(DType, Strided)],
        order: &[usize],
        info: &[LoopInfo],
        lane: usize,
    ) -> Self {
        let mut streams: IndexMap<(BufferId, Stream), Base, FxBuildHasher> = IndexMap::default();
        let place = |(dtype, located): &(DType, Strided)| {
            let (bytes, base) = (dtype.size_in_bytes().cast_signed(), located.base(*dtype));
            let element = match dtype {
                DType::Bool => Element::Bool,
                _ if dtype.size_in_bytes() == lane_bytes(is_wide) => Element::Lane,
                DType::F32 => Element::Single,
                _ => unreachable!("no lane is loaded from {dtype}"),
            };
            let strides = order.iter().map(|&at| located.layout.strides[at] * bytes).collect();
            let indexing =
                located.layout.dims().nth(order.len()).map(|(size, stride)| Indexing { size, stride: stride * bytes });
            let entry = streams.entry((base.buffer, Stream { strides, element, indexing }));
            Place { stream: entry.index(), offset: base.offset - entry.or_insert(base).offset }
        };
        let places = located.iter().map(place).collect();
        let (streams, bases) = streams.into_iter().map(|((_, stream), base)| (stream, base)).unzip();
        let loops = order.iter().map(|&at| Loop { size: kernel.sizes[at], unroll: 1, is_reduced: info[at].is_reduced });
        let lane = order.iter().position(|&at| at == lane).unwrap_or_default();
        let nest = Nest { insts: kernel.insts[..].into(), is_wide, loops: loops.collect(), lane, places, streams };
        let mut addressed = Self { nest, bases, info: order.iter().map(|&at| info[at]).collect() };
        addressed.merge_loops();
        addressed
    }

    /// Makes one loop of neighbours, where every address allows it.
    fn merge_loops(&mut self) {
        let Self { nest: Nest { loops, lane, streams, .. }, info, .. } = self;
        for inner in (1..loops.len()).rev() {
            let outer = inner - 1;
            let in_step = |stream: &Stream| stream.strides[outer] == stream.strides[inner] * loops[inner].size as isize;
            let are_alike =
                (info[outer].is_reduced, info[outer].overlaps) == (info[inner].is_reduced, info[inner].overlaps);
            if outer != *lane && are_alike && streams.iter().all(in_step) {
                loops[inner].size *= loops[outer].size;
                loops.remove(outer);
                info.remove(inner);
                for stream in streams.iter_mut() {
                    stream.strides.remove(outer);
                }
                *lane -= usize::from(*lane > outer);
            }
        }
    }
}

//! Chooses the loop that lanes run along, and the order of the others, by estimating cycles.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::tile::{LONGEST_SUM_IN_PRODUCT, register_tile};
use crate::compile::access::{Access, Id};
use crate::compile::backend::Target;
use crate::compile::kernel::{Body, Inst};
use crate::compile::plan::Value;
use crate::cpu::Strides;
use crate::ir::Dims;

/// Cycles for an arithmetic instruction, for a vector of adjacent elements, and for one element on its own.
const ARITHMETIC: f64 = 0.4;
const VECTOR: f64 = 0.5;
const ELEMENT: f64 = 0.8;
/// Cycles to fold the lanes of a register.
const ACROSS_LANES: f64 = 8.0;
/// Cycles to enter and leave the innermost loop.
const LOOP: f64 = 4.0;
/// What it costs, as a factor, if the threads' parts of an array lie in short strips between each other.
const INTERLEAVED_THREADS: f64 = 1.5;
/// Kernels with fewer passes than this run on one thread.
const LEAST_DIVIDED: f64 = 10_000.0;
/// How much of an operand stays in the second-level cache while others pass through.
const CACHED_VECTORS: usize = 8192;
/// An operand is copied into a better layout only if each element is read this often.
const LEAST_REUSE: f64 = 3.0;

/// The places of a body that lie in one node and move alike.
struct Use<'a> {
    place: &'a Access,
    count: f64,
    is_read: bool,
    /// Along each loop, unless the node's layout is still open.
    strides: Option<Strides>,
    /// The number of elements in the node.
    size: f64,
}

/// What is known of a loop.
#[derive(Clone, Copy, Default)]
pub(in crate::compile) struct About {
    pub is_reduced: bool,
    /// Whether additions to memory may meet along it, so that threads must not share it.
    pub overlaps: bool,
    /// How well it serves to divide work among threads: see `partition`.
    pub weight: u64,
}

pub(in crate::compile) struct Survey<'a> {
    body: &'a Body,
    uses: Vec<Use<'a>>,
    pub loops: Vec<About>,
    target: Target,
    may_pack: bool,
}

impl<'a> Survey<'a> {
    pub fn new(body: &'a Body, values: &[Value], target: Target, may_pack: bool) -> Self {
        let mut uses: IndexMap<_, Use, FxBuildHasher> = IndexMap::default();
        let about = |at| About { overlaps: body.overlapping >> at & 1 == 1, ..About::default() };
        let mut loops: Vec<About> = (0..body.sizes.len()).map(about).collect();
        for (inst, place) in body.insts.iter().filter_map(|inst| Some((inst, &body.places[inst.place()?]))) {
            let (value, is_read) = (&values[place.node], matches!(inst, Inst::Load { .. }));
            let new = || {
                let strides = value.storage.as_ref().map(|storage| storage.view(place).layout.strides);
                Use { place, count: 0.0, is_read, strides, size: value.shape.iter().product::<usize>() as f64 }
            };
            uses.entry((place.node, &place.axes)).or_insert_with(new).count += 1.0;
            for (about, axis) in loops.iter_mut().zip(&place.axes) {
                about.is_reduced |= matches!(inst, Inst::Reduce { .. }) && axis.size > 1 && !axis.moves();
                let is_whole = axis.moves() && axis.size == value.shape[axis.dim];
                about.weight = about.weight.max(if is_whole { value.weights[axis.dim] } else { 0 });
            }
        }
        Self { body, uses: uses.into_values().collect(), loops, target, may_pack }
    }

    fn passes(&self) -> f64 {
        self.body.sizes.iter().map(|&size| size as f64).product()
    }

    fn is_strided(&self, each: &Use, lane: usize) -> bool {
        !matches!(each.strides.as_ref().map_or(each.place.axes[lane].step, |strides| strides[lane]), 0 | 1)
    }

    fn is_packed(&self, each: &Use, lane: usize) -> bool {
        let is_reused = self.passes() * each.count >= LEAST_REUSE * each.size;
        self.may_pack && each.is_read && is_reused && self.is_strided(each, lane) && each.place.axes[lane].step == 1
    }

    /// The operands that are worth copying first, each with the dimension that goes innermost.
    pub fn packs(&self, lane: usize) -> Vec<(Id, usize)> {
        let packed = self.uses.iter().filter(|each| self.is_packed(each, lane));
        packed.map(|each| (each.place.node, each.place.axes[lane].dim)).collect()
    }

    /// Cycles for the elements that lanes along this loop would have to move one by one.
    fn scattered_cost(&self, lane: usize) -> f64 {
        let cost = |each: &Use| {
            let visited = |at: &usize| each.is_read || !self.loops[*at].is_reduced;
            let visits: f64 = (0..self.loops.len()).filter(visited).map(|at| self.body.sizes[at] as f64).product();
            ELEMENT * if self.is_packed(each, lane) { each.size } else { visits * each.count }
        };
        self.uses.iter().filter(|each| self.is_strided(each, lane)).map(cost).sum()
    }

    /// The length of the loop, with the loops that can be merged into it.
    fn run_length(&self, lane: usize) -> usize {
        let (mut length, mut others): (_, Dims) = (self.body.sizes[lane], (0..self.loops.len()).collect());
        others.retain(|at| *at != lane && self.loops[*at].is_reduced == self.loops[lane].is_reduced);
        let continues = |at: usize, length: usize| {
            self.uses.iter().all(|each| match &each.strides {
                Some(strides) => strides[at] == strides[lane] * length as isize,
                // An open layout can follow, unless the loops are windows of one dimension.
                None => {
                    [at, lane].iter().all(|&axis| !each.place.axes[axis].moves() || !each.place.overlaps_along(axis))
                }
            })
        };
        while let Some(next) = others.iter().position(|&at| continues(at, length)) {
            length *= self.body.sizes[others.remove(next)];
        }
        length
    }

    fn cost(&self, lane: usize) -> f64 {
        let (length, lanes) = (self.run_length(lane), self.target.lanes);
        let tail = (length % lanes) as f64
            * ELEMENT
            * self.uses.iter().filter(|each| !each.is_read).map(|each| each.count).sum::<f64>();
        let pass = self.body.insts.len() as f64 * ARITHMETIC + self.body.places.len() as f64 * VECTOR;
        let run = length.div_ceil(lanes) as f64 * pass + LOOP + if self.loops[lane].is_reduced { 0.0 } else { tail };
        self.passes() / length as f64 * run + self.folding_cost(lane) + self.scattered_cost(lane)
    }

    fn folding_cost(&self, lane: usize) -> f64 {
        let kept = self.body.sizes.iter().zip(&self.loops).filter(|(_, about)| !about.is_reduced);
        let folds = self.body.insts.iter().filter(|inst| matches!(inst, Inst::Reduce { .. })).count();
        let results = kept.map(|(&size, _)| size as f64).product::<f64>() * folds as f64;
        if self.loops[lane].is_reduced { results * ACROSS_LANES } else { 0.0 }
    }

    /// For each loop of a product, which of its two operands move along it.
    fn movers(&self) -> Vec<[bool; 2]> {
        let mut operands =
            self.body.insts.iter().filter_map(|inst| matches!(inst, Inst::Load { .. }).then(|| inst.place()).flatten());
        let [a, b] = [(); 2].map(|()| &self.body.places[operands.next().expect("a product has two operands")]);
        a.axes.iter().zip(&b.axes).map(|(a, b)| [a.moves(), b.moves()]).collect()
    }

    fn product_cost(&self, lane: usize) -> f64 {
        let mut sizes = self.body.sizes.clone();
        sizes[lane] = self.run_length(lane);
        let (cycles, _) = register_tile(
            &sizes,
            &self.movers(),
            &self.loops.iter().map(|about| about.is_reduced).collect::<Vec<_>>(),
            lane,
            self.target,
        );
        cycles * self.passes() + self.folding_cost(lane) + self.scattered_cost(lane)
    }

    /// The loop that threads will most likely divide, if one stands out.
    fn divided(&self) -> Option<usize> {
        let outweighs = |&at: &usize| {
            (0..self.loops.len()).all(|other| other == at || self.loops[other].weight < self.loops[at].weight)
        };
        (0..self.loops.len()).find(outweighs).filter(|_| self.passes() >= LEAST_DIVIDED)
    }

    pub fn lane(&self, is_product: bool) -> usize {
        let divided = self.divided();
        let cost = |&lane: &usize| {
            let cost = if is_product { self.product_cost(lane) } else { self.cost(lane) };
            cost * if divided == Some(lane) { INTERLEAVED_THREADS } else { 1.0 }
        };
        let costs = (0..self.body.sizes.len()).rev().map(|lane| (lane, cost(&lane)));
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(lane, _)| lane)
    }

    /// The loops, outermost first: the one that threads divide, those with the longest strides, the lane's,
    /// and the reduced ones last.
    /// A product runs over its batch, then its larger operand, so that the smaller stays in a cache.
    /// If the lanes' operand fits there anyway it goes inside, and results are written row by row.
    pub fn order(&self, lane: usize, is_product: bool) -> Dims {
        let reach = |at: usize| -> f64 {
            let known = self.uses.iter().filter_map(|each| Some((each.strides.as_ref()?, each)));
            known.map(|(strides, each)| strides[at].abs() as f64 * each.count).sum()
        };
        let movers = if is_product { self.movers() } else { vec![[true; 2]; self.body.sizes.len()] };
        let divided = self.divided();
        let volume = |test: &dyn Fn(usize) -> bool| -> usize {
            (0..movers.len()).filter(|&at| test(at) && divided != Some(at)).map(|at| self.body.sizes[at]).product()
        };
        let depth = volume(&|at| self.loops[at].is_reduced).min(LONGEST_SUM_IN_PRODUCT);
        let side = |at: usize| match movers[at] {
            _ if at != lane && divided == Some(at) => usize::MAX,
            _ if self.loops[at].is_reduced => 0,
            [true, true] if at == lane => 0,
            [true, true] => usize::MAX - 1,
            own => match volume(&|other| movers[other] == own) {
                size if own == movers[lane] && size * depth <= CACHED_VECTORS * self.target.lanes => 0,
                size => size,
            },
        };
        let mut order: Dims = (0..self.body.sizes.len()).collect();
        order.sort_by_key(|&at| {
            (self.loops[at].is_reduced, Reverse(side(at)), movers[at], at == lane, Reverse(reach(at) as u64))
        });
        order
    }
}

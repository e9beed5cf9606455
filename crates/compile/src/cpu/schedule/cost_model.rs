//! Chooses the loop that lanes run along, and the order of the others, by estimating cycles.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::disjoint::is_apart_along;
use super::product::{Varies, register_tile};
use crate::cpu::legalize::{Inst, Kernel};
use crate::cpu::processor::{
    ARITHMETIC_COST, Cpu, INTERLEAVED_THREADS, LOOP_COST, SCATTERED_STORE, VECTOR_COST, Vectors,
};
use crate::ir::{Dims, Strides, sort_by_key};
use crate::planner::Value;
use crate::program::{Access, Id};
use crate::thresholds::EXPECTED_STEPS;

/// The places of a kernel that lie in one node and move alike.
struct Use<'a> {
    place: &'a Access,
    count: f64,
    is_read: bool,
    is_indexed: bool,
    /// Along each loop, unless the node's layout is still open.
    strides: Option<Strides>,
    /// The number of elements in the node.
    size: f64,
    /// The share of a copy of it that this launch would pay for. A loop makes one copy for all its steps, but not of a
    /// batch, whose examples stay in the lanes for the sake of the other kernels.
    share_of_copy: f64,
}

/// What is known of a loop.
#[derive(Clone, Copy, Default)]
pub struct LoopInfo {
    pub is_reduced: bool,
    /// Whether different entries along it may store to one element, so that threads must not share it.
    pub overlaps: bool,
    /// Whether the examples of a shard lie along it.
    pub has_examples: bool,
    /// How well it serves to divide work among threads: see `planner::weights`.
    pub weight: u64,
}

pub struct CostModel<'a> {
    kernel: &'a Kernel,
    uses: Vec<Use<'a>>,
    pub loops: Vec<LoopInfo>,
    cpu: &'a Cpu,
    vectors: Vectors,
    may_pack: bool,
}

impl<'a> CostModel<'a> {
    pub fn new(kernel: &'a Kernel, is_wide: bool, values: &[Value], cpu: &'a Cpu, may_pack: bool) -> Self {
        let mut uses: IndexMap<_, Use, FxBuildHasher> = IndexMap::default();
        let mut loops = vec![LoopInfo::default(); kernel.sizes.len()];
        for (inst, place) in kernel.accesses() {
            let (value, is_read, is_indexed) = (&values[place.node], !inst.writes(), inst.is_indexed());
            let new = || {
                let strides = value.storage.as_ref().map(|storage| storage.view(place).layout.strides);
                Use {
                    place,
                    count: 0.0,
                    is_read,
                    is_indexed,
                    strides,
                    size: value.shape.iter().product::<usize>() as f64,
                    share_of_copy: if value.is_invariant && value.examples.is_none() {
                        1.0 / EXPECTED_STEPS as f64
                    } else {
                        1.0
                    },
                }
            };
            uses.entry((place.node, &place.axes)).or_insert_with(new).count += 1.0;
            for (info, axis) in loops.iter_mut().zip(&place.axes) {
                info.is_reduced |= matches!(inst, Inst::Reduce { .. }) && axis.size > 1 && !axis.moves();
                let is_whole = axis.moves() && axis.size == value.shape[axis.dim];
                info.weight = info.weight.max(if is_whole { value.weights[axis.dim] } else { 0 });
                info.has_examples |= axis.moves() && value.examples == Some(axis.dim);
            }
        }
        for (at, info) in loops.iter_mut().enumerate() {
            // A reduction has one result for all entries of a reduced loop, and chunks have one each.
            let may_meet =
                |&(inst, _): &(Inst, _)| inst.writes() && !(info.is_reduced && matches!(inst, Inst::Reduce { .. }));
            info.overlaps = !is_apart_along(kernel.accesses().filter(may_meet).map(|(_, place)| place), at);
        }
        Self { kernel, uses: uses.into_values().collect(), loops, cpu, vectors: cpu.vectors(is_wide), may_pack }
    }

    fn passes(&self) -> f64 {
        self.kernel.sizes.iter().map(|&size| size as f64).product()
    }

    fn is_strided(&self, each: &Use, lane: usize) -> bool {
        let chooses_by_lane = each.is_indexed && !each.place.axes[lane].moves();
        chooses_by_lane
            || !matches!(each.strides.as_ref().map_or(each.place.axes[lane].step, |strides| strides[lane]), 0 | 1)
    }

    fn is_packed(&self, each: &Use, lane: usize) -> bool {
        let is_reused = self.passes() * each.count >= self.cpu.tuning.min_reuse * each.size * each.share_of_copy;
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
            let visits: f64 = (0..self.loops.len()).filter(visited).map(|at| self.kernel.sizes[at] as f64).product();
            self.cpu.tuning.element_cost
                * if each.is_read { 1.0 } else { SCATTERED_STORE }
                * if self.is_packed(each, lane) { each.size * each.share_of_copy } else { visits * each.count }
        };
        self.uses.iter().filter(|each| self.is_strided(each, lane)).map(cost).sum()
    }

    /// The length of the loop, with the loops that can be merged into it.
    fn run_length(&self, lane: usize) -> usize {
        self.run(lane).iter().map(|&at| self.kernel.sizes[at]).product()
    }

    /// A loop and those that can be merged into it, from the inside out.
    fn run(&self, lane: usize) -> Dims {
        let (mut length, mut others): (_, Dims) = (self.kernel.sizes[lane], (0..self.loops.len()).collect());
        let mut run = Dims::from_slice(&[lane]);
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
            length *= self.kernel.sizes[others[next]];
            run.push(others.remove(next));
        }
        run
    }

    fn cost(&self, lane: usize) -> f64 {
        let (length, lanes) = (self.run_length(lane), self.vectors.lanes);
        let tail = (length % lanes) as f64
            * self.cpu.tuning.element_cost
            * self.uses.iter().filter(|each| !each.is_read).map(|each| each.count).sum::<f64>();
        let pass = self.kernel.insts.len() as f64 * ARITHMETIC_COST + self.kernel.places.len() as f64 * VECTOR_COST;
        let run =
            length.div_ceil(lanes) as f64 * pass + LOOP_COST + if self.loops[lane].is_reduced { 0.0 } else { tail };
        self.passes() / length as f64 * run + self.folding_cost(lane) + self.scattered_cost(lane)
    }

    fn folding_cost(&self, lane: usize) -> f64 {
        let unreduced = self.kernel.sizes.iter().zip(&self.loops).filter(|(_, info)| !info.is_reduced);
        let folds = self.kernel.insts.iter().filter(|inst| matches!(inst, Inst::Reduce { .. })).count();
        let results = unreduced.map(|(&size, _)| size as f64).product::<f64>() * folds as f64;
        if self.loops[lane].is_reduced { results * self.cpu.tuning.across_lanes_cost } else { 0.0 }
    }

    /// For each loop of a product, which of its two operands move along it.
    fn varies(&self) -> Vec<Varies> {
        let mut operands = self.kernel.accesses().filter(|(inst, _)| !inst.writes());
        let [a, b] = [(); 2].map(|()| operands.next().map(|(_, place)| place));
        let (a, b) = (a.expect("a product has an operand"), b.or(a).expect("a product has an operand"));
        a.axes.iter().zip(&b.axes).map(|(a, b)| Varies::of(a.moves(), b.moves())).collect()
    }

    fn product_cost(&self, lane: usize) -> f64 {
        let mut sizes = self.kernel.sizes.clone();
        sizes[lane] = self.run_length(lane);
        let is_reduced: Vec<bool> = self.loops.iter().map(|info| info.is_reduced).collect();
        let (cycles, _) = register_tile(&sizes, &self.varies(), &is_reduced, lane, self.vectors);
        cycles * self.passes() + self.folding_cost(lane) + self.scattered_cost(lane)
    }

    /// The loop that threads will most likely divide, if one stands out.
    fn divided(&self) -> Option<usize> {
        let outweighs = |&at: &usize| {
            (0..self.loops.len()).all(|other| other == at || self.loops[other].weight < self.loops[at].weight)
        };
        (0..self.loops.len())
            .find(outweighs)
            .filter(|&at| self.passes() >= self.cpu.tuning.min_divided && !self.loops[at].has_examples)
    }

    pub fn lane(&self, is_product: bool) -> usize {
        let divided = self.divided();
        let cost = |&lane: &usize| {
            let cost = if is_product { self.product_cost(lane) } else { self.cost(lane) };
            cost * if divided == Some(lane) { INTERLEAVED_THREADS } else { 1.0 }
        };
        let costs = (0..self.kernel.sizes.len()).rev().map(|lane| (lane, cost(&lane)));
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(lane, _)| lane)
    }

    /// The loops, outermost first.
    pub fn order(&self, lane: usize, is_product: bool) -> Dims {
        let varies = if is_product { self.varies() } else { vec![Varies::Both; self.loops.len()] };
        let mut order: Dims = (0..self.loops.len()).collect();
        // A loop that is too short for a vector was chosen for those that it merges with, so nothing may come between.
        let run =
            if is_product || self.kernel.sizes[lane] >= self.vectors.lanes { Dims::new() } else { self.run(lane) };
        let key = |&at: &usize| {
            (self.tier(at, lane, &varies), varies[at], at == lane, run.contains(&at), Reverse(self.reach(at)))
        };
        sort_by_key(&mut order, key);
        order
    }

    /// How far one step along a loop takes all the places together.
    fn reach(&self, at: usize) -> u64 {
        let known = self.uses.iter().filter_map(|each| Some((each.strides.as_ref()?, each)));
        known.map(|(strides, each)| strides[at].abs() as f64 * each.count).sum::<f64>() as u64
    }

    fn tier(&self, at: usize, lane: usize, varies: &[Varies]) -> Tier {
        let divided = self.divided();
        let volume = |test: &dyn Fn(usize) -> bool| -> usize {
            (0..varies.len()).filter(|&at| test(at) && divided != Some(at)).map(|at| self.kernel.sizes[at]).product()
        };
        match varies[at] {
            _ if self.loops[at].is_reduced => Tier::Reduced { is_inner: at == lane || divided != Some(at) },
            _ if at != lane && divided == Some(at) => Tier::Divided,
            Varies::Both if at == lane => Tier::Inner,
            Varies::Both => Tier::Batch,
            side => {
                let size = volume(&|other| varies[other] == side);
                let depth = volume(&|other| self.loops[other].is_reduced).min(self.cpu.tuning.max_sum_in_product);
                let stays_cached = size * depth <= self.cpu.tuning.cached_vectors * self.vectors.lanes;
                if side == varies[lane] && stays_cached { Tier::Inner } else { Tier::Operand(Reverse(size)) }
            }
        }
    }
}

/// Where a loop goes in the nest, from the outside in.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    /// Threads divide it.
    Divided,
    /// All operands move along it.
    Batch,
    /// One operand of a product does. The larger goes outside, so that the smaller stays in a cache.
    Operand(Reverse<usize>),
    /// The lanes' loop, and the others of their operand if that fits a cache anyway. Results are then written
    /// row by row.
    Inner,
    /// Among these too, the one that threads divide goes outside.
    Reduced { is_inner: bool },
}

//! Chooses the loop that lanes run along, and the order of the others, by estimating cycles.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::tile::register_tile;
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

pub(in crate::compile) struct Survey<'a> {
    body: &'a Body,
    uses: Vec<Use<'a>>,
    /// For each loop, whether reductions run along it.
    pub is_reduced: Vec<bool>,
    target: Target,
    may_pack: bool,
}

impl<'a> Survey<'a> {
    pub fn new(body: &'a Body, values: &[Value], target: Target, may_pack: bool) -> Self {
        let mut uses: IndexMap<_, Use, FxBuildHasher> = IndexMap::default();
        let mut is_reduced = vec![false; body.sizes.len()];
        for (inst, place) in body.insts.iter().filter_map(|inst| Some((inst, &body.places[inst.place()?]))) {
            let (value, is_read) = (&values[place.node], matches!(inst, Inst::Load { .. }));
            let new = || {
                let strides = value.storage.as_ref().map(|storage| storage.view(place).layout.strides);
                Use {
                    place,
                    count: 0.0,
                    is_read,
                    strides,
                    size: value.shape.iter().product::<usize>() as f64,
                }
            };
            uses.entry((place.node, &place.axes)).or_insert_with(new).count += 1.0;
            if matches!(inst, Inst::Reduce { .. }) {
                is_reduced = place.axes.iter().map(|axis| axis.size > 1 && !axis.moves()).collect();
            }
        }
        Self { body, uses: uses.into_values().collect(), is_reduced, target, may_pack }
    }

    fn passes(&self) -> f64 {
        self.body.sizes.iter().map(|&size| size as f64).product()
    }

    fn is_strided(&self, each: &Use, lane: usize) -> bool {
        each.strides.as_ref().is_some_and(|strides| !matches!(strides[lane], 0 | 1))
    }

    fn is_packed(&self, each: &Use, lane: usize) -> bool {
        let is_reused = self.passes() * each.count >= LEAST_REUSE * each.size;
        self.may_pack
            && each.is_read
            && is_reused
            && self.is_strided(each, lane)
            && each.place.axes[lane].step == 1
    }

    /// The operands that are worth copying first, each with the dimension that goes innermost.
    pub fn packs(&self, lane: usize) -> Vec<(Id, usize)> {
        let packed = self.uses.iter().filter(|each| self.is_packed(each, lane));
        packed.map(|each| (each.place.node, each.place.axes[lane].dim)).collect()
    }

    /// Cycles for the elements that lanes along this loop would have to move one by one.
    fn scattered_cost(&self, lane: usize) -> f64 {
        let cost = |each: &Use| {
            let visited = |at: &usize| each.is_read || !self.is_reduced[*at];
            let visits: f64 =
                (0..self.is_reduced.len()).filter(visited).map(|at| self.body.sizes[at] as f64).product();
            ELEMENT * if self.is_packed(each, lane) { each.size } else { visits * each.count }
        };
        self.uses.iter().filter(|each| self.is_strided(each, lane)).map(cost).sum()
    }

    /// The length of the loop, with the loops that can be merged into it.
    fn run_length(&self, lane: usize) -> usize {
        let (mut length, mut others): (_, Dims) =
            (self.body.sizes[lane], (0..self.is_reduced.len()).collect());
        others.retain(|at| *at != lane && self.is_reduced[*at] == self.is_reduced[lane]);
        let continues = |at: usize, length: usize| {
            let mut known = self.uses.iter().filter_map(|each| each.strides.as_ref());
            known.all(|strides| strides[at] == strides[lane] * length as isize)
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
        let run =
            length.div_ceil(lanes) as f64 * pass + LOOP + if self.is_reduced[lane] { 0.0 } else { tail };
        self.passes() / length as f64 * run + self.folding_cost(lane) + self.scattered_cost(lane)
    }

    fn folding_cost(&self, lane: usize) -> f64 {
        let kept = self.body.sizes.iter().zip(&self.is_reduced).filter(|(_, is_reduced)| !**is_reduced);
        let folds = self.body.insts.iter().filter(|inst| matches!(inst, Inst::Reduce { .. })).count();
        let results = kept.map(|(&size, _)| size as f64).product::<f64>() * folds as f64;
        if self.is_reduced[lane] { results * ACROSS_LANES } else { 0.0 }
    }

    /// For each loop of a product, which of its two operands move along it.
    fn movers(&self) -> Vec<[bool; 2]> {
        let mut operands = self
            .body
            .insts
            .iter()
            .filter_map(|inst| matches!(inst, Inst::Load { .. }).then(|| inst.place()).flatten());
        let [a, b] =
            [(); 2].map(|()| &self.body.places[operands.next().expect("a product has two operands")]);
        a.axes.iter().zip(&b.axes).map(|(a, b)| [a.moves(), b.moves()]).collect()
    }

    fn product_cost(&self, lane: usize) -> f64 {
        let mut sizes = self.body.sizes.clone();
        sizes[lane] = self.run_length(lane);
        let (cycles, _) = register_tile(&sizes, &self.movers(), &self.is_reduced, lane, self.target);
        cycles * self.passes() + self.folding_cost(lane) + self.scattered_cost(lane)
    }

    pub fn lane(&self, is_product: bool) -> usize {
        let cost = |&lane: &usize| if is_product { self.product_cost(lane) } else { self.cost(lane) };
        let costs = (0..self.body.sizes.len()).rev().map(|lane| (lane, cost(&lane)));
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(lane, _)| lane)
    }

    /// The loops, outermost first: those with the longest strides, then the lane's, and the reduced ones last.
    /// A product runs over its batch, then its larger operand, so that the smaller stays in a cache.
    pub fn order(&self, lane: usize, is_product: bool) -> Dims {
        let reach = |at: usize| -> f64 {
            let known = self.uses.iter().filter_map(|each| Some((each.strides.as_ref()?, each)));
            known.map(|(strides, each)| strides[at].abs() as f64 * each.count).sum()
        };
        let movers = if is_product { self.movers() } else { vec![[true; 2]; self.body.sizes.len()] };
        let side = |at: usize| match movers[at] {
            _ if self.is_reduced[at] => 0,
            [true, true] if at == lane => 0,
            [true, true] => usize::MAX,
            own => movers
                .iter()
                .zip(&self.body.sizes)
                .filter(|(other, _)| **other == own)
                .map(|(_, size)| size)
                .product(),
        };
        let mut order: Dims = (0..self.body.sizes.len()).collect();
        order.sort_by_key(|&at| {
            (self.is_reduced[at], Reverse(side(at)), movers[at], at == lane, Reverse(reach(at) as u64))
        });
        order
    }
}

//! Reductions and sums of products, and the order in which their factors are multiplied.
//!
//! The factors of one sum share their axes: first those that the result keeps, then those that are summed.

use crate::compile::access::{Access, Axis};
use crate::compile::builder::{Builder, spanning};
use crate::compile::program::{Args, Function, Kind};
use crate::ir::{Binary, Contraction, Dims, Labels, Primitive, Reduction, Unary};

use super::simplify::Liberty;
use super::unroll::LONGEST_UNROLLED;

/// Sums with fewer terms than this in all are left in the order in which they were written.
const LEAST_REORDERED: f64 = 4096.0;
const MOST_FACTORS: usize = 8;
/// Kernels add up one long axis in chunks. The other summed axes may have this many entries together.
const MOST_UNCHUNKED: usize = 64;
const MOST_UNCHUNKED_IN_PRODUCT: usize = 512;
/// A product whose smaller side has more rows than this is left to the library, which blocks for each cache.
const WIDEST_PRODUCT: usize = 256;

/// A set of axes, as bits.
type Set = u64;

fn moving(factor: &Access) -> Set {
    factor.axes.iter().rev().fold(0, |set, axis| set << 1 | Set::from(axis.moves()))
}

fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..(Set::BITS - set.leading_zeros()) as usize).filter(move |axis| set >> axis & 1 == 1)
}

fn volume(shape: &[usize], set: Set) -> f64 {
    members(set).map(|axis| shape[axis] as f64).product()
}

/// Replaces one factor, or the product of two, by its sum along some axes.
struct Step {
    factors: Set,
    summed: Set,
}

/// A greedy order, and its number of multiplications. Each step's result goes to the end of the list.
fn order(mut factors: Vec<Set>, shape: &[usize], kept: usize) -> (Vec<Step>, f64) {
    let (mut steps, mut cost) = (vec![], 0.0);
    loop {
        let axes_of = |chosen: Set| members(chosen).fold(0, |set, at| set | factors[at]);
        let everyone: Set = (1 << factors.len()) - 1;
        let private = |chosen: Set| (axes_of(chosen) & !axes_of(everyone & !chosen)) >> kept << kept;
        let pairs = (0..factors.len()).flat_map(|i| (0..i).map(move |j| 1 << i | 1 << j));
        let lone = (0..factors.len()).map(|at| 1 << at).filter(|&chosen| private(chosen) != 0);
        let size = |chosen: &Set| volume(shape, axes_of(*chosen));
        let Some(chosen) = lone.chain(pairs).min_by(|a, b| size(a).total_cmp(&size(b))) else {
            return (steps, cost);
        };
        let (axes, summed) = (axes_of(chosen), private(chosen));
        cost += size(&chosen);
        take(&mut factors, chosen);
        factors.push(axes & !summed);
        steps.push(Step { factors: chosen, summed });
    }
}

fn take<T>(factors: &mut Vec<T>, chosen: Set) -> Vec<T> {
    let mut positions = 0..;
    factors.extract_if(.., |_| positions.next().is_some_and(|at| chosen >> at & 1 == 1)).collect()
}

impl Builder {
    pub fn contract(&mut self, labels: &Contraction, a: &Access, b: &Access) -> Access {
        let summed = labels.lhs.iter().filter(|label| !labels.out.contains(label));
        let all: Labels = labels.out.iter().chain(summed).copied().collect();
        let find = |x: &Access, own: &Labels, label| own.iter().position(|&l| l == label).map(|at| x.axes[at]);
        let size = |label| find(a, &labels.lhs, label).or(find(b, &labels.rhs, label)).map_or(1, |axis| axis.size);
        let spread = |x: &Access, own| {
            x.with_axes(all.iter().map(|&label| find(x, own, label).unwrap_or(Axis::broadcast(size(label)))))
        };
        self.sum_of_products(&[&spread(a, &labels.lhs), &spread(b, &labels.rhs)], labels.out.len())
    }

    /// The result lacks the reduced dimensions.
    pub fn reduce(&mut self, reduction: Reduction, x: &Access, dims: &[usize]) -> Access {
        let kept = (0..x.axes.len()).filter(|dim| !dims.contains(dim));
        let (x, kept) = (x.pick(&kept.chain(dims.iter().copied()).collect::<Dims>()), x.axes.len() - dims.len());
        match reduction {
            Reduction::Sum => self.sum_of_products(&[&x], kept),
            _ => self.reduced(reduction, &[&x], kept),
        }
    }

    fn sum_of_products(&mut self, factors: &[&Access], kept: usize) -> Access {
        spanning(factors, kept, |factors, shape| {
            let (mut factors, kept) = (factors.into_vec(), shape.len());
            if let Some(zero) = factors.iter().find(|factor| self.is_zero(factor) && self.liberty >= Liberty::Zeros) {
                return zero.with_axes([]).expand(shape);
            }
            self.cancel_identities(&mut factors, kept);
            let reordered = [false, true].into_iter().find_map(|nested| self.reordered(&factors, kept, nested));
            reordered.unwrap_or_else(|| self.reduced(Reduction::Sum, &factors.iter().collect::<Vec<_>>(), kept))
        })
    }

    /// The sum over `k` of `identity[i, k] * x[k]` is `x[i]`.
    fn cancel_identities(&self, factors: &mut Vec<Access>, kept: usize) {
        while factors.len() > 1 {
            let cancels = |(at, factor): (usize, &Access)| {
                self.identity_matrices.contains(&factor.node).then_some(())?;
                let size = self.program.nodes[factor.node].shape[0];
                let summed = |dim| Some((at, dim, factor.aligned_axis(dim, size).filter(|&axis| axis >= kept)?));
                let stays_apart = |&(_, dim, axis): &(usize, usize, usize)| {
                    let walks_once = |other: &Access| factor.along(1 - dim).all(|(with, _)| !other.axes[with].moves());
                    factors
                        .iter()
                        .enumerate()
                        .all(|(i, other)| i == at || !other.axes[axis].moves() || walks_once(other))
                };
                (0..2).filter_map(summed).find(stays_apart)
            };
            let Some((at, dim, axis)) = factors.iter().enumerate().find_map(cancels) else { return };
            let identity = factors.remove(at);
            for factor in factors.iter_mut() {
                let replaced = factor.axes[axis];
                factor.advance(replaced, identity.start[1 - dim]);
                for (with, walk) in identity.along(1 - dim).filter(|_| replaced.moves()) {
                    factor.axes[with] = replaced.strided(walk.size, walk.step);
                }
                factor.axes.remove(axis);
            }
        }
    }

    /// The sum in a much cheaper order, if there is one. It can differ in where infinities and NaNs
    /// appear, so it assumes that there are none. With `nested`, factors that are matrix products are opened too.
    fn reordered(&mut self, factors: &[Access], kept: usize, nested: bool) -> Option<Access> {
        let terms = factors[0].axes.iter().map(|axis| axis.size as f64).product::<f64>();
        if !self.may_assume() || factors[0].axes.len() == kept || terms < LEAST_REORDERED {
            return None;
        }
        let (mut budget, mut opened) = (terms / 2.0, vec![]);
        for factor in factors {
            let parts = self.factorized(factor);
            budget += if parts.len() > 1 { volume(&factor.shape(), moving(factor)) } else { 0.0 };
            opened.extend(parts);
        }
        let mut factors = opened;
        // A matrix product may be needed anyway, so only a little of its cost counts as saved.
        budget += if nested { self.open_products(&mut factors)? / 8.0 } else { 0.0 };
        self.cancel_identities(&mut factors, kept);
        let shape = factors[0].shape();
        let (steps, cost) = order(factors.iter().map(moving).collect(), &shape, kept);
        if cost > budget {
            return None;
        }
        let used = factors.iter().map(moving).fold((1 << kept) - 1, |a, b| a | b);
        let repeats = volume(&shape, ((1 << shape.len()) - 1) & !used);
        for Step { factors: chosen, summed } in steps {
            let operands = take(&mut factors, chosen);
            factors.push(self.summed_along(&operands, summed));
        }
        let sum = factors[0].pick(&(0..kept).collect::<Dims>());
        let repeats = self.number(repeats, &sum);
        let sum = self.binary(Binary::Mul, &sum, &repeats);
        Some(self.assume_between(f64::NEG_INFINITY, &sum, f64::INFINITY))
    }

    /// The sum keeps its operands' axes, and is broadcast along those that were summed.
    fn summed_along(&mut self, operands: &[Access], summed: Set) -> Access {
        let all = &operands[0].axes;
        let kept = (0..all.len()).filter(|axis| summed >> axis & 1 == 0);
        let axes: Dims = kept.clone().chain(members(summed)).collect();
        let operands: Vec<_> = operands.iter().map(|operand| operand.pick(&axes)).collect();
        let mut sum = self.reduced(Reduction::Sum, &operands.iter().collect::<Vec<_>>(), kept.count());
        members(summed).for_each(|axis| sum.axes.insert(axis, Axis::broadcast(all[axis].size)));
        sum
    }

    /// The factors of an outer product, each smaller than it or an identity matrix. Anything else is its own.
    fn factorized(&mut self, product: &Access) -> Vec<Access> {
        let (mut pending, mut factors) = (vec![product.clone()], vec![]);
        let mut patience = 2 * MOST_FACTORS;
        while let Some(factor) = pending.pop() {
            if moving(&factor) != moving(product) || self.identity_matrices.contains(&factor.node) {
                factors.push(factor);
            } else if let Some(parts) = self.multiplicands(&factor).filter(|_| patience > 0) {
                pending.extend(parts);
                patience -= 1;
            } else {
                return vec![product.clone()];
            }
        }
        if factors.len() > MOST_FACTORS { vec![product.clone()] } else { factors }
    }

    fn multiplicands(&mut self, product: &Access) -> Option<[Access; 2]> {
        let node = &self.program.nodes[product.node];
        let Kind::Map(function) = node.kind else { return None };
        let args: Args = node.args.iter().map(|arg| product.through(arg)).collect();
        match (function, &args[..]) {
            (Function::Binary(Binary::Mul), [a, b]) => Some([a.clone(), b.clone()]),
            (Function::Unary(Unary::Neg), [x]) => Some([x.clone(), self.number(-1.0, x)]),
            (Function::Binary(Binary::Div), [a, b]) if moving(b) != moving(product) => {
                let one = self.number(1.0, b);
                Some([a.clone(), self.binary(Binary::Div, &one, b)])
            }
            _ => None,
        }
    }

    /// Replaces factors that are matrix products by their operands, and gives the work that these had.
    fn open_products(&self, factors: &mut Vec<Access>) -> Option<f64> {
        let mut work = None;
        while factors.len() < MOST_FACTORS && factors[0].axes.len() < Set::BITS as usize / 2 {
            let found = factors.iter().enumerate().find_map(|(at, x)| Some((at, self.products.get(&x.node)?)));
            let Some((at, operands)) = found else { break };
            let product = factors.remove(at);
            let rank = product.start.len();
            let summed = &operands[0].axes[rank..];
            factors.iter_mut().for_each(|x| x.axes.extend(summed.iter().map(|axis| Axis::broadcast(axis.size))));
            factors.extend(operands.iter().map(|operand| product.through_product(operand)));
            *work.get_or_insert(0.0) += operands[0].axes.iter().map(|axis| axis.size as f64).product::<f64>();
        }
        work
    }

    /// The reduction of one factor, or the sum of the product of two, as it stands.
    fn reduced(&mut self, reduction: Reduction, factors: &[&Access], kept: usize) -> Access {
        spanning(factors, kept, |factors, shape| {
            let summed = &factors[0].shape()[shape.len()..];
            let others = summed.iter().product::<usize>() / summed.iter().max().unwrap_or(&1);
            let sides = Sides::of(&factors, shape.len()).filter(Sides::is_matrix_product);
            let most_others = if sides.is_some() { MOST_UNCHUNKED_IN_PRODUCT } else { MOST_UNCHUNKED };
            match (&factors[..], sides) {
                ([x], _) if summed.is_empty() => x.clone(),
                ([a, b], _) if summed.is_empty() => self.binary(Binary::Mul, a, b),
                _ if others > most_others => {
                    let rows = self.reduced(reduction, &factors.iter().collect::<Vec<_>>(), shape.len() + 1);
                    self.reduced(reduction, &[&rows], shape.len())
                }
                (_, Some(sides)) => self.product(factors, shape, &sides),
                _ => self.node(Kind::Reduce(reduction), self.program.dtype(&factors[0]), shape, factors),
            }
        })
    }

    fn product(&mut self, factors: Args, shape: &[usize], sides: &Sides) -> Access {
        let dtype = self.program.dtype(&factors[0]);
        let is_wide = sides.rows.min(sides.columns) > WIDEST_PRODUCT && sides.depth > WIDEST_PRODUCT;
        let depends = |axis: usize| factors.iter().all(|factor| factor.axes[axis].moves());
        let product = if (is_wide || !self.emits_products) && (shape.len()..factors[0].axes.len()).all(depends) {
            let labels = |factor| members(moving(factor)).map(|axis| axis as u8).collect();
            let labels = Contraction {
                lhs: labels(&factors[0]),
                rhs: labels(&factors[1]),
                out: (0..shape.len() as u8).collect(),
            };
            let operands: Args = factors.iter().map(|x| x.pick(&members(moving(x)).collect::<Dims>())).collect();
            self.eager_one(&Primitive::Contract(labels), &operands, dtype, shape)
        } else {
            self.node(Kind::Product, dtype, shape, factors.clone())
        };
        self.products.insert(product.node, factors);
        product
    }
}

/// The sizes of a sum of products, seen as a batch of matrix products.
struct Sides {
    rows: usize,
    columns: usize,
    depth: usize,
}

impl Sides {
    fn of(factors: &[Access], kept: usize) -> Option<Self> {
        let [a, b] = factors else { return None };
        let own = |x: &Access, other: &Access| {
            (0..kept).filter(|&at| !other.axes[at].moves()).map(|at| x.axes[at].size).product()
        };
        let depth = a.axes[kept..].iter().fold(1, |depth: usize, axis| depth.saturating_mul(axis.size));
        Some(Self { rows: own(a, b), columns: own(b, a), depth })
    }

    /// Whether reusing operands from registers gains more than fusing would.
    fn is_matrix_product(&self) -> bool {
        let (short, long) = (self.rows.min(self.columns), self.rows.max(self.columns));
        match self.depth {
            ..8 => false,
            8..=LONGEST_UNROLLED => short > LONGEST_UNROLLED,
            _ => short >= 4 && long >= 8,
        }
    }
}

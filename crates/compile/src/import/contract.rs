//! Reductions and sums of products, and the order in which their factors are multiplied.
//!
//! The factors of one sum share their axes: first the `rank` axes of the result, then those that are summed.

use super::builder::{Builder, Speculation, spanning};
use super::order::{Pairing, Set, first, greedy_order, members, take, volume};
use crate::coverage::Event;
use crate::ir::{Binary, Comparison, Contraction, DType, Dims, Labels, Primitive, Reduction, Scalar, Unary};
use crate::program::{Access, Args, Axis, Elementwise, Fold, Kind};
use crate::target::Sides;
use crate::thresholds::Thresholds;

/// The axes along which a factor moves.
fn moving(factor: &Access) -> Set {
    factor.axes.iter().rev().fold(0, |set, axis| set << 1 | Set::from(axis.moves()))
}

/// A factor `identity[i, k]` of a sum over `k`.
struct SummedIdentity {
    /// Among the factors.
    position: usize,
    /// `k`, as an axis of the sum.
    summed_axis: usize,
    /// `i`, as a dimension of the matrix.
    free_dim: usize,
}

impl Builder {
    pub fn contract(&mut self, labels: &Contraction, a: &Access, b: &Access) -> Access {
        self.sum_of_products(&Self::factors(labels, a, b).each_ref(), labels.out.len(), Elementwise::TIMES)
    }

    /// The operands of a contraction, each with all of its axes.
    pub fn factors(labels: &Contraction, a: &Access, b: &Access) -> [Access; 2] {
        let summed = labels.lhs.iter().filter(|label| !labels.out.contains(label));
        let all: Labels = labels.out.iter().chain(summed).copied().collect();
        let find = |x: &Access, named: &Labels, label| named.iter().position(|&l| l == label).map(|at| x.axes[at]);
        let size = |label| find(a, &labels.lhs, label).or(find(b, &labels.rhs, label)).map_or(1, |axis| axis.size);
        let spread = |x: &Access, named| {
            x.with_axes(all.iter().map(|&label| find(x, named, label).unwrap_or(Axis::broadcast(size(label)))))
        };
        [spread(a, &labels.lhs), spread(b, &labels.rhs)]
    }

    pub fn is_matrix_product(&self, factors: &[Access], rank: usize) -> bool {
        Sides::of(factors, rank).is_some_and(|sides| sides.is_matrix_product(&self.thresholds))
    }

    /// The result lacks the reduced dimensions.
    pub fn reduce(&mut self, reduction: Reduction, x: &Access, dims: &[usize]) -> Access {
        let remaining = (0..x.axes.len()).filter(|dim| !dims.contains(dim));
        let (x, rank) = (x.pick(&remaining.chain(dims.iter().copied()).collect::<Dims>()), x.axes.len() - dims.len());
        if let (Reduction::Max | Reduction::Min, Some(value)) = (reduction, self.program.scalar(&x)) {
            return self.full(value, &x.shape()[..rank]);
        }
        let fold = match (reduction, self.program.dtype(&x)) {
            (Reduction::Sum, DType::I64) => Fold::IntegerSum,
            (Reduction::Sum, _) => return self.sum_of_products(&[&x], rank, Elementwise::TIMES),
            (Reduction::Prod, _) => Fold::Product,
            (Reduction::Max | Reduction::ArgMax, DType::Bool) => Fold::Any,
            (Reduction::Min | Reduction::ArgMin, DType::Bool) => Fold::All,
            (Reduction::Max | Reduction::ArgMax, DType::I64) => Fold::IntegerMax,
            (Reduction::Min | Reduction::ArgMin, DType::I64) => Fold::IntegerMin,
            (Reduction::Max, _) if let Some(peak) = self.peak_of_outer_product(&x, rank) => return peak,
            (Reduction::Max | Reduction::ArgMax, _) => Fold::Max,
            (Reduction::Min | Reduction::ArgMin, _) => Fold::Min,
        };
        self.folded_along(fold, &[&x], rank)
    }

    /// max |a[i] b[j]| = max |a[i]| max |b[j]|, if no reduced axis is in two factors. It assumes that the result is
    /// finite, since the right side misses the NaN of 0 · ∞.
    fn peak_of_outer_product(&mut self, x: &Access, rank: usize) -> Option<Access> {
        let node = &self.program.nodes[x.node];
        let is_magnitude = node.kind == Kind::Map(Elementwise::Unary(Unary::Abs));
        if !is_magnitude
            || self.speculation < Speculation::Numbers
            || (x.count() as f64) < self.thresholds.min_reordered
        {
            return None;
        }
        let factors = self.exact_factors(&x.through(&node.args[0]))?;
        let shared_axes = moving(&factors[0]) & moving(&factors[1]);
        if shared_axes & !first(rank) != 0 {
            return None;
        }
        Event::PeakOfProduct.count();
        let [a, b] = factors.map(|factor| {
            // Along the reduced axes of the other factor, this one only repeats.
            let axes: Dims = members(first(rank) | moving(&factor)).collect();
            let magnitudes = self.unary(Unary::Abs, &factor.pick(&axes));
            self.folded_along(Fold::Max, &[&magnitudes], rank)
        });
        let peak = self.binary(Binary::Mul, &a, &b);
        Some(self.assume_in_range(&peak, None))
    }

    /// The two factors whose rounded product this is. A maximum has to equal one of its entries to the last bit.
    fn exact_factors(&self, product: &Access) -> Option<[Access; 2]> {
        let node = &self.program.nodes[product.node];
        let Kind::Map(function) = node.kind else { return None };
        match (function, &node.args[..]) {
            (Elementwise::CheckedValue, [x]) => self.exact_factors(&product.through(x)),
            (Elementwise::TIMES | Elementwise::Unmasked(Binary::StrongMul | Binary::StrongMulBoth), [a, b]) => {
                Some([product.through(a), product.through(b)])
            }
            _ => None,
        }
    }

    /// A product of floats. Another order than eager code's could leave the range on the way, so it assumes that the
    /// result is a normal number, or is 0 because a factor is.
    pub fn product_along(&mut self, x: &Access, dims: &[usize]) -> Option<Access> {
        let has_one_order = dims.iter().map(|&dim| x.axes[dim].size).product::<usize>() <= 2;
        if !has_one_order && self.speculation < Speculation::Numbers {
            return None;
        }
        let product = self.reduce(Reduction::Prod, x, dims);
        if has_one_order {
            return Some(product);
        }
        let least = self.program.dtype(x).min_positive();
        let (magnitude, magnitudes) = (self.unary(Unary::Abs, &product), self.unary(Unary::Abs, x));
        let (is_normal, smallest) =
            (self.is_between(least, &magnitude, f64::INFINITY), self.reduce(Reduction::Min, &magnitudes, dims));
        let is_rightly_zero = self.compare(Comparison::Eq, &magnitude, &smallest);
        let holds = self.binary(Binary::Or, &is_normal, &is_rightly_zero);
        Some(self.assume(&product, &holds))
    }

    /// `times` multiplies the factors, if there are two.
    pub fn sum_of_products(&mut self, factors: &[&Access], rank: usize, times: Elementwise) -> Access {
        if matches!(times, Elementwise::Unmasked(_)) && self.is_neutral(factors[0]) {
            return factors[0].pick(&(0..rank).collect::<Dims>());
        }
        spanning(factors, rank, |factors, shape| {
            let (mut factors, rank) = (factors.into_vec(), shape.len());
            self.cancel_identities(&mut factors, rank);
            let reordered = [false, true].into_iter().find_map(|nested| self.reordered(&factors, rank, nested));
            reordered.unwrap_or_else(|| self.reduced(Fold::Sum, times, &factors.iter().collect::<Vec<_>>(), rank))
        })
    }

    /// Takes the identity matrices out of a sum, and with each the axis along which it is summed.
    ///
    /// The sum over `k` of `identity[i, k] * x[k]` is `x[i]`: where `x` walked along `k`, it now walks along `i`.
    fn cancel_identities(&self, factors: &mut Vec<Access>, rank: usize) {
        while factors.len() > 1
            && self.speculation == Speculation::Numbers
            && let Some(SummedIdentity { position, summed_axis, free_dim }) = self.summed_identity(factors, rank)
        {
            Event::IdentityCancelled.count();
            let identity = factors.remove(position);
            for factor in factors.iter_mut() {
                let along_sum = factor.axes[summed_axis];
                // The identity may be a slice of a larger one, whose `i` does not start at 0.
                factor.advance(along_sum, identity.start[free_dim]);
                for (free_axis, walk) in identity.along(free_dim).filter(|_| along_sum.moves()) {
                    factor.axes[free_axis] = along_sum.strided(walk.size, walk.step);
                }
                factor.axes.remove(summed_axis);
            }
        }
    }

    /// The first identity matrix of which a whole dimension is summed, and that can be cancelled.
    ///
    /// That in `identity[i, k] * x[i, k]` cannot, since it would leave `x[i, i]`, and an axis of a view walks along
    /// only one dimension.
    fn summed_identity(&self, factors: &[Access], rank: usize) -> Option<SummedIdentity> {
        for (position, identity) in factors.iter().enumerate().filter(|(_, factor)| self.bases.contains(&factor.node)) {
            let order = self.program.nodes[identity.node].shape[0];
            for (summed_dim, free_dim) in [(0, 1), (1, 0)] {
                let Some(summed_axis) = identity.aligned_axis(summed_dim, order).filter(|&axis| axis >= rank) else {
                    continue;
                };
                let walks_both = |other: &Access| {
                    other.axes[summed_axis].moves()
                        && identity.along(free_dim).any(|(axis, _)| other.axes[axis].moves())
                };
                if !factors.iter().enumerate().any(|(at, other)| at != position && walks_both(other)) {
                    return Some(SummedIdentity { position, summed_axis, free_dim });
                }
            }
        }
        None
    }

    /// The sum in a much cheaper order, if there is one. With `nested`, factors that are matrix products are opened too.
    ///
    /// Take the squared norm of an outer product, the sum over `i` and `j` of `g[i, j] * g[i, j]`, where `g[i, j]` is
    /// `a[i] * b[j]`. As written it has m n terms. Opened, its factors are `a`, `b`, `a` and `b`. The cheapest order sums
    /// `a * a`, sums `b * b`, and multiplies the two: m + n + 1 multiplications.
    fn reordered(&mut self, factors: &[Access], rank: usize, nested: bool) -> Option<Access> {
        let terms = factors[0].axes.iter().map(|axis| axis.size as f64).product::<f64>();
        let is_sum = factors[0].axes.len() > rank;
        if self.speculation < Speculation::Numbers || !is_sum || terms < self.thresholds.min_reordered {
            return None;
        }
        // The new order may cost half of the old, and besides what opening a factor saves.
        let (mut factors, saved) = self.open_outer_products(factors);
        let mut budget = terms / 2.0 + saved;
        if nested {
            // A matrix product may be needed anyway, so only a little of its cost counts as saved.
            budget += self.open_products(&mut factors)? / 8.0;
        }
        self.cancel_identities(&mut factors, rank);
        let (pairings, cost) = greedy_order(factors.iter().map(moving).collect(), &factors[0].shape(), rank);
        // A plain product of known numbers could be a -0, and pass for an absent entry.
        if cost > budget || factors.iter().all(|factor| self.may_be_known(factor)) {
            return None;
        }
        if nested { Event::ProductsReordered } else { Event::SumReordered }.count();
        Some(self.summed_in_order(factors, pairings, rank))
    }

    /// The factors, with each outer product replaced by its own, and the number of entries that those products had.
    fn open_outer_products(&mut self, factors: &[Access]) -> (Vec<Access>, f64) {
        let (mut opened, mut entries) = (vec![], 0.0);
        for factor in factors {
            let parts = self.factorized(factor);
            if parts.len() > 1 {
                entries += volume(&factor.shape(), moving(factor));
            }
            opened.extend(parts);
        }
        (opened, entries)
    }

    fn summed_in_order(&mut self, mut factors: Vec<Access>, pairings: Vec<Pairing>, rank: usize) -> Access {
        // A summed axis along which no factor moves only repeats each term.
        let shape = factors[0].shape();
        let walked = factors.iter().map(moving).fold(first(rank), |a, b| a | b);
        let repeats = volume(&shape, first(shape.len()) & !walked);

        let gain = (pairings.len() > 1).then(|| self.greatest_gain(&factors));
        for Pairing { factors: chosen, summed } in pairings {
            let operands = take(&mut factors, chosen);
            factors.push(self.summed_along(&operands, summed));
        }
        let sum = factors[0].pick(&(0..rank).collect::<Dims>());
        let repeats = self.number(repeats, &sum);
        let sum = self.binary(Binary::Mul, &sum, &repeats);
        self.assume_in_range(&sum, gain)
    }

    /// How much the factors together could magnify an error in a partial product.
    fn greatest_gain(&mut self, factors: &[Access]) -> Access {
        let one = self.number(1.0, &factors[0].with_axes([]));
        factors.iter().fold(one.clone(), |gain, factor| {
            // In the node's own order, all views of the whole of it share their maximum.
            let (shape, distinct) = (&self.program.nodes[factor.node].shape, factor.without_repeats());
            let elements = if distinct.is_permutation_of(shape) { Access::whole(factor.node, shape) } else { distinct };
            let magnitudes = self.unary(Unary::Abs, &elements);
            let largest = self.folded_along(Fold::Max, &[&magnitudes], 0);
            let largest = self.binary(Binary::Maximum, &largest, &one);
            self.binary(Binary::Mul, &gain, &largest)
        })
    }

    /// A reordered sum, on the assumption that no partial product left the range of its dtype in a way that shows.
    ///
    /// Overflow shows as ∞ or NaN. Underflow loses the least normal number times ε, and `gain` times that is
    /// harmless if it is below the rounding of the sum, or of any normal number.
    fn assume_in_range(&mut self, sum: &Access, gain: Option<Access>) -> Access {
        let (magnitude, infinity) = (self.unary(Unary::Abs, sum), self.number(f64::INFINITY, sum));
        let mut holds = self.compare(Comparison::Lt, &magnitude, &infinity);
        if let Some(gain) = gain {
            let (least, epsilon) = (self.program.dtype(sum).min_positive(), self.program.dtype(sum).epsilon());
            let [least, mild, zero] = [least, 1.0 / epsilon, 0.0].map(|number| self.number(number, &gain));
            let (is_mild, floor) =
                (self.compare(Comparison::Le, &gain, &mild), self.binary(Binary::Mul, &gain, &least));
            let floor = self.select(&is_mild, &zero, &floor).expand(&sum.shape());
            let is_accurate = self.compare(Comparison::Le, &floor, &magnitude);
            holds = self.binary(Binary::And, &holds, &is_accurate);
        }
        self.assume(sum, &holds)
    }

    /// The sum keeps its operands' axes, and is broadcast along those that were summed.
    fn summed_along(&mut self, operands: &[Access], summed: Set) -> Access {
        let all = &operands[0].axes;
        let remaining = (0..all.len()).filter(|axis| summed >> axis & 1 == 0);
        let axes: Dims = remaining.clone().chain(members(summed)).collect();
        let operands: Vec<_> = operands.iter().map(|operand| operand.pick(&axes)).collect();
        let mut sum = self.folded_along(Fold::Sum, &operands.iter().collect::<Vec<_>>(), remaining.count());
        for axis in members(summed) {
            sum.axes.insert(axis, Axis::broadcast(all[axis].size));
        }
        sum
    }

    /// The factors of an outer product, each smaller than it or an identity matrix. Anything else is its own.
    fn factorized(&mut self, product: &Access) -> Vec<Access> {
        let (mut pending, mut factors) = (vec![product.clone()], vec![]);
        let mut patience = 2 * self.thresholds.max_factors;
        while let Some(factor) = pending.pop() {
            if moving(&factor) != moving(product) || self.bases.contains(&factor.node) {
                factors.push(factor);
            } else if let Some(parts) = self.multiplicands(&factor).filter(|_| patience > 0) {
                pending.extend(parts);
                patience -= 1;
            } else {
                return vec![product.clone()];
            }
        }
        let one = Some(Scalar::one(self.program.dtype(product)));
        factors.retain(|factor| self.program.scalar(factor) != one || factor == product);
        if factors.len() > self.thresholds.max_factors { vec![product.clone()] } else { factors }
    }

    fn multiplicands(&mut self, product: &Access) -> Option<[Access; 2]> {
        let node = &self.program.nodes[product.node];
        let Kind::Map(function) = node.kind else { return None };
        let args: Args = node.args.iter().map(|arg| product.through(arg)).collect();
        match (function, &args[..]) {
            (Elementwise::CheckedValue, [x]) => Some([x.clone(), self.number(1.0, x)]),
            (Elementwise::TIMES | Elementwise::Unmasked(Binary::StrongMul | Binary::StrongMulBoth), [a, b]) => {
                Some([a.clone(), b.clone()])
            }
            (Elementwise::Unary(Unary::Neg), [x]) => Some([x.clone(), self.number(-1.0, x)]),
            (Elementwise::Binary(Binary::Div) | Elementwise::Unmasked(Binary::StrongDiv), [a, b])
                if moving(b) != moving(product) =>
            {
                let one = self.number(1.0, b);
                Some([a.clone(), self.binary(Binary::Div, &one, b)])
            }
            _ => None,
        }
    }

    /// Replaces factors that are matrix products by their operands, and gives the work that these had.
    fn open_products(&self, factors: &mut Vec<Access>) -> Option<f64> {
        let mut work = None;
        while factors.len() < self.thresholds.max_factors && factors[0].axes.len() < Set::BITS as usize / 2 {
            let found = factors.iter().enumerate().find_map(|(at, x)| Some((at, self.products.get(&x.node)?)));
            let Some((at, operands)) = found else { break };
            let product = factors.remove(at);
            let summed = &operands[0].axes[product.start.len()..];
            for x in factors.iter_mut() {
                x.axes.extend(summed.iter().map(|axis| Axis::broadcast(axis.size)));
            }
            factors.extend(operands.iter().map(|operand| product.through_product(operand)));
            *work.get_or_insert(0.0) += operands[0].axes.iter().map(|axis| axis.size as f64).product::<f64>();
        }
        work
    }

    /// The reduction of one factor, or the sum of the product of two, as it stands.
    pub fn folded_along(&mut self, fold: Fold, factors: &[&Access], rank: usize) -> Access {
        self.reduced(fold, Elementwise::TIMES, factors, rank)
    }

    fn reduced(&mut self, fold: Fold, times: Elementwise, factors: &[&Access], rank: usize) -> Access {
        spanning(factors, rank, |factors, shape| {
            let summed = &factors[0].shape()[shape.len()..];
            let others = summed.iter().product::<usize>() / summed.iter().max().unwrap_or(&1);
            let sides = Sides::of(&factors, shape.len()).filter(|sides| sides.is_matrix_product(&self.thresholds));
            let most_others =
                if sides.is_some() { self.thresholds.max_unchunked_in_product } else { self.thresholds.max_unchunked };
            match (&factors[..], sides) {
                ([x], _) if summed.is_empty() => x.clone(),
                ([a, b], _) if summed.is_empty() => self.map(times, self.program.dtype(a), &[a, b]),
                _ if others > most_others => {
                    Event::SumInStages.count();
                    let rows = self.reduced(fold, times, &factors.iter().collect::<Vec<_>>(), shape.len() + 1);
                    self.folded_along(fold, &[&rows], shape.len())
                }
                (_, Some(sides)) => self.product(factors, shape, &sides),
                _ => self.node(Kind::Reduce { fold, times }, self.program.dtype(&factors[0]), shape, factors),
            }
        })
    }

    fn needs_packing(&self, factors: &[Access], sides: &Sides) -> bool {
        let Thresholds { min_packed_side, min_packed_uses, .. } = self.thresholds;
        let needs = |factor: &Access, side: usize, uses: usize| {
            let is_given = matches!(self.program.nodes[factor.node].kind, Kind::Input(_) | Kind::Constant(_));
            is_given && side.min(sides.depth) >= min_packed_side && uses >= min_packed_uses
        };
        let needs_packing = self.target.has_eager_kernels()
            && (needs(&factors[0], sides.rows, sides.columns) || needs(&factors[1], sides.columns, sides.rows));
        Event::ProductOfLargeInput.count_if(needs_packing);
        needs_packing
    }

    fn product(&mut self, factors: Args, shape: &[usize], sides: &Sides) -> Access {
        let dtype = self.program.dtype(&factors[0]);
        let depends = |axis: usize| factors.iter().all(|factor| factor.axes[axis].moves());
        let is_fused = self.target.fuses_product(sides) && !self.needs_packing(&factors, sides);
        let product = if !is_fused && (shape.len()..factors[0].axes.len()).all(depends) {
            Event::LibraryProduct.count();
            let labels = |factor| members(moving(factor)).map(|axis| axis as u8).collect();
            let labels = Contraction {
                lhs: labels(&factors[0]),
                rhs: labels(&factors[1]),
                out: (0..shape.len() as u8).collect(),
            };
            let operands: Args = factors.iter().map(|x| x.pick(&members(moving(x)).collect::<Dims>())).collect();
            self.eager_one(&Primitive::Contract(labels), &operands, dtype, shape)
        } else {
            Event::EmittedProduct.count();
            self.node(Kind::Product, dtype, shape, factors.clone())
        };
        self.products.insert(product.node, factors);
        product
    }
}

impl Sides {
    fn of(factors: &[Access], rank: usize) -> Option<Self> {
        let [a, b] = factors else { return None };
        let side = |x: &Access, other: &Access| {
            (0..rank).filter(|&at| !other.axes[at].moves()).map(|at| x.axes[at].size).product()
        };
        let depth = a.axes[rank..].iter().fold(1, |depth: usize, axis| depth.saturating_mul(axis.size));
        Some(Self { rows: side(a, b), columns: side(b, a), depth })
    }

    /// Whether reusing operands from registers gains more than fusing would.
    fn is_matrix_product(&self, thresholds: &Thresholds) -> bool {
        let (short, long) = (self.rows.min(self.columns), self.rows.max(self.columns));
        let is_broad = match self.depth <= thresholds.max_unrolled {
            true => short > thresholds.max_unrolled,
            false => short >= thresholds.min_product_width && long >= 2 * thresholds.min_product_width,
        };
        self.depth >= thresholds.min_product_depth && is_broad
    }
}

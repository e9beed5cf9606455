//! The primitives that know absent entries of a derivative: see `ir::absence`.
//!
//! A program that trusts its numbers takes their unmasked form, if it can check that no NaN comes out of a transform.
//! That form is plain arithmetic, but for the entries that are known to be absent before it runs. So a -0 that is
//! known by then must really be one of those.

use smallvec::smallvec;

use super::builder::{Builder, Speculation};
use crate::coverage::Event;
use crate::eager::{self, Array};
use crate::error::Result;
use crate::ir::{Binary, Contraction, DType, Layout, Primitive, Scalar, Strides, Type, Unary, sizes};
use crate::program::{Access, Axis, Elementwise, Fold, Kind, Node};

impl Builder {
    pub fn unmasked(&mut self, function: Elementwise, dtype: DType, args: &[Access]) -> Option<Access> {
        if !self.is_unmasked {
            return None;
        }
        Some(match function {
            Elementwise::Binary(Binary::StrongMul) if self.is_one(&args[0]) => self.unmasked_derivative(&args[1]),
            Elementwise::Binary(strong @ (Binary::StrongMul | Binary::StrongDiv | Binary::StrongMulBoth)) => {
                self.map(Elementwise::Unmasked(strong), dtype, &[&args[0], &args[1]])
            }
            Elementwise::IsAbsent => self.full(Scalar::Bool(false), &args[0].shape()),
            Elementwise::Unary(Unary::AsDerivative) => self.unmasked_derivative(&args[0]),
            Elementwise::Unary(Unary::AsValue) => self.map(Elementwise::CheckedValue, dtype, &[&args[0]]),
            _ => return None,
        })
    }

    pub fn strong_contract(&mut self, labels: &Contraction, derivatives: [bool; 2], args: &[Access]) -> Option<Access> {
        let mut factors = Self::factors(labels, &args[0], &args[1]);
        if !derivatives[0] {
            factors.reverse();
        }
        let (strong, rank) =
            (if derivatives == [true; 2] { Binary::StrongMulBoth } else { Binary::StrongMul }, labels.out.len());
        let [derivative, other] = &factors;
        if self.is_unmasked {
            // These two cancel, and leave the slope to stand for the derivative.
            let cancels =
                strong == Binary::StrongMul && (self.is_one(derivative) || self.bases.contains(&derivative.node));
            let other = if cancels { self.unmasked_derivative(other) } else { other.clone() };
            return Some(self.sum_of_products(&[derivative, &other], rank, Elementwise::Unmasked(strong)));
        }
        if self.speculation == Speculation::Numbers
            && strong == Binary::StrongMul
            && is_worth_mending(derivative, other, rank)
        {
            return Some(self.mended_product(derivative, other, rank));
        }
        (!self.is_matrix_product(&factors, rank)).then(|| {
            let terms = self.binary(strong, derivative, other);
            self.sum_of_products(&[&terms], rank, Elementwise::TIMES)
        })
    }

    /// The exact sum of products, by way of the unmasked one. If that is no NaN, only the sign of a zero can be wrong:
    /// a sum is absent where all its terms are, and so where the plain sum of the derivative is.
    fn mended_product(&mut self, derivative: &Access, slope: &Access, rank: usize) -> Access {
        let dtype = self.program.dtype(derivative);
        Event::ProductMended.count();
        let unmasked = self.sum_of_products(&[derivative, slope], rank, Elementwise::Unmasked(Binary::StrongMul));
        let present = self.map(Elementwise::CheckedValue, dtype, &[&unmasked]);
        let total = self.folded_along(Fold::Sum, &[derivative], rank);
        let is_absent = self.map(Elementwise::IsAbsent, DType::Bool, &[&total]);
        let absent = self.full(Scalar::absent(dtype), &present.shape());
        self.select(&is_absent, &absent, &present)
    }

    fn is_one(&self, x: &Access) -> bool {
        self.program.scalar(x) == Some(Scalar::one(self.program.dtype(x)))
    }

    /// A value as an unmasked derivative. It may keep its -0s, unless one could be known and taken for an absent entry.
    fn unmasked_derivative(&mut self, value: &Access) -> Access {
        if self.may_be_known(value) { self.unary(Unary::AsDerivative, value) } else { value.clone() }
    }

    /// Whether an element may be known before the program runs. A kernel that unrolls finds out more of them than
    /// `known` does, such as those that a `cat` took from a constant.
    pub fn may_be_known(&mut self, x: &Access) -> bool {
        while self.may_be_known.len() <= x.node {
            let flag = self.may_give_known(&self.program.nodes[self.may_be_known.len()]);
            self.may_be_known.push(flag);
        }
        self.may_be_known[x.node]
    }

    /// The answer for a node, from those for its arguments. It follows `program::shortcut`.
    fn may_give_known(&self, node: &Node) -> bool {
        use Binary::{And, Mul, StrongDiv, StrongMul, StrongMulBoth};
        let known = |arg: &Access| self.may_be_known[arg.node];
        // An absent scalar has had its shortcut.
        let may_be_absent = |arg: &Access| known(arg) && self.program.scalar(arg).is_none();
        let function = match node.kind {
            Kind::Input(_) | Kind::Undef | Kind::Product | Kind::Call(_) | Kind::Result(_) => return false,
            Kind::Scalar(_) | Kind::Constant(_) | Kind::Positions | Kind::Concat(_) => return true,
            Kind::Gather => return known(&node.args[0]),
            Kind::Update(_) => return node.args.iter().take(2).any(known),
            Kind::Map(function) | Kind::Reduce { times: function, .. } => function,
        };
        let from_some = match (function, &node.args[..]) {
            (Elementwise::Select, [mask, a, b]) => [mask, a, b].into_iter().filter(|arg| known(arg)).count() > 1,
            (Elementwise::Assume, [x, _]) => known(x),
            (Elementwise::Binary(And | Mul), [a, b]) if !node.dtype.is_float() => known(a) || known(b),
            (Elementwise::Unmasked(StrongMulBoth) | Elementwise::Binary(StrongMulBoth), both) => {
                both.iter().any(may_be_absent)
            }
            (Elementwise::Unmasked(_) | Elementwise::Binary(StrongMul | StrongDiv), [t, _]) => may_be_absent(t),
            _ => false,
        };
        from_some || node.args.iter().all(known)
    }

    /// A large basis is a window that slides along one line, and takes no memory unless a product needs it.
    pub fn basis(&mut self, primitive: &Primitive, dtype: DType, order: usize) -> Result<Access> {
        let shape = [order; 2];
        let basis = if order == 1 || order.saturating_mul(order) <= self.thresholds.max_folded {
            self.generated(primitive, dtype, &shape)?
        } else {
            Event::SlidingBasis.count();
            let matrix: Array = eager::run(primitive, &mut [], &[Type::new(dtype, sizes(&shape))])?.remove(0);
            let line = matrix.with_layout(Layout::new(&[2 * order - 1], Strides::from_slice(&[1]), 0));
            let line = self.constant(&line)?;
            let axes = smallvec![Axis::new(order, 0, -1), Axis::new(order, 0, 1)];
            let windows = Access { node: line.node, start: smallvec![order - 1], axes };
            self.node(Kind::Map(Elementwise::Copy), dtype, &shape, smallvec![windows])
        };
        self.bases.extend((order > 1).then_some(basis.node));
        Ok(basis)
    }
}

/// Whether each sum of the derivative's entries would serve several results.
fn is_worth_mending(derivative: &Access, slope: &Access, rank: usize) -> bool {
    let is_sum = derivative.axes[rank..].iter().any(|axis| axis.size > 1);
    is_sum && (0..rank).any(|at| slope.axes[at].moves() && !derivative.axes[at].moves())
}

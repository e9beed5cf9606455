//! The primitives that know absent entries of a derivative: see `ir::absence`.
//!
//! A program that trusts its numbers takes their weak form, which is plain arithmetic but for the entries that are
//! known now to be absent. It checks that no NaN comes out of a transform.

use smallvec::smallvec;

use super::builder::{Builder, Trust};
use crate::compile::coverage::Event;
use crate::compile::program::{Access, Axis, Elementwise, Kind};
use crate::cpu::{self, Array, Layout, Strides};
use crate::error::Result;
use crate::ir::{Binary, Contraction, DType, Primitive, Scalar, Type, Unary, sizes};

impl Builder {
    pub fn weakened(&mut self, function: Elementwise, dtype: DType, args: &[Access]) -> Option<Access> {
        (self.trust == Trust::Numbers).then_some(())?;
        Some(match function {
            Elementwise::Binary(strong @ (Binary::Scale | Binary::Unscale | Binary::ScaleBoth)) => {
                self.map(Elementwise::Weak(strong), dtype, &[&args[0], &args[1]])
            }
            Elementwise::IsAbsent => self.full(Scalar::Bool(false), &args[0].shape()),
            // A constant must really lose its -0s, or they would be taken for absent entries.
            Elementwise::Unary(Unary::AsDerivative) if self.known(&args[0]).is_none() => args[0].clone(),
            Elementwise::Unary(Unary::AsValue) => self.map(Elementwise::CheckedValue, dtype, &[&args[0]]),
            _ => return None,
        })
    }

    pub fn strong_contract(&mut self, labels: &Contraction, derivatives: [bool; 2], args: &[Access]) -> Option<Access> {
        let mut factors = Self::factors(labels, &args[0], &args[1]);
        if !derivatives[0] {
            factors.reverse();
        }
        let (strong, kept) =
            (if derivatives == [true; 2] { Binary::ScaleBoth } else { Binary::Scale }, labels.out.len());
        if self.trust == Trust::Numbers {
            return Some(self.sum_of_products(&factors.each_ref(), kept, Elementwise::Weak(strong)));
        }
        (!self.is_matrix_product(&factors, kept)).then(|| {
            let terms = self.binary(strong, &factors[0], &factors[1]);
            self.sum_of_products(&[&terms], kept, Elementwise::TIMES)
        })
    }

    /// A large basis is a window that slides along one line, and takes no memory unless a product needs it.
    pub fn basis(&mut self, primitive: &Primitive, dtype: DType, order: usize) -> Result<Access> {
        let shape = [order; 2];
        let basis = if order == 1 || order.saturating_mul(order) <= self.target.largest_folded {
            self.generated(primitive, dtype, &shape)?
        } else {
            Event::SlidingBasis.count();
            let matrix: Array = cpu::run(primitive, &mut [], &[Type::new(dtype, sizes(&shape))])?.remove(0);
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

//! Which nodes stand for each primitive.

use super::builder::{Builder, Speculation, lengths};
use crate::coverage::Event;
use crate::error::Result;
use crate::ir::{Binary, Combine, DType, Decomposition, Linalg, Primitive, Reduction, Type, Types};
use crate::program::{Access, Elementwise};

/// Whether some data makes it raise an error.
pub fn can_fail(primitive: &Primitive, dtype: DType) -> bool {
    match primitive {
        Primitive::Binary(Binary::Remainder) => dtype == DType::I64,
        Primitive::Linalg(operation) => {
            matches!(operation, Linalg::Cholesky | Linalg::Solve | Linalg::Converged | Linalg::Symmetric)
        }
        _ => matches!(primitive, Primitive::Gather(_) | Primitive::Scatter { .. }),
    }
}

impl Builder {
    /// From the parts of the operands to those of the results, for a primitive that involves complex numbers.
    pub fn complex(
        &mut self,
        primitive: &Primitive,
        operands: &[Type],
        results: &[Type],
        parts: &[Access],
    ) -> Result<Vec<Access>> {
        let decomposition = Decomposition::of(primitive, operands, results);
        Ok(decomposition
            .follow(parts.iter().cloned(), |step, args, types| self.primitive(step, &args, types.into()))?
            .into_vec())
    }

    pub fn primitive(&mut self, primitive: &Primitive, args: &[Access], types: Types) -> Result<Vec<Access>> {
        let can_fail = can_fail(primitive, types[0].dtype);
        if !can_fail && types.iter().all(|ty| lengths(ty).contains(&0)) {
            return types.iter().map(|ty| self.empty(ty)).collect();
        }
        let has_elements = matches!(primitive, Primitive::Cat(_)) || args.iter().all(|arg| arg.count() > 0);
        let fused = match primitive {
            _ if !has_elements => None,
            _ if let Some(composed) = (self.compose)(self, primitive, args, &types)? => Some(composed),
            // The unmasked form must be taken throughout: see `StrongRecurrence` below.
            Primitive::OnParts(_)
                if self.is_unmasked
                    && let Some(unmasked) = primitive.unmasked() =>
            {
                Some(self.eager(&unmasked, args, types.clone(), false))
            }
            Primitive::OnParts(whole) if let Primitive::Linalg(operation) = **whole => {
                self.small_complex_linalg(operation, args)
            }
            &Primitive::Linalg(operation) => self.small_linalg(operation, args),
            _ => self.fused(primitive, args, types[0].dtype, lengths(&types[0]))?.map(|result| vec![result]),
        };
        let shaped = |(result, ty): (Access, &Type)| result.reshape(lengths(ty)).expect("only sizes of 1 differ");
        Ok(match fused {
            Some(results) => results.into_iter().zip(&types).map(shaped).collect(),
            None => self.eager(primitive, args, types, can_fail),
        })
    }

    /// The result of a primitive in terms of the program's own nodes, up to dimensions of size 1.
    fn fused(
        &mut self,
        primitive: &Primitive,
        args: &[Access],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Access>> {
        let mut map = |function| {
            let args: Vec<_> = args.iter().map(|arg| arg.expand(shape)).collect();
            Ok(self.elementwise(function, dtype, &args))
        };
        Ok(match *primitive {
            Primitive::Unary(function) => return map(Elementwise::Unary(function)),
            Primitive::Derivative(family, order) => return map(Elementwise::Derivative(family, order)),
            Primitive::Binary(function) => return map(Elementwise::Binary(function)),
            Primitive::Compare(comparison) => return map(Elementwise::Compare(comparison)),
            Primitive::Select => return map(Elementwise::Select),
            Primitive::Cast(dtype) => return map(Elementwise::Cast(dtype)),
            Primitive::Active => return map(Elementwise::Active),
            Primitive::IsAbsent => return map(Elementwise::IsAbsent),
            Primitive::Basis(_, dtype) => Some(self.basis(primitive, dtype, shape[0])?),
            Primitive::ToDevice(_) | Primitive::Detach => Some(args[0].clone()),
            Primitive::Full(value, _) => Some(self.full(value, shape)),
            Primitive::Iota(_) if shape[0] > self.thresholds.max_folded => {
                Event::LongIota.count();
                Some(self.positions(dtype, shape, 0))
            }
            Primitive::Iota(_) | Primitive::Eye(..) | Primitive::SizeOf(_) => {
                Some(self.generated(primitive, dtype, shape)?)
            }

            Primitive::View(ref view) | Primitive::Copy(ref view) => Some(self.view(&args[0], view)),
            Primitive::Update { ref path, combine, .. } => {
                self.update(&args[0], path, &args[1], combine == Combine::Add)
            }
            Primitive::Cat(dim) => Some(self.cat(args, dim)),
            // Only the eager kernel can tell which index was out of range.
            Primitive::Gather(_) | Primitive::Scatter { .. } if self.speculation == Speculation::Nothing => None,
            Primitive::Gather(dim) => Some(self.gather(&args[0], &args[1], dim)),
            Primitive::Scatter { dim, combine, .. } => {
                let (operands, add) = ([&args[0], &args[1], &args[2]], combine == Combine::Add);
                let is_eager = add && self.widens_many_rows(operands, dim);
                Event::ScatterEager.count_if(is_eager);
                (!is_eager).then(|| self.scatter(operands, dim, add))
            }

            Primitive::Reduce(Reduction::ArgMax, ref dims) => {
                Some(self.first_extreme(Reduction::Max, &args[0], dims[0]))
            }
            Primitive::Reduce(Reduction::ArgMin, ref dims) => {
                Some(self.first_extreme(Reduction::Min, &args[0], dims[0]))
            }
            Primitive::Reduce(Reduction::Prod, _) if dtype == DType::I64 => None,
            Primitive::Reduce(Reduction::Prod, ref dims) => self.product_along(&args[0], dims),
            Primitive::Reduce(reduction, ref dims) => Some(self.reduce(reduction, &args[0], dims)),
            Primitive::Contract(_) if dtype == DType::I64 => None,
            Primitive::Contract(ref labels) => Some(self.contract(labels, &args[0], &args[1])),
            Primitive::StrongContract(ref labels, derivatives) => self.strong_contract(labels, derivatives, args),
            Primitive::Cumulative(kind, dim) => self.running(kind, &args[0], dim)?,
            Primitive::SearchSorted { right } => Some(self.search_sorted(&args[0], &args[1], right)),

            // The unmasked form must be taken throughout, or a -0 that it computed would pass for an absent entry.
            Primitive::StrongRecurrence(dim) if self.is_unmasked => {
                Some(self.eager_one(&Primitive::Recurrence(dim), args, dtype, shape))
            }
            Primitive::Reserve(_)
            | Primitive::Recurrence(_)
            | Primitive::StrongRecurrence(_)
            | Primitive::Argsort { .. }
            | Primitive::ArgSelect { .. }
            | Primitive::CumulativeArg { .. }
            | Primitive::SegmentExtreme { .. }
            | Primitive::Linalg(_)
            | Primitive::Fourier(..)
            | Primitive::OnParts(_) => None,
            Primitive::Part(_) | Primitive::Complex => unreachable!("its decomposition has no step"),
        })
    }
}

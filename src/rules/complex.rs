//! Where the rules for complex numbers differ from the real ones.
//!
//! A function is differentiated as one of real and imaginary parts, and a cotangent is ∂/∂x + i ∂/∂y. Where the
//! function is holomorphic, its tangents follow the real formulas. So do its cotangents, between two conjugations.

use smallvec::{SmallVec, smallvec};

use super::{Contribution, Contributions, Primals, Tangents};
use crate::ir::{Binary, Cumulative, Linalg, Part, Primitive, Reduction, Unary};
use crate::tensor::Tensor;

pub(crate) type Cotangents = SmallVec<[Option<Tensor>; 1]>;

/// Whether it is holomorphic, with slopes that need not be real.
pub(super) fn has_complex_slopes(primitive: &Primitive) -> bool {
    use Primitive as P;
    match primitive {
        P::Unary(function) => !matches!(function, Unary::Neg | Unary::AsDerivative | Unary::AsValue),
        P::Binary(function) => !matches!(function, Binary::Add | Binary::Sub),
        P::Linalg(Linalg::LeftEig | Linalg::Resolvent | Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper) => {
            true
        }
        P::Linalg(operation) => matches!(operation, Linalg::Det | Linalg::Cofactor | Linalg::PivotedLu | Linalg::Eig),
        P::Reduce(Reduction::Prod, _) | P::Cumulative(Cumulative::Prod, _) => true,
        P::Recurrence(_) | P::StrongRecurrence(_) | P::Contract(_) | P::StrongContract(..) => true,
        _ => false,
    }
}

/// The adjoint of a linear map, from its transpose.
pub(super) fn adjoint(cotangents: Cotangents, transpose: impl FnOnce(Cotangents) -> Contributions) -> Contributions {
    let conjugated = |contribution| match contribution {
        Contribution::Whole(g) => g.conjugated().into(),
        _ => unreachable!("only views and indices give to a part of an operand"),
    };
    let contributions = transpose(cotangents.into_iter().map(|g| g.map(Tensor::conjugated)).collect());
    contributions.into_iter().map(|contribution| contribution.map(conjugated)).collect()
}

/// The other part gets nothing.
pub(super) fn part_vjp(part: Part, cotangent: Tensor) -> Tensor {
    let absent = Tensor::absent_of(cotangent.ty());
    Tensor::from_parts(if part == Part::Real { [cotangent, absent] } else { [absent, cotangent] })
}

pub(super) fn joining_vjp(primals: &Primals, cotangent: &Tensor) -> Contributions {
    let by_re = primals.is_tracked(0).then(|| cotangent.real().into());
    smallvec![by_re, primals.is_tracked(1).then(|| cotangent.imag().into())]
}

/// The parts of a derivative, of which one at least is there, with absent entries for the other.
pub(super) fn filled(parts: Tangents) -> SmallVec<[Tensor; 3]> {
    let ty = parts.iter().flatten().next().expect("a part is there").ty().owned();
    parts.into_iter().map(|part| part.unwrap_or_else(|| Tensor::absent_of(ty.by_ref()))).collect()
}

/// √(1 - z²), on the side of the cut that the sign of a zero picks. Adding 1 would turn -0 into 0.
pub(super) fn root_of_one_minus_square(z: &Tensor) -> Tensor {
    (-(z - 1.0)).sqrt() * (z - -1.0).sqrt()
}

/// √(z² - 1) likewise, with the cut of `acosh`.
pub(super) fn root_of_square_minus_one(z: &Tensor) -> Tensor {
    (z - 1.0).sqrt() * (z - -1.0).sqrt()
}

/// 1 / cosh² z, which is even. Neither does it overflow, nor cancel as 1 - tanh² z would.
pub(super) fn sech_squared(z: &Tensor) -> Tensor {
    let on_the_left = z.real().lt(0.0).if_else(z, -z);
    let small = (&on_the_left + &on_the_left).exp();
    4.0 * &small / (small + 1.0).square()
}

//! The part of a higher derivative that a primitive's jvp rule gives.

use crate::ir::{Binary, Contraction, Cumulative, Linalg, Primitive, Reduction, Unary};
use crate::rules::{self, Primals, Tangents};
use crate::tensor::{Op, Tensor, bind};

/// Whether `primitive` is known to have no curvature in the operands that vary, so that its jvp rule serves
/// every order. This only saves work: the general way is right for these too.
pub(super) fn is_linear(primitive: &Primitive, varies: &[bool]) -> bool {
    use Primitive::*;
    match primitive {
        View(_) | Copy(_) | Update { .. } | Cat(_) | Gather(_) | Scatter { .. } | Cast(_) | ToDevice(_) | Select => {
            true
        }
        Reduce(Reduction::Sum, _) | Cumulative(self::Cumulative::Sum, _) => true,
        Unary(self::Unary::Neg | self::Unary::Relu | self::Unary::AsDerivative | self::Unary::AsValue) => true,
        Binary(self::Binary::Add | self::Binary::Sub) => true,
        _ => match Bilinear::of(primitive) {
            Some(Bilinear::Product) => varies.contains(&false),
            Some(Bilinear::Inverse { factor }) => !varies[factor],
            None => false,
        },
    }
}

/// The primitives that Leibniz's rule covers.
#[derive(Clone, Copy)]
pub(super) enum Bilinear {
    /// The result is the product of the two operands.
    Product,
    /// The result is defined by its product with this operand.
    Inverse { factor: usize },
}

impl Bilinear {
    pub fn of(primitive: &Primitive) -> Option<Self> {
        Some(match primitive {
            Primitive::Binary(Binary::Mul | Binary::StrongMul | Binary::StrongMulBoth) => Self::Product,
            Primitive::Contract(_) | Primitive::StrongContract(..) => Self::Product,
            Primitive::Binary(Binary::Div | Binary::StrongDiv) => Self::Inverse { factor: 1 },
            Primitive::Linalg(Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper) => Self::Inverse { factor: 0 },
            Primitive::Recurrence(_) | Primitive::StrongRecurrence(_) => Self::Inverse { factor: 0 },
            _ => return None,
        })
    }
}

/// The contraction of two derivatives.
pub(super) fn contract_both(labels: Contraction, a: Tensor, b: Tensor) -> Tensor {
    bind(Primitive::StrongContract(labels, [true; 2]), [a, b])
}

/// The sum of the terms that are present.
pub(super) fn total(terms: impl IntoIterator<Item = Option<Tensor>>) -> Option<Tensor> {
    terms.into_iter().flatten().reduce(|sum, term| sum + term)
}

/// The jvp rule of a primitive, at one point.
pub(super) struct Slope<'a> {
    primitive: &'a Primitive,
    kept: Primals,
}

impl<'a> Slope<'a> {
    /// `None` if the results have no derivative.
    pub fn of(primitive: &'a Primitive, primals: &[Tensor], varies: &[bool]) -> Option<Self> {
        Some(Self { primitive, kept: Primals::of(primitive, primals, varies)? })
    }

    pub fn with_results(mut self, results: &[Tensor]) -> Self {
        self.kept.keep(results);
        self
    }

    /// Binds the primitive, which may then reuse its operands.
    pub fn evaluate(self, primals: Vec<Tensor>) -> (Tensor, Self) {
        let results = Op::from(self.primitive.clone()).bind(primals);
        (results[0].clone(), self.with_results(&results))
    }

    pub fn along(&self, tangents: impl IntoIterator<Item = Option<Tensor>>) -> Option<Tensor> {
        self.of_each_result(tangents.into_iter().collect())?.remove(0)
    }

    /// `None` if no operand has a tangent.
    pub fn of_each_result(&self, tangents: Tangents) -> Option<Tangents> {
        tangents.iter().any(Option::is_some).then(|| rules::jvp(self.primitive, &self.kept, tangents))
    }
}

/// Binds an operation whose results do not vary.
pub(super) fn constants<T: Clone>(op: &Op, primals: Vec<Tensor>) -> (Vec<Tensor>, Vec<Option<T>>) {
    let results = op.bind(primals);
    let terms = vec![None; results.len()];
    (results, terms)
}

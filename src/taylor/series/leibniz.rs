//! Leibniz's rule, for products and for what undoes them.
//!
//! Derivative k of a b is Σ C(k, j) a⁽ʲ⁾ b⁽ᵏ⁻ʲ⁾. The two terms at the ends are the jvp rule, on the derivatives of
//! order k. The others are the cross terms.

use crate::ir::{Contraction, DType, Linalg, Primitive, Size, Type};
use crate::ops::Keep;
use crate::rules::Tangents;
use crate::taylor::linear::{Bilinear, Slope, contract_both, total};
use crate::tensor::Tensor;

type Derivatives<'a> = &'a [Option<Tensor>];

/// The derivative of the result that comes after the `earlier` ones, for a primitive that is linear or bilinear.
/// A constant operand has an empty series.
pub(super) fn derivative(
    primitive: &Primitive,
    slope: &Slope,
    operands: &[Vec<Option<Tensor>>],
    earlier: Derivatives,
) -> Option<Tensor> {
    let order = earlier.len() + 1;
    let mut highest: Vec<_> = operands.iter().map(|series| series.get(order - 1)?.clone()).collect();
    match Bilinear::of(primitive) {
        None => slope.along(highest),
        Some(Bilinear::Product) => {
            total([slope.along(highest), cross_terms(primitive, order, &operands[0], &operands[1])])
        }
        // In a y = b, the cross terms of a y go over to b.
        Some(Bilinear::Inverse { factor }) => {
            let moved = cross_terms(primitive, order, &operands[factor], earlier).map(Tensor::negated);
            highest[1 - factor] = total([highest[1 - factor].take(), moved]);
            slope.along(highest)
        }
    }
}

pub(super) fn is_resolvent(primitive: &Primitive) -> bool {
    *primitive == Primitive::Linalg(Linalg::Resolvent)
}

/// As `derivative`, for each result x of the reduced resolvent, which two products define: (λ - a) x = b and lᵀ x = 0.
pub(super) fn of_resolvent(
    slope: &Slope,
    primals: &[Tensor],
    operands: &[Vec<Option<Tensor>>],
    earlier: &[Vec<Option<Tensor>>],
) -> Vec<Option<Tensor>> {
    let (order, sides, values) = (earlier[0].len() + 1, earlier.len(), &operands[operands.len() - 1]);
    let mut highest: Tangents = operands.iter().map(|series| series.get(order - 1)?.clone()).collect();
    for (side, x) in earlier.iter().enumerate() {
        let by_matrix = cross_terms_of(&matrix_product, order, &operands[4 * side], &earlier[sides - 1 - side]);
        let by_values = cross_terms_of(&Tensor::strong_mul_both, order, values, x).map(Tensor::negated);
        highest[4 * side + 3] = total([highest[4 * side + 3].take(), by_matrix, by_values]);
    }
    let solved = slope.of_each_result(highest).unwrap_or_default();
    let result = |(side, x): (usize, &Vec<Option<Tensor>>)| {
        let by_left = cross_terms_of(&Tensor::strong_mul_both, order, &operands[4 * side + 2], x);
        let along_vector = by_left.map(|terms| terms.sum_dim(Keep(-2)).negated().strong_mul(&primals[4 * side + 1]));
        total([solved.get(side).cloned().flatten(), along_vector])
    };
    earlier.iter().enumerate().map(result).collect()
}

fn cross_terms(primitive: &Primitive, order: usize, a: Derivatives, b: Derivatives) -> Option<Tensor> {
    cross_terms_of(&|a, b| product(primitive, a, b), order, a, b)
}

fn cross_terms_of(
    product: &dyn Fn(Tensor, Tensor) -> Tensor,
    order: usize,
    a: Derivatives,
    b: Derivatives,
) -> Option<Tensor> {
    let term = |j: usize| Some(product(a.get(j - 1)?.clone()?, b.get(order - j - 1)?.clone()?));
    let mut binomial = 1.0;
    total((1..=order / 2).map(|j| {
        binomial = binomial * (order + 1 - j) as f64 / j as f64;
        let mirrored = (2 * j < order).then(|| term(order - j)).flatten();
        Some(total([term(j), mirrored])?.strong_mul(binomial))
    }))
}

/// The product that `primitive` is or undoes, of two derivatives.
fn product(primitive: &Primitive, a: Tensor, b: Tensor) -> Tensor {
    match primitive {
        Primitive::Contract(labels) | Primitive::StrongContract(labels, _) => contract_both(labels.clone(), a, b),
        Primitive::Linalg(solver) => {
            let everywhere = || Tensor::ones([a.size(-1); 2], DType::Bool);
            match solver {
                Linalg::SolveLower => matrix_product(a.clone().only_where(&everywhere().tril(0)), b),
                Linalg::SolveUpper => matrix_product(a.clone().only_where(&everywhere().triu(0)), b),
                _ => matrix_product(a, b),
            }
        }
        // y[i] - a[i] y[i - 1] = b[i]
        &(Primitive::Recurrence(dim) | Primitive::StrongRecurrence(dim)) => {
            let mut first: Type = b.ty().owned();
            first.shape[dim] = Size::ONE;
            let previous = Tensor::cat(&[Tensor::absent_of(first.by_ref()), b], dim).narrow(dim, 0, a.size(dim));
            a.strong_mul_both(previous).negated()
        }
        _ => a.strong_mul_both(b),
    }
}

fn matrix_product(a: Tensor, b: Tensor) -> Tensor {
    let [row, inner, column] = [0, 1, 2];
    let labels = |last: [u8; 2]| (3..=u8::MAX).take(a.ndim() - 2).chain(last).collect();
    let labels = Contraction { lhs: labels([row, inner]), rhs: labels([inner, column]), out: labels([row, column]) };
    contract_both(labels, a, b)
}

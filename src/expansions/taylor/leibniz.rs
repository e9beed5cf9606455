//! Leibniz's rule, for products and for what undoes them.
//!
//! Derivative k of a b is Σ C(k, j) a⁽ʲ⁾ b⁽ᵏ⁻ʲ⁾. The two terms at the ends are the jvp rule, on the derivatives of
//! order k. The others are the cross terms.

use crate::expansions::linear::{Bilinear, Slope, contract_both, total};
use crate::ir::{Contraction, DType, Linalg, Primitive, Size, Type};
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

fn cross_terms(primitive: &Primitive, order: usize, a: Derivatives, b: Derivatives) -> Option<Tensor> {
    let term = |j: usize| Some(product(primitive, a.get(j - 1)?.clone()?, b.get(order - j - 1)?.clone()?));
    let mut binomial = 1.0;
    total((1..=order / 2).map(|j| {
        binomial = binomial * (order + 1 - j) as f64 / j as f64;
        let mirrored = (2 * j < order).then(|| term(order - j)).flatten();
        Some(total([term(j), mirrored])?.scale(binomial))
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
            let previous = Tensor::cat(&[first.absent(), b], dim).narrow(dim, 0, a.size(dim));
            a.scale_both(previous).negated()
        }
        _ => a.scale_both(b),
    }
}

fn matrix_product(a: Tensor, b: Tensor) -> Tensor {
    let [row, inner, column] = [0, 1, 2];
    let labels = |last: [u8; 2]| (3..=u8::MAX).take(a.ndim() - 2).chain(last).collect();
    let labels = Contraction { lhs: labels([row, inner]), rhs: labels([inner, column]), out: labels([row, column]) };
    contract_both(labels, a, b)
}

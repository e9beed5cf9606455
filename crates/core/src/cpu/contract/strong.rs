//! The contraction of derivatives. A large one is the plain product, mended where that holds a zero or a NaN.

use super::batched;
use super::small::contract_present;
use super::sums::{Sums, aligned, contract, suits_small_loops};
use crate::cpu::array::Array;
use crate::cpu::blocks::steps;
use crate::cpu::reduce::reduce;
use crate::cpu::step::apply;
use crate::cpu::survey;
use crate::error::Result;
use crate::ir::{Binary, Comparison, Contraction, Dims, Primitive, Reduction, Scalar, Unary};

/// Up to this many terms in all, adding them one by one is quicker than planning and mending a product.
const FEW_TERMS: usize = 128;

/// `derivatives` tells in which operands -0 is an absent entry.
pub(in crate::cpu) fn strong_contract(
    labels: &Contraction,
    derivatives: [bool; 2],
    operands @ [a, b]: [&Array; 2],
    shape: &[usize],
) -> Result<Array> {
    if a.is_empty() || b.is_empty() {
        return Ok(Array::full(Scalar::absent(a.dtype()), shape));
    }
    let Sums { factors, summed } = Sums::new(labels, operands, shape);
    if summed.is_empty() {
        let [a, b] = factors.map(|factor| factor.into_owned());
        let function = if derivatives == [true; 2] { Binary::StrongMulBoth } else { Binary::StrongMul };
        return apply(&Primitive::Binary(function), if derivatives[0] { [a, b] } else { [b, a] });
    }
    let terms = steps(&summed);
    if terms.saturating_mul(shape.iter().product()) <= FEW_TERMS || suits_small_loops(&factors, &summed) {
        return contract_present(&factors, &summed, derivatives);
    }
    let plain = batched::contract([&factors[0], &factors[1]], summed.clone())?;
    if !survey::has_zero_or_nan(&plain) {
        return Ok(plain);
    }
    let has_gaps = [0, 1].map(|at| derivatives[at] && survey::has_absent(operands[at]));
    if has_gaps.contains(&true) && survey::has_nan(&plain) {
        return contract_present(&factors, &summed, has_gaps);
    }
    mark_absent(plain, labels, has_gaps, operands)
}

/// Gives each zero of the plain product the sign that tells whether all its terms were absent.
fn mark_absent(plain: Array, labels: &Contraction, has_gaps: [bool; 2], operands: [&Array; 2]) -> Result<Array> {
    let (dtype, shape) = (plain.dtype(), Dims::from_slice(plain.shape()));
    let erase = |result: Array, mask: Array| {
        let is_needed =
            reduce(Reduction::Max, &mask, &(0..shape.len()).collect::<Dims>(), &vec![1; shape.len()])?.first();
        match is_needed {
            Scalar::Bool(false) => Ok(result),
            _ => apply(&Primitive::Select, [mask, Array::scalar(Scalar::absent(dtype)), result]),
        }
    };
    let mut result =
        if survey::has_absent(&plain) { apply(&Primitive::Unary(Unary::AsDerivative), [plain])? } else { plain };
    for (at, own) in [&labels.lhs, &labels.rhs].into_iter().enumerate().filter(|&(at, _)| has_gaps[at]) {
        // A sum is absent only if all its terms are.
        let summed: Dims = (0..own.len()).filter(|&dim| !labels.out.contains(&own[dim])).collect();
        let mut kept = Dims::from_slice(operands[at].shape());
        summed.iter().for_each(|&dim| kept[dim] = 1);
        let totals = reduce(Reduction::Sum, operands[at], &summed, &kept)?;
        result = erase(result, aligned(&apply(&Primitive::IsAbsent, [totals])?, own, &labels.out, &shape))?;
    }
    if has_gaps == [true; 2] && survey::has_present_zero(&result) {
        // Each term may lack a different factor, so those that have both must be counted.
        let presence = |t: &Array| {
            let is_present = apply(&Primitive::Unary(Unary::Not), [apply(&Primitive::IsAbsent, [t.clone()])?])?;
            apply(&Primitive::Cast(dtype), [is_present])
        };
        let counts = contract(labels, &presence(operands[0])?, &presence(operands[1])?, &shape)?;
        let has_none = apply(&Primitive::Compare(Comparison::Eq), [counts, Array::scalar(Scalar::zero(dtype))])?;
        result = erase(result, has_none)?;
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::math::is_absent;

    /// Small whole numbers, so that every order of summing agrees. Some rows, columns and diagonals are absent.
    fn matrix(rows: usize, columns: usize, shift: usize, special: f64) -> Vec<f64> {
        let entry = |i: usize, j: usize| match (i % 5, j % 7) {
            (4, _) | (_, 6) => -0.0,
            _ if (i + j + shift).is_multiple_of(2) => -0.0,
            (3, _) => 0.0,
            (1, 2) => special,
            _ => ((i + 2 * j) % 5) as f64 - 2.0,
        };
        (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect()
    }

    #[test]
    fn every_way_of_multiplying_meets_the_definition() {
        let labels = Contraction { lhs: smallvec![0, 1], rhs: smallvec![1, 2], out: smallvec![0, 2] };
        let sizes = [[2, 3, 4], [9, 1, 9], [3, 0, 2], [40, 5, 1], [30, 20, 25], [6, 700, 8]];
        for ([m, k, n], special) in sizes.into_iter().flat_map(|sizes| [1.0, f64::INFINITY].map(|x| (sizes, x))) {
            let (a, b) = (matrix(m, k, 0, special), matrix(k, n, 1, special));
            for derivatives in [[true, false], [false, true], [true, true]] {
                let [left, right] = [Array::from_vec(a.clone(), &[m, k]), Array::from_vec(b.clone(), &[k, n])];
                let product = strong_contract(&labels, derivatives, [&left, &right], &[m, n]).unwrap();
                for (at, found) in product.to_vec::<f64>().unwrap().into_iter().enumerate() {
                    let terms = (0..k).map(|l| [a[at / n * k + l], b[l * n + at % n]]);
                    let present = terms.filter(|term| !(0..2).any(|side| derivatives[side] && is_absent(term[side])));
                    let expected = present.fold(-0.0, |sum, [a, b]| sum + (a * b + 0.0));
                    let agrees = found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan());
                    assert!(agrees, "{found} is not {expected} at {at} of {:?} for {derivatives:?}", [m, k, n]);
                }
            }
        }
    }
}

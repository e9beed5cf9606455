//! The matrix exponential: a Padé approximant of exp(a / 2ˢ), squared s times.

use faer::MatRef;

use super::lu::Lu;
use super::matrix::Matrix;
use crate::error::{Result, with_room};

const DEGREE: usize = 13;
/// The size of argument up to which the approximant, and its derivative, are exact to rounding.
const REACH: f64 = 4.0;

pub(super) fn exponential(a: MatRef<f64>) -> Result<Matrix> {
    let squarings = (log2_growth(a)? - REACH.log2()).ceil().clamp(0.0, f64::MAX_EXP.into()) as i32;
    let start = pade(&Matrix::scaled(a, libm::scalbn(1.0, -squarings))?)?;
    (0..squarings).try_fold(start, |power, _| Matrix::product(power.view(), power.view()))
}

/// The logarithm of a bound on ‖aᵏ‖^(1/k) for all large k: the larger of that root of |a|⁴ and of |a|⁵.
/// It can be far below ‖a‖, and each needless squaring would cost a bit of accuracy.
fn log2_growth(a: MatRef<f64>) -> Result<f64> {
    let order = a.nrows();
    // The column sums of |a|ᵏ, over 2^log2_norm. They start small enough that no sum overflows.
    let (mut sums, mut log2_norm) = (vec![1.0 / order as f64; order], 0.0);
    let mut magnitudes: Vec<f64> = with_room(order * order)?;
    a.row_iter().for_each(|row| magnitudes.extend(row.iter().map(|entry| entry.abs())));
    let roots = (1..=5).map(|k| {
        let mut next = vec![0.0; order];
        for (sum, row) in sums.iter().zip(magnitudes.chunks_exact(order)) {
            next.iter_mut().zip(row).for_each(|(total, magnitude)| *total += sum * magnitude);
        }
        let largest = next.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        sums = next.iter().map(|sum| sum / largest / order as f64).collect();
        log2_norm += largest.log2() + (order as f64).log2();
        (k, log2_norm / f64::from(k))
    });
    Ok(roots.filter(|&(k, _)| k >= 4).fold(f64::NEG_INFINITY, |bound, (_, root)| bound.max(root)))
}

/// p(-a)⁻¹ p(a), where p(a) = even + odd.
fn pade(a: &Matrix) -> Result<Matrix> {
    let order = a.view().nrows();
    let mut coefficients = [1.0; DEGREE + 1];
    for k in 1..=DEGREE {
        coefficients[k] = coefficients[k - 1] * (DEGREE + 1 - k) as f64 / (k * (2 * DEGREE + 1 - k)) as f64;
    }
    let times = |a: &Matrix, b: &Matrix| Matrix::product(a.view(), b.view());
    let a2 = times(a, a)?;
    let a4 = times(&a2, &a2)?;
    let a6 = times(&a2, &a4)?;
    // c[0] + c[2] a² + .. + c[12] a¹², with one more product.
    let series = |c: &[f64]| {
        let (low, high) = ([c[2], c[4], c[6]], [c[8], c[10], c[12]]);
        let three_terms = |c: [f64; 3], [a2, a4, a6]: [f64; 3]| c[0] * a2 + c[1] * a4 + c[2] * a6;
        let high = times(&a6, &Matrix::zipped([&a2, &a4, &a6], |powers| three_terms(high, powers))?)?;
        let mut sum = Matrix::zipped([&high, &a2, &a4, &a6], |[high, powers @ ..]| high + three_terms(low, powers))?;
        (0..order).for_each(|i| sum[(i, i)] += c[0]);
        Result::<_>::Ok(sum)
    };
    let (even, odd) = (series(&coefficients)?, times(a, &series(&coefficients[1..])?)?);
    let at_sign = |sign: f64| Matrix::zipped([&even, &odd], |[even, odd]| even + sign * odd);
    let mut quotient = Matrix::zeros(order, order)?;
    Lu::of(at_sign(-1.0)?.view())?.solve(at_sign(1.0)?.view(), quotient.view_mut())?;
    Ok(quotient)
}

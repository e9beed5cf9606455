//! The matrix exponential: a Padé approximant of exp(a / 2ˢ), squared s times.

use faer::MatRef;

use super::lu::Lu;
use super::matrix::Matrix;
use crate::error::Result;

const DEGREE: usize = 13;
/// The size of argument up to which the approximant, and its derivative, are exact to rounding.
const REACH: f64 = 4.0;

pub(super) fn exponential(a: MatRef<f64>) -> Result<Matrix> {
    let squarings = (log2_growth(a) - REACH.log2()).ceil().clamp(0.0, f64::MAX_EXP.into()) as i32;
    let start = pade(&Matrix::scaled(a, libm::scalbn(1.0, -squarings))?)?;
    (0..squarings).try_fold(start, |power, _| Matrix::product(power.view(), power.view()))
}

/// The logarithm of a bound on ‖aᵏ‖^(1/k) for all large k: the larger of that root of |a|⁴ and of |a|⁵.
/// It can be far below ‖a‖, and each needless squaring would cost a bit of accuracy.
fn log2_growth(a: MatRef<f64>) -> f64 {
    let order = a.nrows();
    // The column sums of |a|ᵏ, over 2^log2_norm. They start small enough that no sum overflows.
    let (mut sums, mut log2_norm) = (vec![1.0 / order as f64; order], 0.0);
    let roots = (1..=5).map(|k| {
        let next: Vec<f64> = (0..order).map(|j| (0..order).map(|i| sums[i] * a[(i, j)].abs()).sum()).collect();
        let largest = next.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        sums = next.iter().map(|sum| sum / largest / order as f64).collect();
        log2_norm += largest.log2() + (order as f64).log2();
        (k, log2_norm / f64::from(k))
    });
    roots.filter(|&(k, _)| k >= 4).fold(f64::NEG_INFINITY, |bound, (_, root)| bound.max(root))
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
        let three_terms = |c: &[f64], at| c[0] * a2[at] + c[2] * a4[at] + c[4] * a6[at];
        let high = times(&a6, &Matrix::from_fn(order, order, |i, j| three_terms(&c[8..], (i, j)))?)?;
        Matrix::from_fn(order, order, |i, j| high[(i, j)] + three_terms(&c[2..], (i, j)) + c[0] * f64::from(i == j))
    };
    let (even, odd) = (series(&coefficients)?, times(a, &series(&coefficients[1..])?)?);
    let at_sign = |sign: f64| Matrix::from_fn(order, order, |i, j| even[(i, j)] + sign * odd[(i, j)]);
    let mut quotient = Matrix::zeros(order, order)?;
    Lu::of(at_sign(-1.0)?.view())?.solve(at_sign(1.0)?.view(), quotient.view_mut())?;
    Ok(quotient)
}

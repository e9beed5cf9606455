//! The matrix exponential: a Padé approximant of exp(a / 2ˢ), squared s times.
//!
//! A fast rate takes many squarings, and exp(a / 2ˢ) then holds a slow one only in the last digits of a number near 1.
//! So a stiff matrix starts from a power series, and the distance of its diagonal from 1 is carried by itself.

use faer::MatRef;

use super::lu::Lu;
use super::matrix::Matrix;
use crate::error::{Result, with_room};

const DEGREE: usize = 13;
/// The size of argument up to which the approximant, and its derivative, are exact to rounding.
const REACH: f64 = 4.0;
/// The same for the power series of that degree.
const SERIES_REACH: f64 = 0.25;
/// Each squaring may double the error of a slow rate. A matrix that takes more than these is stiff.
const MAX_PLAIN_SQUARINGS: i32 = 8;

pub(super) fn exponential(a: MatRef<f64>) -> Result<Matrix> {
    let growth = log2_growth(a)?.min(f64::MAX_EXP.into());
    let squarings_for = |reach: f64| (growth - reach.log2()).ceil().max(0.0) as i32;
    let halved = |times: i32| Matrix::scaled(a, libm::scalbn(1.0, -times));
    let squarings = squarings_for(REACH);
    if squarings > MAX_PLAIN_SQUARINGS {
        let squarings = squarings_for(SERIES_REACH);
        return stiff_exponential(&halved(squarings)?, squarings);
    }
    (0..squarings).try_fold(pade(&halved(squarings)?)?, |power, _| Matrix::product(power.view(), power.view()))
}

/// exp(a), squared so many times. It takes only products, since the pivots of a solve would mix large rows into small.
fn stiff_exponential(a: &Matrix, squarings: i32) -> Result<Matrix> {
    let order = a.view().nrows();
    let mut coefficients = [1.0; DEGREE + 1];
    (2..=DEGREE).for_each(|k| coefficients[k] = coefficients[k - 1] / k as f64);
    coefficients[0] = 0.0;
    let [even, odd] = even_and_odd(a, coefficients)?;
    let mut power = Matrix::zipped([&even, &odd], |[even, odd]| even + odd)?;
    let mut excess: Vec<f64> = (0..order).map(|i| power[(i, i)]).collect();
    (0..order).for_each(|i| power[(i, i)] += 1.0);
    for _ in 0..squarings {
        let mut square = Matrix::product(power.view(), power.view())?;
        for (i, excess) in excess.iter_mut().enumerate() {
            let by_others: f64 = (0..order).filter(|&k| k != i).map(|k| power[(i, k)] * power[(k, i)]).sum();
            *excess = *excess * (2.0 + *excess) + by_others;
            // Far from 1, it is the entry itself that has the digits.
            if excess.abs() < 0.5 {
                square[(i, i)] = 1.0 + *excess;
            } else {
                *excess = square[(i, i)] - 1.0;
            }
        }
        power = square;
    }
    Ok(power)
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
    let [even, odd] = even_and_odd(a, coefficients)?;
    let at_sign = |sign: f64| Matrix::zipped([&even, &odd], |[even, odd]| even + sign * odd);
    let mut quotient = Matrix::zeros(order, order)?;
    Lu::of(at_sign(-1.0)?.view())?.solve(at_sign(1.0)?.view(), quotient.view_mut())?;
    Ok(quotient)
}

/// The sums of the even and of the odd terms of a polynomial in `a`.
fn even_and_odd(a: &Matrix, coefficients: [f64; DEGREE + 1]) -> Result<[Matrix; 2]> {
    let order = a.view().nrows();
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
    Ok([series(&coefficients)?, times(a, &series(&coefficients[1..])?)?])
}

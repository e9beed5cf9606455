//! Integer division is exact on both sides of the size up to which it is done in floats.

use gradstack::{Backend, prelude::*};

#[test]
fn a_remainder_and_a_floored_quotient_are_exact() {
    let around =
        |power: u32| [-1, 0, 1].into_iter().flat_map(move |offset| [1, -1].map(|sign| sign * (1 << power) + offset));
    let mut numbers: Vec<i64> = [2, 26, 49, 50, 51, 53, 62].into_iter().flat_map(around).collect();
    numbers.extend([1, -1, 7, i64::MAX, i64::MIN]);
    let pairs = || numbers.iter().flat_map(|&a| numbers.iter().map(move |&b| (i128::from(a), i128::from(b))));
    let floored = |(a, b): (i128, i128)| (a * b.signum()).div_euclid(b.abs());
    let quotients: Vec<i64> = pairs().map(|pair| floored(pair) as i64).collect();
    let remainders: Vec<i64> = pairs().map(|(a, b)| (a - b * floored((a, b))) as i64).collect();

    let x = Tensor::from_vec(numbers.clone(), [numbers.len()]).unwrap();
    let both = |x: &Tensor| (x.unsqueeze(1).floor_divide(x), x.unsqueeze(1).remainder(x));
    let compiled = Backend::available().iter().map(|&backend| jit(both).backend(backend).call(&x));
    for (quotient, remainder) in compiled.chain([both(&x)]) {
        assert_eq!((&quotient.to_vec(), &remainder.to_vec()), (&quotients, &remainders));
    }
}

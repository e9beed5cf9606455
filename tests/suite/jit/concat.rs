//! Arrays in pieces. A reduction that runs box by box writes only the entries of each box.

use gradstack::prelude::*;

use super::{assert_everywhere, vector};
use crate::common::assert_close;

#[test]
fn the_energy_of_a_periodic_field_is_right_when_compiled() {
    let (n, entry) = (64, |at: usize| (at as f64 * 0.37).powi(2).sin());
    let (plane, all) = (n * n, n * n * n);
    let expected: f64 = (0..all).map(|at| (entry((at + all - plane) % all) - entry(at)).powi(2)).sum();
    let field = vector(all, |at| entry(at as usize)).reshape([n, n, n]);
    assert_everywhere(|u| (u.roll(1, 0) - u).square().sum(), &field, &Tensor::scalar(expected));
}

#[test]
fn long_rows_of_a_rolled_matrix_have_the_right_sums() {
    let rows = vector(20, |row| row + 1.0).unsqueeze(1) * Tensor::ones([20, 9000], DType::F64);
    let expected = vector(20, |row| 9000.0 * (row + 1.0) * ((row + 19.0) % 20.0 + 1.0));
    assert_everywhere(|x| (x.roll(1, 0) * x).sum_dim(1), &rows, &expected);
}

#[test]
fn compiling_thousands_of_shifts_does_not_overflow_the_stack() {
    let shift = || jit(|x: &Tensor| (0..5000).fold(x.clone(), |x, _| x.roll(1, 0))).call(&vector(600, |at| at));
    let shifted = std::thread::Builder::new().stack_size(2 << 20).spawn(shift).unwrap().join().unwrap();
    assert_close(&shifted, &vector(600, |at| (at + 400.0) % 600.0));
}

#[test]
fn one_entry_can_be_followed_through_thousands_of_writes() {
    let moved = |x: &Tensor| (0..5000).fold(x.clone(), |x, _| x.roll(1, 0)).at(0);
    let entry = std::thread::Builder::new().stack_size(2 << 20).spawn(move || jit(moved).call(&vector(600, |at| at)));
    assert_close(&entry.unwrap().join().unwrap(), &Tensor::scalar(400.0));
}

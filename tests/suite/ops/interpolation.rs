//! Interpolation at its knots.

use gradstack::prelude::*;

use crate::common::assert_gives;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

#[test]
fn interpolation_at_a_knot_gives_its_value_whatever_the_next_knot_holds() {
    // The line passes through its knots. This is a table of logarithms with one zero among them.
    let (knots, values) = (tensor![0.0, 1.0, 2.0, 3.0], tensor![5.0, 7.0, -INF, 4.0]);
    let line = |x: &Tensor| x.interp(&knots, &values);
    assert_gives(line, &tensor![1.0, 1.5, 3.0], &[7.0, -INF, 4.0], 0.0);
    assert_gives(|x| grad(|x: &Tensor| line(x).sum()).call(x), &tensor![0.5, 1.0, 3.0], &[2.0, -INF, INF], 0.0);

    let at_knot = |values: &Tensor| Tensor::scalar(1.0).interp(&knots, values);
    assert_gives(at_knot, &tensor![5.0, 7.0, NAN, 4.0], &[7.0], 0.0);
    assert_gives(|values| grad(at_knot).call(values), &values, &[0.0, 1.0, 0.0, 0.0], 0.0);
}

#[test]
fn interpolation_between_equal_values_gives_that_value() {
    // The line is level.
    for value in [0.9, f64::MAX, INF] {
        let line = |x: &Tensor| x.interp(&tensor![0.0, 1.0], &tensor![value, value]);
        assert_gives(line, &Tensor::linspace(0.0, 1.0, 11), &[value; 11], 0.0);
    }
}

#[test]
fn interpolation_takes_a_table_that_descends_and_none_without_order() {
    let (x, values) = (tensor![0.0, 1.5, 2.75, 4.0], tensor![30.0, 20.0, 10.0]);
    assert_gives(|knots| x.interp(knots, &values), &tensor![3.0, 2.0, 1.0], &[10.0, 15.0, 27.5, 30.0], 0.0);
    let is_nan = |knots: &Tensor| vmap(|knots: &Tensor| x.interp(knots, &values).isnan().all()).call(knots);
    assert_gives(is_nan, &tensor![[1.0, 3.0, 2.0], [1.0, NAN, 3.0], [1.0, 2.0, 3.0]], &[1.0, 1.0, 0.0], 0.0);
}

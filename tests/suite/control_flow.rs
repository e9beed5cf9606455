use crate::common::assert_close;
use gradstack::{Randomness, prelude::*, random};

#[test]
fn the_branch_not_taken_does_not_poison_the_gradient() {
    let f = |x: &Tensor| cond(&x.gt(0.0), || x.sqrt(), || -x);
    let xs = tensor![4.0, -1.0];
    assert_close(&vmap(grad(f)).call(&xs), &tensor![0.25, -1.0]);
    assert_close(&grad(|xs: &Tensor| vmap(f).call(xs).sum()).call(&xs), &tensor![0.25, -1.0]);
}

#[test]
fn a_guard_protects_its_branch_under_vmap() {
    let f = |x: &Tensor| cond(&x.gt(0.0), || while_loop(x, |y| y.lt(10.0), |y| y * 2.0), || x.clone());
    assert_close(&vmap(f).call(&tensor![3.0, -1.0]), &tensor![12.0, -1.0]);
}

#[test]
fn backward_sees_the_noise_that_forward_drew() {
    // Linear in `x`, so at 1 the gradient equals the value, whatever was drawn.
    let noisy = |x: &Tensor| for_loop(3, x, |_, y| y * random::randn([], DType::F64));
    let f = vmap(grad_and_value(checkpoint(noisy))).randomness(Randomness::Different);
    let (slopes, values) = f.call(&tensor![1.0, 1.0]);
    assert_close(&slopes, &values);
    assert!(values.at(0).item::<f64>() != values.at(1).item::<f64>());
}

#[test]
fn scan_differentiates_by_what_its_body_captures() {
    let horner = |x: &Tensor| scan(&x.zeros_like(), &tensor![1.0, 2.0, 3.0], |acc, c| (acc * x + c, ())).0;
    assert_close(&vmap(grad(horner)).call(&tensor![0.0, 2.0]), &tensor![2.0, 6.0]);
}

#[test]
fn reverse_mode_goes_through_a_loop_whose_length_differs_by_example() {
    let f = |x: &Tensor| while_loop(x, |y| y.lt(10.0), |y| y * x);
    let xs = tensor![2.0, 3.0, 11.0];
    assert_close(&vmap(f).call(&xs), &tensor![16.0, 27.0, 11.0]);
    assert_close(&vmap(grad(f)).call(&xs), &tensor![32.0, 27.0, 1.0]);
}

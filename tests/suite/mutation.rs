use crate::common::assert_close;
use gradstack::prelude::*;

fn bordered(x: &Tensor) -> Tensor {
    let mut out = Tensor::zeros([2, 3], DType::F64);
    out.view_mut().transpose(0, 1).slice(s![1.., 0]).assign(x.square());
    let mut row = out.slice_mut(s![1, ..]);
    row += x.at(0);
    out
}

#[test]
fn a_write_never_shows_through_a_clone() {
    let mut x = tensor![1.0, 2.0];
    let before = x.clone();
    x.slice_mut(s![0]).assign(9.0);
    assert_close(&x, &tensor![9.0, 2.0]);
    assert_close(&before, &tensor![1.0, 2.0]);
}

#[test]
fn batched_and_differentiated_values_can_be_written_into_a_plain_buffer() {
    let xs = tensor![[1.0, 2.0], [3.0, 4.0]];
    assert_close(&vmap(bordered).call(&xs).at(1), &tensor![[0.0, 9.0, 16.0], [3.0, 3.0, 3.0]]);
    let grads = vmap(grad(|x: &Tensor| bordered(x).sum())).call(&xs);
    assert_close(&grads, &tensor![[5.0, 4.0], [9.0, 8.0]]);
}

#[test]
fn overwriting_a_value_that_backward_needs_is_fine() {
    let f = |x: &Tensor| {
        let mut y = x.exp();
        y *= 2.0;
        y
    };
    assert_close(&grad(f).call(&Tensor::scalar(0.0)), &Tensor::scalar(2.0));
}

#[test]
fn functionalize_removes_mutations_and_on_request_views() {
    let x = tensor![1.0, 2.0];
    assert!(trace(bordered).call(&x).ops().any(|op| op.is_mutation()));

    let pure = trace(functionalize(bordered)).call(&x);
    assert!(!pure.ops().any(|op| op.is_mutation()));
    assert_close(&pure.run(std::slice::from_ref(&x)).unwrap()[0], &bordered(&x));

    let copies = trace(functionalize(bordered).remove_views()).call(&x);
    assert!(!copies.ops().any(|op| op.is_mutation() || op.is_view()));
}

#[test]
fn a_function_that_changes_its_argument_becomes_pure() {
    let step = functionalize_mut(|state: &mut Tensor| {
        let before = state.sum();
        *state *= 2.0;
        before
    });
    let (states, sums) = vmap(step).call(&tensor![[1.0, 2.0], [3.0, 4.0]]);
    assert_close(&states, &tensor![[2.0, 4.0], [6.0, 8.0]]);
    assert_close(&sums, &tensor![3.0, 7.0]);
}

#[test]
fn a_mask_protects_what_was_written() {
    let f = |x: &Tensor| {
        let mut y = Tensor::zeros([2], DType::F64);
        y.slice_mut(s![0]).assign(x.sqrt());
        y.slice_mut(s![1]).assign(x.pow(1.5));
        y *= 2.0;
        x.gt(0.0).if_else(y, x).sum()
    };
    assert_close(&vmap(grad(f)).call(&tensor![4.0, -1.0]), &tensor![6.5, 2.0]);
}

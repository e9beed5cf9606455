//! Writes through views, by index and by mask: what they do, how they fail, their derivatives, and `functionalize`.

use gradstack::ErrorKind::{self, DType as BadDType, Dim, Index, Shape};
use gradstack::prelude::*;

use crate::common::{assert_close, assert_raises};

fn grid() -> Tensor {
    tensor![[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]
}

fn after(write: impl Fn(&mut Tensor)) -> Tensor {
    let mut x = grid();
    write(&mut x);
    x
}

#[test]
fn each_operator_writes_with_broadcasting_and_promotion() {
    assert_eq!(after(|x| *x += tensor![1, 2, 3]), grid() + tensor![1.0, 2.0, 3.0]);
    assert_eq!(after(|x| *x -= 1), grid() - 1.0);
    assert_eq!(after(|x| *x *= tensor![[true], [false]]), tensor![[0.0, 1.0, 2.0], [0.0, 0.0, 0.0]]);
    assert_eq!(after(|x| *x /= 2.0_f32), grid() / 2.0);
    assert_eq!(after(|x| x.fill(7)), Tensor::full([2, 3], 7.0));
    assert_eq!(after(|x| *x += Tensor::symbolic_zero()), grid());
}

#[test]
fn a_write_reaches_the_tensor_through_any_chain_of_views() {
    assert_eq!(after(|x| x.slice_mut(s![.., ..;-2]).assign(tensor![8, 9])), tensor![[9.0, 1.0, 8.0], [9.0, 4.0, 8.0]]);
    assert_eq!(after(|x| x.view_mut().diagonal().sub_(1)), tensor![[-1.0, 1.0, 2.0], [3.0, 3.0, 5.0]]);
    assert_eq!(after(|x| x.view_mut().select(1, -1).at(0).div_(4)), tensor![[0.0, 1.0, 0.5], [3.0, 4.0, 5.0]]);
    let by_columns = |x: &mut Tensor| x.view_mut().permute([1, 0]).reshape([-1]).slice(s![1..4]).mul_(10);
    assert_eq!(after(by_columns), tensor![[0.0, 10.0, 2.0], [30.0, 40.0, 5.0]]);
    let masked = |x: &mut Tensor| x.view_mut().at(1).masked_fill_(&tensor![true, false, true], 0);
    assert_eq!(after(masked), tensor![[0.0, 1.0, 2.0], [0.0, 4.0, 0.0]]);
}

#[test]
fn a_value_that_shares_the_tensors_storage_is_read_before_the_write() {
    let mut x = Tensor::arange(0..100);
    let earlier = x.slice(s![..-1]);
    x.slice_mut(s![1..]).assign(earlier);
    assert_eq!(x, Tensor::arange(-1..99).relu());
}

#[test]
fn a_write_to_a_broadcast_tensor_changes_only_its_target() {
    let mut x = tensor![1, 2].expand([2, 2]);
    x.slice_mut(s![0, 0]).fill(9);
    assert_eq!(x, tensor![[9, 2], [1, 2]]);
}

#[test]
fn writes_by_index_overwrite_or_accumulate() {
    let twice = tensor![2, 2];
    assert_eq!(after(|x| x.index_copy_(1, &twice, tensor![7, 8])), tensor![[0.0, 1.0, 8.0], [3.0, 4.0, 8.0]]);
    assert_eq!(after(|x| x.index_add_(1, &twice, 1)), tensor![[0.0, 1.0, 4.0], [3.0, 4.0, 7.0]]);
    assert_eq!(after(|x| x.scatter_(0, &tensor![[1, 0]], 9)), tensor![[0.0, 9.0, 2.0], [9.0, 4.0, 5.0]]);
    assert_eq!(after(|x| x.scatter_add_(-1, &tensor![[0], [1]], 1)), tensor![[1.0, 1.0, 2.0], [3.0, 5.0, 5.0]]);
}

#[test]
fn a_failed_write_leaves_the_tensor_as_it_was() {
    type Write = fn(&mut Tensor);
    let failures: [(ErrorKind, &str, Write); 10] = [
        (Shape, "f64[2, 2, 3]", |x| *x += Tensor::ones([2, 2, 3], DType::F64)),
        (Shape, "assign", |x| x.slice_mut(s![0]).assign(tensor![1.0, 2.0])),
        (Shape, "fill", |x| x.fill(tensor![1.0, 2.0, 3.0])),
        (Shape, "masked_fill_", |x| x.masked_fill_(&tensor![true, false], 0.0)),
        (Shape, "reshape", |x| x.view_mut().reshape([4]).fill(0)),
        (BadDType, "f32", |x| *x *= tensor![1.0_f32]),
        (Dim, "transpose", |x| x.view_mut().transpose(0, 2).fill(0)),
        (Index, "slice", |x| x.slice_mut(s![2]).fill(0)),
        (Index, "index_copy_", |x| x.index_copy_(1, &tensor![0, 3], 9.0)),
        (Index, "scatter_add_", |x| x.scatter_add_(0, &tensor![[0, -1]], 9.0)),
    ];
    for (kind, part, write) in failures {
        let attempt = |x: &Tensor| {
            let mut y = x * 1.0;
            assert_raises(kind, &[part], || write(&mut y));
            y
        };
        assert_eq!(attempt(&grid()), grid());
        assert_eq!(vmap(attempt).call(&grid().unsqueeze(0)).at(0), grid());
        assert_eq!(grad(|x: &Tensor| attempt(x).sum()).call(&grid()), grid().ones_like());
    }
    let mut counts = tensor![1, 2];
    assert_raises(BadDType, &["to_dtype"], || counts += 0.5);
    assert_raises(BadDType, &["to_dtype"], || counts /= 2);
    assert_eq!(counts, tensor![1, 2]);
}

#[test]
fn every_write_is_a_mutation_with_the_derivatives_of_its_pure_form() {
    type Pair = (fn(&mut Tensor, &Tensor), fn(&Tensor, &Tensor) -> Tensor);
    let pairs: [Pair; 7] = [
        (|x, v| *x *= v, |x, v| x * v),
        (|x, v| *x /= v, |x, v| x / v),
        (|x, v| x.view_mut().at(0).assign(v), |x, v| Tensor::stack(&[v.clone(), x.at(1)], 0)),
        (|x, v| x.slice_mut(s![.., ..;-1]).sub_(v), |x, v| x - v.flip(0)),
        (|x, v| x.masked_fill_(&x.gt(2.0), v), |x, v| x.gt(2.0).if_else(v, x)),
        (|x, v| x.index_add_(0, &tensor![1, 1], v), |x, v| x + tensor![[0.0], [2.0]] * v),
        (|x, v| x.index_copy_(0, &tensor![0, 0], v), |x, v| Tensor::stack(&[v.clone(), x.at(1)], 0)),
    ];
    let (at, values) = ((grid(), tensor![1.5, -2.0, 0.5]), grid() + 1.0);
    for (write, pure) in pairs {
        let written = |(x, v): &(Tensor, Tensor)| {
            let mut y = x.square();
            write(&mut y, v);
            y.sin()
        };
        let computed = |(x, v): &(Tensor, Tensor)| pure(&x.square(), v).sin();
        assert!(trace(written).call(&at).ops().any(|op| op.is_mutation()));
        assert_close(&jacfwd(jacrev(written)).call(&at).ravel(), &jacfwd(jacrev(computed)).call(&at).ravel());
        let into_plain =
            |f: &dyn Fn(&(Tensor, Tensor)) -> Tensor| vmap(|v: &Tensor| f(&(grid(), v.clone()))).call(&values);
        assert_close(&into_plain(&written), &into_plain(&computed));
    }
}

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

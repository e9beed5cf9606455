//! A transform of a compiled function means that transform of the function.

use gradstack::modes::{FlopCounter, with_mode};
use gradstack::{ErrorKind, Randomness, prelude::*, random};

use super::normal;
use crate::common::{Log, assert_close, assert_raises};

type Scalar<'a> = &'a dyn Func<(Tensor,), Output = Tensor>;

/// It has results that the backward pass keeps, others that it computes again, a loop and a branch.
fn model(x: &Tensor) -> Tensor {
    let hidden = normal(1, &[9, 9], DType::F64).matmul(x).tanh();
    let looped = for_loop(3, &hidden, |_, y| (y * x).sin());
    let matrix = Tensor::eye(9, DType::F64) + x.outer(x);
    cond(&x.at(0).gt(0.0), || looped.logsumexp(), || matrix.solve(&hidden).sum()) * x.norm()
}

#[test]
fn every_nesting_agrees_with_eager_code() {
    let (x, xs) = (normal(2, &[9], DType::F64), normal(3, &[4, 9], DType::F64));
    let nestings: [&dyn Fn(Scalar) -> Tensor; 10] = [
        &|f| grad(f).call(&x),
        &|f| jvp(f, &x, &xs.at(0)).1,
        &|f| vmap(f).chunk_size(3).call(&xs),
        &|f| vmap(grad(f)).call(&xs),
        &|f| grad(|xs: &Tensor| vmap(f).call(xs).square().sum()).call(&xs),
        &|f| hessian(f).call(&x),
        &|f| jacrev(grad(f)).call(&x),
        &|f| linearize(f, &x).1.call(&x),
        &|f| grad(functionalize(f)).call(&x),
        &|f| grad(|x: &Tensor| f.call(x) * f.call(&x.sin()) + x.sum()).call(&x),
    ];
    let compiled = jit(model);
    for nesting in nestings {
        let expected = nesting(&model);
        (0..2).for_each(|_| assert_close(&nesting(&compiled), &expected));
    }
}

#[test]
fn a_result_that_is_not_used_gives_nothing() {
    let f = jit(|x: &Tensor, y: &Tensor| (x * 3.0, (x * y).sqrt()));
    let through_callback = |x: &Tensor| f.call(x, &gradstack::callback(x, x, |x| Ok(x.clone()))).0;
    assert_close(&grad(through_callback).call(&Tensor::scalar(0.0)), &Tensor::scalar(3.0));
}

#[test]
fn a_gradient_is_whole_and_has_plain_zeros_however_its_primal_is_used() {
    let (f, x) = (jit(|a: &Tensor, b: &Tensor| a.at(0) * b.at(0)), tensor![3.0, 5.0]);
    let constant = x.clone();
    let uses: [(Scalar, f64); 3] = [
        (&|x: &Tensor| f.call(x, &constant), 3.0),
        (&|x: &Tensor| f.call(x, x), 6.0),
        (&|x: &Tensor| f.call(x, &constant) + x.at(0), 4.0),
    ];
    for (f, slope) in uses {
        assert_eq!(1.0 / grad(f).call(&x), tensor![1.0 / slope, f64::INFINITY]);
    }
}

#[test]
fn no_graph_holds_it_and_a_mode_sees_inside_it() {
    let (f, x) = (jit(Tensor::sin), Tensor::scalar(1.0));
    let pullback = vjp(&f, &x).1;
    for graph in [trace(grad(&f)).call(&x), trace(&pullback).call(&x)] {
        assert!(graph.ops().any(|op| op.name() == "cos") && graph.ops().all(|op| op.name() != "jit"));
    }
    let counter = FlopCounter::default();
    assert_close(&with_mode(counter.clone(), || pullback.call(&x)), &x.cos());
    assert!(counter.total() > 0);
}

#[test]
fn it_draws_what_the_function_draws() {
    let noisy = |x: &Tensor| for_loop(2, &(x * random::randn([], DType::F64)), |_, y| y * random::rand([], DType::F64));
    let (compiled, xs) = (jit(noisy), tensor![1.0, 2.0, 3.0]);
    for randomness in [Randomness::Same, Randomness::Different] {
        let run = |f: Scalar| {
            random::manual_seed(5);
            let slopes = vmap(grad(f)).randomness(randomness).chunk_size(2).call(&xs);
            Tensor::cat(&[slopes, grad(f).call(&xs.at(0)).unsqueeze(0), random::rand([1], DType::F64)], 0)
        };
        (0..2).for_each(|_| assert_close(&run(&compiled), &run(&noisy)));
    }
    assert_raises(ErrorKind::Transform, &["randomness"], || vmap(&compiled).call(&xs));
}

#[test]
fn a_callback_runs_once_for_each_example_of_each_call() {
    let log = Log::default();
    let f = jit(|x: &Tensor| {
        let log = log.clone();
        let factor = gradstack::callback(&x.detach(), x, move |x| {
            log.push(x.item::<f64>());
            Ok(x * 2.0)
        });
        x * factor
    });
    for _ in 0..2 {
        assert_close(&vmap(grad(&f)).call(&tensor![1.0, 2.0]), &tensor![2.0, 4.0]);
        assert_eq!(log.take(), [1.0, 2.0]);
    }
}

#[test]
fn a_hook_sees_the_gradient_from_outside_the_function_too() {
    let f = jit(|x: &Tensor| {
        x.register_hook(|gradient| Some(gradient * 10.0));
        x * 2.0
    });
    assert_close(&vmap(grad(|x: &Tensor| f.call(x) + x)).call(&tensor![1.0]), &tensor![30.0]);
}

#[test]
fn an_error_names_the_line_and_the_example() {
    let matrices = tensor![1.0, 2.0, 3.0, -1.0].reshape([4, 1, 1]);
    let factor = |a: &Tensor| a.cholesky().sum();
    let compiled = jit(factor);
    for chunk_size in [2, 4] {
        let fail =
            |f: Scalar| assert_raises(ErrorKind::Linalg, &[], || vmap(grad(f)).chunk_size(chunk_size).call(&matrices));
        let (found, expected) = (fail(&compiled), fail(&factor));
        assert_eq!((found.to_string(), found.location()), (expected.to_string(), expected.location()));
    }
}

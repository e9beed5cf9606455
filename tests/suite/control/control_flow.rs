use gradstack::prelude::*;
use gradstack::{ErrorKind, Randomness, Result, check, random, switch};

use crate::common::{Log, assert_close, assert_raises};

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

#[test]
fn a_loop_draws_what_the_unrolled_loop_draws() {
    let step = |y: &Tensor| y * random::randn([], DType::F64) + random::rand([], DType::F64);
    let run = |f: &dyn Func<(Tensor,), Output = Tensor>| {
        random::manual_seed(3);
        (vmap(f).randomness(Randomness::Different).call(&tensor![1.0, 2.0]), random::rand([], DType::F64))
    };
    let unrolled = run(&|x: &Tensor| (0..6).fold(x.clone(), |y, _| step(&y)));
    let nested = run(&|x: &Tensor| for_loop(2, x, |_, y| for_loop(3, y, |_, y| checkpoint(step).call(y))));
    assert_close(&nested.0, &unrolled.0);
    assert_eq!(nested.1, unrolled.1);
}

#[test]
fn a_while_loop_draws_afresh_and_its_gradient_sees_the_same_draws() {
    let grow = |(y, total): &(Tensor, Tensor)| {
        let noise = random::rand([], DType::F64);
        (y * (1.0 + &noise), total + noise)
    };
    let f = |x: &Tensor| while_loop(&(x.clone(), x.zeros_like()), |state| state.1.lt(2.0), grow).0;
    random::manual_seed(1);
    let (slopes, values) = vmap(grad_and_value(f)).randomness(Randomness::Different).call(&tensor![1.0, 1.0]);
    assert_close(&slopes, &values);
    assert!(values.at(0) != values.at(1));
    assert_raises(ErrorKind::Transform, &["randomness"], || vmap(f).call(&tensor![1.0]));
}

#[test]
fn a_guard_protects_against_a_bad_index_and_a_singular_matrix() {
    let table = tensor![10.0, 20.0];
    let look_up = |i: &Tensor| cond(&i.lt(2), || table.index_select(0, &i.unsqueeze(0)).sum(), || Tensor::scalar(0.0));
    assert_close(&vmap(look_up).call(&tensor![7_i64, 1]), &tensor![0.0, 20.0]);
    assert_close(&vmap(vmap(look_up)).call(&tensor![[7_i64, 9], [0, 5]]), &tensor![[0.0, 0.0], [10.0, 0.0]]);
    assert_eq!(vmap(look_up).call(&Tensor::zeros([0], DType::I64)).shape(), [0]);

    let inverse = |a: &Tensor| cond(&a.det().not_equal(0.0), || a.inv().sum(), || a.sum());
    assert_close(&vmap(grad(inverse)).call(&tensor![[[0.0]], [[2.0]]]), &tensor![[[1.0]], [[-0.25]]]);
}

#[test]
fn no_gradient_leaks_between_examples_or_from_an_unused_capture() {
    let shared =
        |w: &Tensor| vmap(|x: &Tensor| cond(&x.ge(0.0), || (w * x).sqrt(), || w * x)).call(&tensor![1.0, -1.0]).sum();
    assert_eq!(grad(shared).call(&Tensor::scalar(0.0)), Tensor::scalar(f64::INFINITY));

    let computed_outside = |x: &Tensor| {
        let root = x.sqrt();
        cond(&x.gt(0.0), || root.clone(), || -x)
    };
    let xs = tensor![4.0, -1.0];
    assert_close(&vmap(grad(computed_outside)).call(&xs), &tensor![0.25, -1.0]);
    assert_close(&grad(|xs: &Tensor| vmap(computed_outside).call(xs).sum()).call(&xs), &tensor![0.25, -1.0]);

    let masked = |x: &Tensor| x.gt(0.0).if_else(checkpoint(Tensor::sqrt).call(x), -x);
    assert_close(&vmap(grad(masked)).call(&xs), &tensor![0.25, -1.0]);
}

#[test]
fn callbacks_run_once_for_each_example_that_is_really_there() {
    let log = Log::default();
    let step = |y: &Tensor| {
        let log = log.clone();
        gradstack::callback(y, &(), move |y| {
            log.push(y.item::<f64>());
            Ok(())
        });
        y * 2.0
    };
    let f = |x: &Tensor| while_loop(x, |y| y.lt(4.0), step);
    assert_close(&vmap(grad(f)).call(&tensor![1.0, 5.0, 3.0]), &tensor![4.0, 1.0, 2.0]);
    assert_eq!(log.take(), [1.0, 3.0, 2.0]);
}

#[test]
fn a_while_loop_has_derivatives_of_any_order_in_any_mode() {
    // These are x⁴, x³ and x.
    let (f, xs) = (|x: &Tensor| while_loop(x, |y| y.lt(10.0), |y| y * x), tensor![2.0, 3.0, 11.0]);
    let curvatures = tensor![48.0, 18.0, 0.0];
    assert_close(&vmap(hessian(f)).call(&xs), &curvatures);
    assert_close(&grad(grad(f)).call(&xs.at(0)), &curvatures.at(0));
    assert_close(&jit(grad(grad(f))).call(&xs.at(0)), &curvatures.at(0));
    assert_close(&vmap(grad(grad(f))).call(&xs), &curvatures);
    assert_close(&jit(vmap(grad(grad(f)))).call(&xs), &curvatures);
    assert_close(&grad(|xs: &Tensor| vmap(grad(f)).call(xs).sum()).call(&xs), &curvatures);
    assert_close(&vmap(grad(grad(grad(f)))).call(&xs), &tensor![48.0, 6.0, 0.0]);
}

#[test]
fn reverse_over_reverse_through_a_while_loop_is_that_of_the_unrolled_loop() {
    let step = |p: &Tensor, (u, v): &(Tensor, Tensor), bends: bool| {
        let u = (u * p.at(0) + v).sin();
        if bends {
            // The backward pass is then not linear in the cotangents.
            u.register_hook(|gradient| Some(gradient.tanh()));
        }
        (&u * v, v.cos() * p.at(1) + u)
    };
    for (steps, bends) in [(0, false), (3, false), (3, true), (70, false)] {
        let start = |p: &Tensor| (p.at(2), p.at(0).exp());
        let looped = |p: &Tensor| {
            let counted = (Tensor::scalar(0_i64), start(p));
            let (_, (u, v)) = while_loop(&counted, |(i, _)| i.lt(steps), |(i, state)| (i + 1, step(p, state, bends)));
            u * v.square()
        };
        let unrolled = |p: &Tensor| {
            let (u, v) = (0..steps).fold(start(p), |state, _| step(p, &state, bends));
            u * v.square()
        };
        let p = tensor![0.3, 0.7, -0.4];
        assert_close(&jacrev(grad(looped)).call(&p), &jacrev(grad(unrolled)).call(&p));
    }
}

#[test]
fn a_hook_in_a_branch_gives_shared_weights_nothing_from_examples_that_are_not_there() {
    let shifted = |y: Tensor| {
        y.register_hook(|gradient| Some(gradient + 1.0));
        y
    };
    let f = |w: &Tensor, x: &Tensor| cond(&x.gt(0.0), || shifted(w * x), || x.clone());
    let total = |w: &Tensor| vmap(f).in_dims((None, 0)).call(w, &tensor![3.0, -1.0]).sum();
    assert_close(&grad(total).call(&Tensor::scalar(1.0)), &Tensor::scalar(6.0));
}

#[test]
fn a_hook_on_an_unchanged_carry_fires_at_each_step() {
    let step = |_: &Tensor, y: &Tensor| {
        y.register_hook(|gradient| Some(gradient * 2.0));
        y.clone()
    };
    assert_close(&grad(|x: &Tensor| for_loop(3, x, step)).call(&Tensor::scalar(1.0)), &Tensor::scalar(8.0));
}

#[test]
fn a_cached_loop_reports_an_error_at_its_own_line() {
    let (table, zero) = (tensor![1.0, 2.0], Tensor::scalar(0.0));
    let first = || for_loop(64, &zero, |i, sum| sum + table.index_select(0, &i.unsqueeze(0)).sum());
    let second = || for_loop(64, &zero, |i, sum| sum + table.index_select(0, &i.unsqueeze(0)).sum());
    let line = |f: &dyn Fn() -> Tensor| assert_raises(ErrorKind::Index, &[], f).location().unwrap().line();
    assert_eq!(line(&first) + 1, line(&second));
}

#[test]
fn a_graph_does_not_grow_with_the_number_of_steps() {
    let size = |steps| {
        let f = |x: &Tensor| for_loop(steps, x, |_, y| (y * x).sin());
        trace(vmap(hessian(f))).call(&tensor![1.0, 2.0]).ops().count()
    };
    assert_eq!(size(3), size(3000));
}

#[test]
fn loops_of_no_steps_and_of_dynamic_length() {
    let f = |xs: &Tensor| {
        let (product, partial) = gradstack::scan_reverse(&Tensor::scalar(1.0), xs, |p, x| (p * x, p * x));
        product + partial.sum()
    };
    let graph = trace(grad(f)).dynamic(0, 0, "n").call(&tensor![1.0]);
    assert_close(&graph.run(&[tensor![2.0, 3.0]]).unwrap()[0], &tensor![6.0, 5.0]);
    assert_eq!(graph.run(&[Tensor::zeros([0], DType::F64)]).unwrap()[0].shape(), [0]);
}

#[test]
fn a_carry_that_does_not_depend_on_the_input_is_not_differentiated() {
    // The slope of the root is infinite at 0, so a zero tangent for the clock would give NaN.
    let f = |x: &Tensor| for_loop(2, &(Tensor::scalar(0.0), x.clone()), |_, (t, y)| (t + 1.0, y + t.sqrt())).1;
    let one = Tensor::scalar(1.0);
    assert_eq!([grad(f).call(&one), jvp(f, &one, &one).1], [one.clone(), one]);
}

#[test]
fn a_long_chain_of_branches_is_transformed_in_polynomial_time() {
    fn piecewise(piece: usize, x: &Tensor) -> Tensor {
        if piece == 30 { x.clone() } else { cond(&x.lt(piece), || x.square() * piece, || piecewise(piece + 1, x)) }
    }
    let curvature = vmap(hessian(|x: &Tensor| piecewise(1, x)));
    assert_close(&curvature.call(&tensor![0.5, 27.5, 99.0]), &tensor![2.0, 56.0, 0.0]);
}

#[test]
fn switch_runs_only_the_branch_that_is_named() -> Result<()> {
    let f = |x: &Tensor, kind: &Tensor| {
        switch(kind, &[&|| x.sqrt(), &|| x.pow(3), &|| x.reshape([1, 1]).inv().sum(), &|| -x, &|| x.exp()])
    };
    let (xs, kinds) = (tensor![4.0, 0.0, 2.0, -1.0, 0.0], Tensor::arange(0..5));
    assert_close(&jit(vmap(grad(f))).call(&xs, &kinds), &tensor![0.25, 0.0, -0.25, -1.0, 1.0]);
    check(|x: &Tensor| vmap(f).call(x, &kinds)).order(2).call(&(xs.abs() + 1.0))?;
    for kind in [-1, 5].map(Tensor::scalar) {
        assert_raises(ErrorKind::Index, &["out of range"], || f(&xs.at(0), &kind));
        assert_raises(ErrorKind::Index, &["out of range"], || jit(f).call(&xs.at(0), &kind));
    }
    assert_raises(ErrorKind::Shape, &["branch 2"], || {
        switch(&kinds.at(0), &[&|| xs.at(0), &|| xs.at(1), &|| xs.clone()])
    });
    Ok(())
}

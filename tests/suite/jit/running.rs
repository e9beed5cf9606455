//! Effects, errors, control flow and threads in compiled code.

use std::sync::{Arc, Mutex};

use gradstack::{Backend, ErrorKind, callback, prelude::*, random, scan_reverse};

use super::{check, normal};
use crate::common::{assert_close, assert_raises};

#[test]
fn reverse_mode_through_a_while_loop_compiles() {
    let f = |x: &Tensor| while_loop(x, |y| y.lt(10.0), |y| y * x);
    assert_close(&jit(vmap(grad(f))).call(&tensor![2.0, 3.0, 11.0]), &tensor![32.0, 27.0, 1.0]);
}

#[test]
fn random_numbers_are_drawn_afresh_and_follow_the_seed() {
    // A determinant of 0 makes the compiled code start over, which must not draw twice.
    let noisy = |x: &Tensor| (random::randn([], DType::F64).exp() * x).det() + random::randn([], DType::F64);
    let compiled = jit(noisy);
    for x in [Tensor::eye(2, DType::F64), Tensor::ones([2, 2], DType::F64)] {
        random::manual_seed(7);
        let expected = [noisy(&x), noisy(&x)];
        random::manual_seed(7);
        expected.iter().for_each(|expected| assert_close(&compiled.call(&x), expected));
        assert_ne!(expected[0], expected[1]);
    }
}

#[test]
fn callbacks_run_once_each_in_program_order() {
    let log = Arc::new(Mutex::new(vec![]));
    let note = |x: &Tensor| {
        let log = log.clone();
        callback(x, &(), move |x: &Tensor| {
            log.lock().unwrap().push(x.item::<f64>());
            Ok(())
        });
    };
    let f = jit(|x: &Tensor| {
        note(&x.exp().sum().log().floor());
        note(&x.det());
        for_loop(2, x, |i, x| {
            note(&i.to_dtype(DType::F64));
            note(&Tensor::scalar(7.0));
            x.clone()
        });
        cond(&x.sum().lt(0.0), || note(&x.sum()), || note(&-x.sum()));
    });
    f.call(&Tensor::ones([2, 2], DType::F64));
    assert_eq!(*log.lock().unwrap(), [2.0, 0.0, 0.0, 7.0, 1.0, 7.0, -4.0]);
}

#[test]
fn an_error_has_eager_codes_kind_and_line() {
    type Faulty = fn(&Tensor, &Tensor) -> Tensor;
    let cases: [(ErrorKind, Faulty); 7] = [
        (ErrorKind::Index, |x, i| x.index_select(0, i)),
        (ErrorKind::Index, |x, i| x.index_add(0, &-i, &x.narrow(0, 0, 1))),
        (ErrorKind::Index, |x, i| (x.index_select(0, i), x.sin()).1),
        (ErrorKind::Value, |_, i| i.remainder(i - i)),
        (ErrorKind::Linalg, |x, _| (-x).cholesky()),
        (ErrorKind::Linalg, |x, _| x.solve(x)),
        (ErrorKind::Linalg, |x, _| for_loop(3, x, |_, y| y.inv())),
    ];
    for ((kind, f), size) in cases.into_iter().flat_map(|case| [(case, 3), (case, 40)]) {
        let (x, index) = (Tensor::ones([size, size], DType::F64), tensor![size as i64]);
        let eager = assert_raises(kind, &[], || f(&x, &index));
        for &backend in Backend::available() {
            let compiled = assert_raises(kind, &[], || jit(f).backend(backend).call(&x, &index));
            assert_eq!(compiled.location(), eager.location());
        }
    }
}

#[test]
fn a_branch_that_is_not_taken_cannot_fail() {
    let f = |x: &Tensor, i: &Tensor| cond(&i.lt(3).all(), || x.index_select(0, i), || x.narrow(0, 0, 1));
    assert_eq!(jit(f).call(&tensor![1.0, 2.0, 3.0], &tensor![9_i64]), tensor![1.0]);
}

#[test]
fn scans_of_any_length_carry_swap_and_stack() {
    for (length, width) in [(0, 3), (1, 3), (2, 0), (5, 1), (6, 70), (7, 9000)] {
        let inputs = [normal(1, &[width], DType::F64), normal(2, &[length, width], DType::F64)];
        check(&inputs, &|x| {
            let step = |(a, b, n): &(Tensor, Tensor, Tensor), row: &Tensor| {
                let next = (a * row).tanh() + b.flip(0) * x[0].cos();
                ((next.clone(), a.clone(), n + 1), (next, row.clone(), x[0].exp(), n.gt(2)))
            };
            let start = (x[0].clone(), x[0].zeros_like(), Tensor::scalar(0_i64));
            let plain = scan(&x[0], &x[1], |a, row| ((a + row).sin(), a.clone()));
            (scan(&start, &x[1], step), scan_reverse(&start, &x[1].flip(0), step), plain).leaves()
        });
    }
}

#[test]
fn a_loop_may_write_to_its_carry_at_a_moving_index() {
    check(&[normal(1, &[100], DType::F64)], &|x| {
        let step =
            |i: &Tensor, y: &Tensor| y.index_add(0, &(i + 1).reshape([1]), &y.index_select(0, &i.reshape([1])).sin());
        vec![for_loop(50, &x[0], step), x[0].clone()]
    });
}

#[test]
fn long_eager_loops_keep_their_values_and_their_nans() {
    let x = tensor![0.5, f64::INFINITY];
    let step = |y: &Tensor| y.tanh() + &x * 0.0 + y * 0.0;
    let expected = (0..200).fold(x.clone(), |y, _| step(&y));
    let found = for_loop(200, &x, |_, y| step(y));
    assert!(found.at(0) == expected.at(0) && found.at(1).item::<f64>().is_nan());

    let power = |x: &Tensor| while_loop(x, |y| y.lt(1.01_f64.powf(149.5)), |y| y * x);
    let (slope, value) = grad_and_value(power).call(&Tensor::scalar(1.01));
    assert_close(&value, &Tensor::scalar(1.01_f64.powi(150)));
    assert_close(&slope, &Tensor::scalar(150.0 * 1.01_f64.powi(149)));
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let x = normal(1, &[3000, 70], DType::F32);
    let run = || jit(|x: &Tensor| (x.tanh().sum_dim(0), x.t().matmul(x), x.exp().sum())).call(&x);
    let in_pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(run);
    assert!([1, 3, 16].into_iter().all(|threads| in_pool(threads) == run()));
}

#[test]
fn threads_do_not_race_where_a_sum_and_overlapping_adds_share_a_kernel() {
    let (x, w) = (normal(1, &[100_000], DType::F64), normal(2, &[5], DType::F64));
    let filtered = |x: &Tensor| x.unfold(0, 5, 1).matmul(&w).square().sum();
    let wide = |x: &Tensor| x.narrow(0, 0, 30_000).unfold(0, 33, 1).sin().sum();
    for f in [&wide as &(dyn Fn(&Tensor) -> Tensor + Sync), &filtered] {
        rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap().install(|| {
            check(std::slice::from_ref(&x), &|x| grad_and_value(f).call(&x[0]).leaves());
            let compiled = jit(grad_and_value(f));
            assert!((0..20).all(|_| compiled.call(&x) == compiled.call(&x)));
        });
    }
}

#[test]
fn arguments_are_never_written_to() {
    let x = normal(1, &[100], DType::F64);
    let before = x.to_vec::<f64>();
    check(&[x.clone(), x.flip(0), x.at(0).expand([100])], &|x| {
        let mut y = x[0].clone();
        y.slice_mut(s![..50]).mul_(x[1].slice(s![50..]));
        y.index_add_(0, &Tensor::arange(0..100), &x[2]);
        vec![y, x[1].clone(), x[0].slice(s![3..9])]
    });
    assert_eq!(x.to_vec::<f64>(), before);
}

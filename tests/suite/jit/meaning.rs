//! Compiled code means what eager code means, at extreme scales and special values too.

use gradstack::{ErrorKind, callback, prelude::*};

use super::{assert_everywhere, check, normal, vector};
use crate::common::{Log, assert_close};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

fn matrix(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Tensor {
    let entries = (0..rows * columns).map(|at| entry(at / columns, at % columns));
    Tensor::from_vec(entries.collect(), [rows, columns]).unwrap()
}

/// Every entry within a relative `tolerance`, however small it is.
#[track_caller]
fn assert_within(actual: &Tensor, expected: &[f64], tolerance: f64) {
    let actual = actual.to_vec::<f64>();
    let close = |(a, e): (&f64, &f64)| (a - e).abs() <= tolerance * e.abs();
    assert!(actual.len() == expected.len() && actual.iter().zip(expected).all(close), "{actual:?} is not {expected:?}");
}

#[test]
fn a_compiled_determinant_does_not_overflow_when_the_result_fits() {
    let a = tensor![1e200, 1e200, 1e-200, 1e-200].diag_embed();
    assert_within(&a.det(), &[1.0], 1e-12);
    assert_within(&jit(Tensor::det).call(&a), &[1.0], 1e-12);
}

#[test]
fn a_compiled_f32_solve_is_as_accurate_as_an_eager_one() {
    let (a, b) = (tensor![[3001.0_f32, 3000.0], [3000.0, 2999.0]], tensor![1.0_f32, 0.0]);
    assert_within(&a.solve(&b), &[-2999.0, 3000.0], 1e-5);
    assert_within(&jit(Tensor::solve).call(&a, &b), &[-2999.0, 3000.0], 1e-5);
}

#[test]
fn a_compiled_f32_solve_refuses_the_singular_matrix_that_an_eager_one_refuses() {
    let (a, b) = (tensor![[1.0_f32, 2.0], [41.0, 82.0]], tensor![1.0_f32, 0.0]);
    assert_eq!(catch(|| a.solve(&b)).unwrap_err().kind(), ErrorKind::Linalg);
    assert_eq!(catch(|| jit(Tensor::solve).call(&a, &b)).unwrap_err().kind(), ErrorKind::Linalg);
}

#[test]
fn a_matrix_that_is_not_finite_spoils_only_its_own_results_and_stays_fused() {
    let solved = |a: &Tensor| a.solve(&a.at(0)).tanh().sum() + a.cholesky().sum();
    let both = |a: &Tensor| vmap(grad_and_value(solved)).call(a);
    for (order, dtype) in [(1, DType::F64), (3, DType::F64), (4, DType::F32)] {
        let mut batch = 0.3 * normal(1, &[21, order, order], dtype) + 3.0 * Tensor::eye(order, dtype);
        batch.slice_mut(s![2, 0, -1]).assign(NAN);
        batch.slice_mut(s![20, -1, -1]).assign(INF);
        check(&[batch.clone()], &|x| <[Tensor; 2]>::from(both(&x[0])).into());
        check(&[batch.clone()], &|x| vec![x[0].cholesky(), x[0].solve(&x[0].at(5))]);
        let profile = jit(both).profile(&(batch.clone(),)).to_string();
        assert!(!profile.contains("eager"), "{profile}");

        batch.slice_mut(s![7]).assign(0.0);
        assert_eq!(catch(|| jit(both).call(&batch)).unwrap_err().kind(), ErrorKind::Linalg);
    }
}

#[test]
fn a_compiled_product_of_three_does_not_underflow_where_the_written_order_does_not() {
    let f = |a: &Tensor, b: &Tensor, v: &Tensor| a.matmul(b).matmul(v);
    let (a, b, v) = (matrix(100, 100, |_, _| 1e200), matrix(100, 100, |_, _| 1e-200), matrix(100, 1, |_, _| 1e-200));
    assert_within(&f(&a, &b, &v), &[1e-196; 100], 1e-12);
    assert_within(&jit(f).call(&a, &b, &v), &[1e-196; 100], 1e-12);
}

#[test]
fn a_written_zero_times_nan_or_infinity_is_nan_when_compiled() {
    let (f, x) = (|x: &Tensor| x * 0.0, tensor![NAN, INF, 3.0]);
    assert_eq!(f(&x).isnan(), tensor![true, true, false]);
    assert_eq!(jit(f).call(&x).isnan(), tensor![true, true, false]);
}

#[test]
fn adding_zero_clears_the_sign_of_a_zero_when_compiled() {
    let (f, x) = (|x: &Tensor| 1.0 / (x + 0.0), tensor![-0.0, 0.0]);
    assert_eq!(f(&x), tensor![INF, INF]);
    assert_eq!(jit(f).call(&x), tensor![INF, INF]);
}

#[test]
fn an_error_in_compiled_code_names_the_operation() {
    let (x, index) = (tensor![1.0, 2.0], tensor![5_i64]);
    let look_up = |x: &Tensor, index: &Tensor| x.index_select(0, index);
    for error in [catch(|| look_up(&x, &index)).unwrap_err(), catch(|| jit(look_up).call(&x, &index)).unwrap_err()] {
        assert!(error.to_string().contains("index_select"), "{error}");
    }
}

/// The distance between two tensors, relative to the length of the second.
fn error(actual: &Tensor, expected: &Tensor) -> f64 {
    let (actual, expected) = (actual.to_dtype(DType::F64), expected.to_dtype(DType::F64));
    ((actual - &expected).norm() / expected.norm()).item()
}

#[test]
fn small_compiled_matrices_do_not_overflow_or_underflow_when_the_result_fits() {
    let det = jit(Tensor::det);
    assert_close(&det.call(&tensor![1e200, 1e200, 1e-200, 1e-200].diag()), &Tensor::scalar(1.0));
    assert!(error(&det.call(&tensor![1e-25_f32, 1e-25, 1e25, 1e25].diag()), &Tensor::scalar(1.0)) < 1e-6);

    let x = jit(Tensor::solve).call(&tensor![[1e20_f32, 1e20], [0.0, 1e-20]], &tensor![0.0_f32, 1.0]);
    assert!(error(&x, &tensor![-1e20, 1e20]) < 1e-6, "{x}");
}

#[test]
fn a_small_ill_conditioned_f32_system_is_solved_by_jit_as_well_as_by_eager_code() {
    let i = Tensor::arange(0..7).to_dtype(DType::F32);
    let (hilbert, b) = (1.0 / (i.unsqueeze(1) + &i + 1.0), Tensor::ones([7], DType::F32));
    let expected = hilbert.to_dtype(DType::F64).solve(&b.to_dtype(DType::F64));
    assert!(error(&hilbert.solve(&b), &expected) < 1e-6);
    let off = error(&jit(Tensor::solve).call(&hilbert, &b), &expected);
    assert!(off < 1e-3, "the relative error is {off}");
}

#[test]
fn reordering_a_product_does_not_underflow() {
    let (u, v) = (Tensor::full([100], 1e15_f32), Tensor::full([100], 1e-25_f32));
    let length = jit(|u: &Tensor, v: &Tensor| u.outer(v).norm()).call(&u, &v);
    assert!(error(&length, &Tensor::scalar(1e-8)) < 1e-4, "{length}");
}

#[test]
fn written_zeros_are_kept_in_every_kind_of_product_and_sum() {
    let x = tensor![[NAN, 1.0, -0.0], [2.0, INF, 3.0], [-0.0, -0.0, 4.0]];
    check(&[x], &|x| {
        let (zeros, identity) = (x[0].zeros_like(), Tensor::eye(3, DType::F64));
        let added = zeros.index_add(0, &tensor![2_i64], &x[0].narrow(0, 2, 1));
        vec![
            x[0].matmul(&zeros),
            identity.matmul(&x[0]),
            &zeros / &x[0],
            (1.0 / added).sign(),
            (1.0 / (0.0 + &x[0])).sign(),
        ]
    });
}

#[test]
fn a_run_that_starts_again_calls_back_once() {
    let log = Log::default();
    let f = jit(|x: &Tensor| {
        let log = log.clone();
        let doubled = callback(x, x, move |x: &Tensor| {
            log.push(());
            Ok(x * 2.0)
        });
        doubled.det()
    });
    assert!(!f.plan(&(Tensor::fake([2, 2], DType::F64),)).contains("eager"));
    assert_eq!(f.call(&Tensor::ones([2, 2], DType::F64)), Tensor::scalar(0.0));
    assert_eq!(log.take().len(), 1);
}

#[test]
fn a_callback_does_not_run_after_an_error() {
    let log = Log::default();
    let f = jit(|x: &Tensor, index: &Tensor| {
        let (picked, log) = (x.index_select(0, index), log.clone());
        callback(x, &(), move |_: &Tensor| {
            log.push(());
            Ok(())
        });
        picked
    });
    assert!(catch(|| f.call(&normal(1, &[50], DType::F64), &tensor![50_i64])).is_err() && log.take().is_empty());
}

#[test]
fn derivatives_of_small_determinants_fuse_and_hold_at_singular_matrices() {
    for (order, dtype) in [(1, DType::F64), (2, DType::F32), (3, DType::F64)] {
        let f = |x: &[Tensor]| {
            vmap(|a: &Tensor| (grad(Tensor::det).call(a), hessian(Tensor::det).call(a))).call(&x[0]).leaves()
        };
        let plan = check(&[normal(1, &[21, order, order], dtype)], &f);
        assert!(!plan.contains("eager"), "{plan}");
        check(&[Tensor::ones([21, order, order], dtype)], &f);
    }
}

#[test]
fn a_factor_zero_makes_a_compiled_running_product_zero_after_an_overflow() {
    let expected = tensor![1e200, f64::INFINITY, 0.0, 0.0];
    assert_everywhere(|x| x.cumprod(0), &tensor![1e200, 1e200, 0.0, 3.0], &expected);
}

#[test]
fn a_running_product_that_underflows_meets_an_infinite_factor_as_in_eager_code() {
    let factors = |at: f64| if at == 30.0 { INF } else { 1e-100 };
    let last = |x: &Tensor| x.cumprod(0).at(39);
    assert_everywhere(last, &vector(40, factors), &Tensor::scalar(INF));
}

#[test]
fn a_product_gives_the_same_zero_compiled_and_eager() {
    // Either sign would do, but the angle is π for one and -π for the other.
    let angle = |a: &Tensor| a.matmul(&Tensor::zeros([2, 2], DType::F64)).atan2(-1.0);
    let a = tensor![[-1.0, -2.0]];
    assert_everywhere(angle, &a, &angle(&a));
}

#[test]
fn a_sum_of_products_that_are_minus_zero_is_zero_at_every_size() {
    let sizes = [1, 2, 5, 20, 70];
    for (rows, columns) in sizes.into_iter().flat_map(|rows| sizes.map(|columns| (rows, columns))) {
        for (depth, dtype) in [(2, DType::F64), (9, DType::F32), (40, DType::F64), (700, DType::F32)] {
            let (a, zeros) = (-normal(1, &[rows, depth], dtype).abs(), normal(2, &[depth, columns], dtype).abs() * 0.0);
            let by_columns = |x: &Tensor| x.t().reshape([-1]).reshape(x.t().shape()).t();
            for (a, b) in [(a.clone(), zeros.clone()), (by_columns(&a), zeros.clone()), (a, by_columns(&zeros))] {
                let signs = |a: &Tensor, b: &Tensor| 1.0 / a.matmul(b);
                let positive = Tensor::full([rows, columns], INF).to_dtype(dtype);
                assert_eq!(signs(&a, &b), positive, "eager, {rows} × {depth} × {columns}");
                assert_eq!(jit(signs).call(&a, &b), positive, "compiled, {rows} × {depth} × {columns}");
            }
        }
    }
}

#[test]
fn work_on_an_absurd_broadcast_is_refused_at_once() {
    let operations: [fn(&Tensor) -> Tensor; 5] =
        [Tensor::amax, Tensor::argmax, |x| x.cummax(0).0, |x| x.logcumsumexp(0), |x| x.sort(0, false).0];
    for operation in operations {
        let compiled = jit(|x: &Tensor| operation(&x.expand([1_usize << 50])));
        let error = catch(|| compiled.call(&Tensor::scalar(0.5))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Shape, "{error}");
    }
}

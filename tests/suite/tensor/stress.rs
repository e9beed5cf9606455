//! Threads, panics and sizes, as users will bring them.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use gradstack::modes::{self, OpLog, with_mode};
use gradstack::prelude::*;
use gradstack::{ErrorKind, is_tracing, random};
use rayon::prelude::*;

use crate::common::{assert_close, assert_raises};

#[test]
fn transforms_run_from_a_parallel_iterator_around_threaded_kernels() {
    let xs = Tensor::linspace(0.0, 1.0, 1 << 18).reshape([4, -1]);
    let slopes = vmap(grad(|x: &Tensor, k: &Tensor| (x * k).sin().sum())).in_dims((0, None));
    (0..32).into_par_iter().for_each(|k| {
        assert!(!is_tracing() && !modes::is_in_mode());
        let k = Tensor::scalar(f64::from(k));
        let found = with_mode(OpLog::default(), || catch(|| slopes.call(&xs, &k))).unwrap();
        assert_close(&found, &((&xs * &k).cos() * k));
    });
}

#[test]
fn a_job_that_a_worker_steals_while_it_waits_finds_no_transform() {
    // One worker waits inside a transform for a second, which waits for a job that only the first can take.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let wait_and_steal = || {
        let (has_left, (sender, receiver)) = (std::sync::Barrier::new(2), mpsc::channel());
        let elsewhere = || {
            has_left.wait();
            let receiver = receiver;
            pool.spawn(move || {
                let is_clear = !is_tracing() && !modes::is_in_mode();
                let sum = catch(|| (random::rand([], DType::F64).floor() + 2.0).item::<f64>());
                sender.send((is_clear, sum.ok())).unwrap();
            });
            receiver.recv().unwrap()
        };
        assert_eq!(rayon::join(|| has_left.wait(), elsewhere).1, (true, Some(2.0)));
    };
    let f = |x: &Tensor| {
        (0..3).fold(x.clone(), |x, _| {
            wait_and_steal();
            x * 2.0
        })
    };
    let x = tensor![1.0];
    pool.install(|| {
        assert_eq!(trace(f).call(&x).ops().count(), 3);
        assert_eq!(jit(f).call(&x), tensor![8.0]);
        assert_eq!(vmap(f).call(&x), tensor![8.0]);
        assert_eq!(with_mode(OpLog::default(), || f(&x)), tensor![8.0]);
    });
}

#[test]
fn siblings_in_a_workers_own_queue_stay_out_of_a_transform_that_waits() {
    let new_pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let other = new_pool(1);
    let waits: [&(dyn Fn() + Sync); 4] =
        [&|| _ = rayon::yield_now(), &|| _ = rayon::yield_local(), &|| drop(rayon::broadcast(|_| ())), &|| {
            other.install(std::thread::yield_now)
        }];
    for (threads, wait) in [1, 3].into_iter().flat_map(|threads| waits.map(|wait| (threads, wait))) {
        let f = |x: &Tensor| {
            wait();
            let doubled = x * 2.0;
            wait();
            doubled
        };
        let nested = |x: &Tensor| f(&vmap(f).call(x));
        let job = |k: i32| {
            assert!(!is_tracing() && !modes::is_in_mode());
            let (x, log) = (tensor![f64::from(k)] + 1.0, OpLog::default());
            assert_eq!(trace(f).call(&x).ops().count(), 1);
            assert_eq!(jit(nested).call(&x), &x * 4.0);
            with_mode(log.clone(), || nested(&x));
            assert_eq!(log.to_string().matches("mul").count(), 2);
        };
        new_pool(threads).install(|| (0..32).into_par_iter().with_max_len(1).for_each(job));
    }
}

#[test]
fn a_transform_that_does_not_wait_runs_no_other_job_and_keeps_its_own() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let has_run = std::sync::Mutex::new(false);
    let halves = |x: &Tensor| {
        let (a, b) = rayon::join(|| vmap(Tensor::sin).call(x), || x.cos());
        a + b
    };
    let transforms = || {
        (0..3).for_each(|_| assert_eq!(jit(halves).call(&tensor![0.0]), tensor![1.0]));
        assert!(!*has_run.lock().unwrap());
        // The sibling is on top again.
        rayon::yield_local();
        assert!(*has_run.lock().unwrap());
    };
    pool.install(|| rayon::join(transforms, || *has_run.lock().unwrap() = true));
}

#[test]
fn threads_share_a_pullback_and_a_graph() {
    let x = tensor![1.0, 2.0];
    let (pullback, graph) = (vjp(Tensor::square, &x).1, trace(Tensor::square).call(&x));
    std::thread::scope(|threads| {
        for k in 0..8 {
            let (v, pullback, graph) = (&x * k, &pullback, &graph);
            threads.spawn(move || {
                assert_eq!(pullback.call(&v), &v * tensor![2.0, 4.0]);
                assert_eq!(graph.run(std::slice::from_ref(&v)).unwrap(), [v.square()]);
            });
        }
    });
}

/// Runs `innermost` under `depth` transforms of every kind.
fn nested(depth: usize, innermost: &dyn Fn(&Tensor) -> Tensor, x: &Tensor) -> Tensor {
    let Some(below) = depth.checked_sub(1) else { return innermost(x) };
    let f = |x: &Tensor| nested(below, innermost, x);
    match depth % 8 {
        0 => grad(f).call(x),
        1 => vmap(f).call(&x.unsqueeze(0)).at(0),
        2 => jvp(f, x, x).1,
        3 => functionalize(f).call(x),
        4 => for_loop(1, x, |_, x| f(x)),
        5 => with_mode(OpLog::default(), || f(x)),
        6 => trace(f).dynamic(0, 0, "n").call(&x.unsqueeze(0)).run(&[x.unsqueeze(0)]).unwrap()[0].sum(),
        _ => checkpoint(f).call(x),
    }
}

#[test]
fn a_panic_at_any_depth_leaves_the_thread_as_it_was() {
    for depth in 0..17 {
        let panicking =
            || catch(|| nested(depth, &|_| resume_unwind(Box::new("the user's own")), &Tensor::scalar(1.0)));
        assert!(catch_unwind(AssertUnwindSafe(panicking)).unwrap_err().is::<&str>());
        assert!(!is_tracing() && !modes::is_in_mode());
        assert_raises(ErrorKind::Dim, &[], || nested(depth, &|x| x.sum_dim(9), &Tensor::scalar(1.0)));
        assert_close(&vmap(grad(Tensor::square)).call(&tensor![1.0]), &tensor![2.0]);
    }
}

#[test]
fn a_tensor_too_large_to_allocate_is_an_error() {
    let huge = Tensor::ones([1_usize << 28, 1 << 28], DType::F64);
    assert_raises(ErrorKind::Memory, &[], || huge.to_vec::<f64>());
    assert_raises(ErrorKind::Memory, &[], || Tensor::eye(1 << 28, DType::F64));
    assert_raises(ErrorKind::Shape, &[], || Tensor::zeros([usize::MAX / 4, 8], DType::F64));
    assert_raises(ErrorKind::Memory, &[], || for_loop(1 << 56, &Tensor::scalar(1.0), |i, x| x + i));

    let mut unwritten = huge.clone();
    assert_raises(ErrorKind::Memory, &[], || unwritten.slice_mut(s![0, 0]).assign(2.0));
    assert_eq!(unwritten.shape(), huge.shape());
}

#[test]
fn a_very_long_chain_neither_overflows_the_stack_nor_slows_down() {
    let n = 200_000;
    let f = |x: &Tensor| (0..n).fold(x.clone(), |x, _| &x + &x / f64::from(n));
    let (x, expected) = (Tensor::scalar(1.0), (1.0 + 1.0 / f64::from(n)).powi(n));
    assert_close(&grad(f).call(&x), &Tensor::scalar(expected));
    drop(vjp(f, &x));
}

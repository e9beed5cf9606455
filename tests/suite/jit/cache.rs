//! When a function is traced, and what it tells of that.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gradstack::{Backend, ErrorKind, prelude::*};

use crate::common::{assert_close, assert_raises};

#[test]
fn a_function_is_traced_once_for_each_signature_and_shared_by_threads() {
    let traces = AtomicUsize::new(0);
    let f = jit(vmap(grad(|x: &Tensor| {
        traces.fetch_add(1, Relaxed);
        x.sin()
    })));
    let xs = tensor![0.0, 1.0];
    assert_close(&f.call(&xs), &xs.cos());
    std::thread::scope(|threads| {
        threads.spawn(|| assert_close(&f.call(&(&xs + 1.0)), &(&xs + 1.0).cos()));
        threads.spawn(|| assert_close(&f.clone().call(&(&xs + 2.0)), &(&xs + 2.0).cos()));
    });
    assert_eq!(traces.load(Relaxed), 1);
    assert_close(&f.call(&tensor![0.0]), &tensor![1.0]);
    assert_eq!(traces.load(Relaxed), 2);
}

#[test]
fn it_says_why_it_compiled_again() {
    let f = jit(|xs: &Vec<Tensor>, power: &i32| xs[0].pow(*power));
    f.call(&vec![tensor![1.0]], &2);
    assert!(f.recompilations().is_empty());
    f.call(&vec![tensor![1.0_f32]], &2);
    assert_eq!(f.call(&vec![tensor![2.0_f32]], &3), tensor![8.0_f32]);
    let reasons = f.recompilations();
    assert_eq!(reasons[0], "argument 0, [0] was f64[1], and is now f32[1]");
    assert!(reasons[1].contains("expected 2, but found 3"), "{reasons:?}");
}

#[test]
fn the_cache_is_bounded_and_keeps_what_is_in_use() {
    let traces = AtomicUsize::new(0);
    let f = jit(|x: &Tensor| x + traces.fetch_add(1, Relaxed));
    let traced_as = |len: usize| f.call(&Tensor::zeros([len], DType::I64)).at(0).item::<i64>();
    for len in 1..=200 {
        assert_eq!((traced_as(len), traced_as(1)), (len as i64 - 1, 0));
    }
    assert_eq!(traced_as(2), 200);
    assert!(f.recompilations().len() < 200);
}

#[test]
fn jit_goes_inside_other_transforms_too() {
    let xs = tensor![1.0, 2.0];
    let through_capture = |x: &Tensor| jit(|y: &Tensor| x * y).call(x);
    assert_close(&vmap(grad(through_capture)).call(&xs), &(2.0 * &xs));
    let cube = jit(|x: &Tensor| x.pow(3));
    assert_close(&cube.call(&xs.at(1)), &Tensor::scalar(8.0));
    assert_close(&jit(vmap(grad(&cube))).call(&xs), &tensor![3.0, 12.0]);
    let graph = trace(|x: &Tensor| cube.call(x).mean()).dynamic(0, 0, "n").call(&xs);
    assert_close(&graph.run(&[tensor![1.0, 2.0, 3.0]]).unwrap()[0], &Tensor::scalar(12.0));
}

#[test]
fn a_function_that_captures_a_transformed_tensor_has_no_plan() {
    let plan = |x: &Tensor| tensor![jit(|y: &Tensor| x * y).plan(&(x.clone(),)).len() as f64];
    assert_raises(ErrorKind::Transform, &["no plan"], || vmap(plan).call(&tensor![1.0]));
}

/// Runs a test of this binary in a process of its own, and gives what it printed.
fn printed_by(test: &str, backend: &str) -> String {
    // A binary for another processor does not start by itself.
    let mut words = std::env::var_os("GRADSTACK_EMULATOR").into_iter().chain([std::env::current_exe().unwrap().into()]);
    let mut command = std::process::Command::new(words.next().unwrap());
    let output = command.args(words).args([test, "--nocapture"]).env("GRADSTACK_BACKEND", backend).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn a_static_argument_that_keeps_changing_compiles_each_time() {
    let f = jit(|x: &Tensor, count: &usize| x * *count);
    (0..30).for_each(|count| assert_eq!(f.call(&tensor![1.0], &count), tensor![count as f64]));
    println!("{}", f.plan(&(tensor![1.0], 2)));
}

#[test]
fn the_environment_picks_the_back_end_and_the_warning_comes_once() {
    let test = "a_static_argument_that_keeps_changing_compiles_each_time";
    for backend in Backend::available() {
        let printed = printed_by(test, &backend.to_string());
        assert!(printed.contains(&format!("plan for {backend}")), "{printed}");
        assert_eq!(printed.matches("warning: jit has compiled").count(), 1, "{printed}");
        assert!(printed.contains(file!()), "{printed}");
    }
    assert!(printed_by(test, "gpu").contains("set it to avx512, avx2, neon or interpreter"));
}

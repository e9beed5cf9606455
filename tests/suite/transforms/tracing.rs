//! `trace` and `linearize`.

use gradstack::modes::{OpLog, with_mode};
use gradstack::{ErrorKind, is_tracing, prelude::*};

use crate::common::assert_close;

#[test]
fn a_graph_prints_its_types_constants_and_bodies() {
    let weights = tensor![1.0, 2.0];
    let f = |x: &Tensor| cond(&x.at(0).gt(0.0), || x * &weights, || -x);
    let graph = trace(f).call(&Tensor::fake([2], DType::F64));
    let expected = "\
graph(x0: f64[2]):
    v0: f64[] = slice{cuts=[0]}(x0)
    v1: bool[] = lt(0.0, v0)
    v2: f64[2] = cond(v1, x0)
        then(x0: f64[2]):
            c0: f64[2] = constant
            v0: f64[2] = mul(x0, c0)
            return v0
        otherwise(x0: f64[2]):
            v0: f64[2] = neg(x0)
            return v0
    return v2";
    assert_eq!(graph.to_string(), expected);
    assert!(graph.ops().map(|op| op.name()).eq(["slice", "lt", "cond", "mul", "neg"]));
    assert!(format!("{graph:#}").contains(file!()));
    let dot = graph.to_dot();
    assert!(dot.starts_with("digraph {") && dot.matches("subgraph").count() == 2, "{dot}");
}

#[test]
fn tracing_runs_no_kernel_and_a_replay_blames_the_traced_line() {
    let (line, f) = (line!(), |x: &Tensor| Tensor::zeros([2, 2], DType::F64).solve(x));
    let graph = trace(f).call(&tensor![1.0, 2.0]);
    let error = graph.run(&[tensor![1.0, 2.0]]).unwrap_err();
    assert_eq!((error.kind(), error.location().map(|at| at.line())), (ErrorKind::Linalg, Some(line)));
}

#[test]
fn a_function_knows_when_it_is_captured() {
    let (x, flag) = (tensor![1.0], |x: &Tensor| x * is_tracing());
    assert_eq!([flag(&x), vmap(flag).call(&x), linearize(flag, &x).0], [tensor![0.0], tensor![0.0], tensor![0.0]]);
    assert_eq!(trace(vmap(flag)).call(&x).run(std::slice::from_ref(&x)).unwrap(), [x]);
}

#[test]
fn dynamic_sizes_go_through_vmap_and_jacobians_and_are_checked() {
    let f = |xs: &Tensor, ys: &Tensor| {
        let joined = Tensor::cat(&[vmap(grad(Tensor::norm)).call(xs).reshape([-1]), ys.clone()], 0);
        jacfwd(Tensor::sin).call(&joined).diagonal() / joined.size(0)
    };
    let tracer = trace(f).dynamic(0, 0, "n").dynamic(0, 1, "m").dynamic(1, 0, "n");
    let graph = tracer.call(&Tensor::fake([4, 5], DType::F64), &Tensor::fake([4], DType::F64));
    assert!(graph.to_string().contains("f64[n + n*m]"), "{graph}");
    let (xs, ys) = (tensor![[3.0, 4.0], [1.0, 0.0], [1.0, 1.0]], tensor![1.0, 2.0, 3.0]);
    assert_close(&graph.run(&[xs.clone(), ys.clone()]).unwrap()[0], &f(&xs, &ys));
    let error = graph.run(&[xs, tensor![1.0]]).unwrap_err().to_string();
    assert!(error.contains("input 1 has size 1 in dimension 0, but must have n, which is 3"), "{error}");
}

#[test]
fn a_linearized_function_runs_no_primal_work_again() {
    let f = |x: &Tensor| x.sin().exp() * for_loop(2, x, |_, y| y * y);
    let (x, t, log) = (tensor![0.5, 1.0], tensor![1.0, 2.0], OpLog::default());
    let (value, slope) = linearize(f, &x);
    assert_close(&value, &f(&x));
    assert_close(&with_mode(log.clone(), || slope.call(&t)), &jvp(f, &x, &t).1);
    assert!(!log.lines().iter().any(|line| ["sin", "cos", "exp"].iter().any(|op| line.starts_with(op))), "{log}");
    assert_close(&jacrev(&slope).call(&t), &jacfwd(f).call(&x));
}

#[test]
fn a_size_at_which_the_body_of_a_long_loop_does_not_fit_is_an_error() {
    for dtype in [DType::F64, DType::C128] {
        let shifted = |x: &Tensor| for_loop(100, x, |_, x| x + x.at(2));
        let graph = trace(shifted).dynamic(0, 0, "n").call(&Tensor::zeros([5], dtype));
        assert_eq!(graph.run(&[Tensor::zeros([3], dtype)]).unwrap(), [Tensor::zeros([3], dtype)]);
        for size in [2, 0] {
            assert_eq!(graph.run(&[Tensor::zeros([size], dtype)]).unwrap_err().kind(), ErrorKind::Index);
        }
    }
}

#[test]
fn an_einsum_over_an_empty_dynamic_size_is_zero_beside_a_nan() {
    let scaled = |x: &Tensor| einsum(",ab,ab->b", &[&Tensor::scalar(f64::NAN), x, x]);
    let graph = trace(scaled).dynamic(0, 0, "n").call(&Tensor::ones([3, 2], DType::F64));
    assert_eq!(graph.run(&[Tensor::ones([0, 2], DType::F64)]).unwrap(), [tensor![0.0, 0.0]]);
    assert!(graph.run(&[Tensor::ones([1, 2], DType::F64)]).unwrap()[0].isnan().all().item::<bool>());
}

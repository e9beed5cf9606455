//! The stack of dispatch modes, and the ready-made ones.

use std::sync::Arc;

use gradstack::modes::{self, FlopCounter, Mode, NanCheck, OpLog, Profiler, with_mode};
use gradstack::{Aliasing, ErrorKind, Op, Result, prelude::*};

use crate::common::{Log, assert_close, assert_raises};

struct Witness(&'static str, Log<String>);

impl Mode for Witness {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        if op.name() == "sin" {
            self.1.push(format!("{} sin {:?}", self.0, args[0].shape()));
        }
        op.apply(args)
    }

    fn name(&self) -> String {
        self.0.into()
    }
}

/// A mode made from a closure.
struct Handler<F>(F);

impl<F: Fn(&Op, &[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static> Mode for Handler<F> {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0(op, args)
    }
}

fn names() -> Vec<String> {
    modes::active_modes().iter().map(|mode| mode.name()).collect()
}

#[test]
fn modes_stack_and_see_what_the_transforms_run() {
    let (seen, xs) = (Log::default(), tensor![1.0, 2.0, 3.0]);
    with_mode(Witness("outer", seen.clone()), || {
        with_mode(Witness("inner", seen.clone()), || vmap(Tensor::sin).call(&xs))
    });
    assert_eq!(seen.take(), ["inner sin [3]", "outer sin [3]"]);

    let twice = Arc::new(Witness("twice", seen.clone()));
    with_mode(twice.clone(), || with_mode(twice, || grad(Tensor::cos).call(&xs.at(0))));
    assert_eq!(seen.take(), ["twice sin []"; 2]);
}

#[test]
fn a_mode_sees_factories_and_the_inside_of_loops() {
    let log = OpLog::default();
    with_mode(log.clone(), || for_loop(2, &Tensor::zeros([3], DType::F32), |_, x| x.cos()));
    let count = |line: &str| log.lines().iter().filter(|logged| logged.starts_with(line)).count();
    assert_eq!((count("full{value=0.0}() -> f32[3]"), count("cos(f32[3]) -> f32[3]")), (1, 2), "{log}");
}

#[test]
fn suspending_and_panicking_restore_the_stack() {
    let witness = |name| Witness(name, Log::default());
    with_mode(witness("a"), || {
        with_mode(witness("b"), || {
            assert_eq!(modes::without_top_mode(names), ["a"]);
            assert!(modes::without_modes(|| names().is_empty() && modes::is_in_mode()));
            let panicking = Handler(|_: &Op, _: &[Tensor]| std::panic::resume_unwind(Box::new(names())));
            let payload = std::panic::catch_unwind(|| with_mode(panicking, || tensor![1.0].sin())).unwrap_err();
            assert_eq!(*payload.downcast::<Vec<String>>().unwrap(), ["a", "b"]);
            assert_eq!(names(), ["a", "b"]);
            assert!(!std::thread::spawn(modes::is_in_mode).join().unwrap());
        });
    });
    assert!(!modes::is_in_mode());
    assert_raises(ErrorKind::Transform, &["no mode"], || modes::without_top_mode(|| ()));
}

#[test]
fn trace_records_what_a_mode_does() {
    let cosine_for_sine =
        Handler(|op: &Op, args: &[Tensor]| if op.name() == "sin" { Ok(vec![args[0].cos()]) } else { op.apply(args) });
    let graph = with_mode(cosine_for_sine, || trace(Tensor::sin).call(&tensor![0.0]));
    assert_eq!(graph.run(&[tensor![0.0]]).unwrap(), [tensor![1.0]]);
}

#[test]
fn a_result_of_the_wrong_type_names_the_mode() {
    let with = |edit: fn(&Tensor) -> Vec<Tensor>| {
        with_mode(Handler(move |_: &Op, args: &[Tensor]| Ok(edit(&args[0]))), || tensor![1.0].sin())
    };
    assert_raises(ErrorKind::Shape, &["the mode Handler", "sin", "f64[1]"], || with(|x| vec![x.sum()]));
    assert_raises(ErrorKind::Shape, &["the mode Handler"], || with(|_| vec![]));
    assert_raises(ErrorKind::DType, &["the mode Handler"], || with(|x| vec![x.to_dtype(DType::F32)]));
}

#[test]
fn an_op_tells_its_attributes_and_aliasing() {
    let f = |x: &Tensor| {
        let mut y = x.t().cumsum(1);
        y += 1.0;
        y
    };
    let graph = trace(f).call(&Tensor::fake([2, 2], DType::F64));
    let op = |name| graph.ops().find(|op| op.name() == name).unwrap();
    assert_eq!(op("cumsum").attribute("dim").as_deref(), Some("1"));
    let expected = [Aliasing::View { operand: 0 }, Aliasing::Fresh, Aliasing::Write { operand: 0 }];
    assert_eq!(["permute", "cumsum", "write"].map(|name| op(name).aliasing()), expected);
}

#[test]
fn a_nan_born_in_the_backward_pass_is_traced_to_the_forward_line() {
    let (line, f) = (line!(), |x: &Tensor| x.sqrt().square());
    let error =
        assert_raises(ErrorKind::Value, &["backward"], || with_mode(NanCheck, || grad(f).call(&Tensor::scalar(0.0))));
    assert_eq!(error.location().map(|at| at.line()), Some(line));
}

#[test]
fn nan_check_names_the_example() {
    let (xs, f) = (tensor![[1.0, 1.0], [1.0, 1.0], [1.0, 0.0]], |x: &Tensor| x.sqrt().square().sum());
    let blames = |part, run: &dyn Fn() -> Tensor| assert_raises(ErrorKind::Value, &[part], || with_mode(NanCheck, run));
    blames("example 2,", &|| vmap(grad(f)).call(&xs));
    blames("example 2,", &|| vmap(grad(f)).chunk_size(2).call(&xs));
    blames("example 2,", &|| grad(|xs: &Tensor| vmap(f).call(xs).sum()).call(&xs));
    blames("example [2, 1],", &|| vmap(vmap(grad(f))).call(&xs));
    blames("example 2,", &|| vmap(grad(|x: &Tensor| for_loop(2, x, |_, x| x * f(x)).sum())).call(&xs));
}

#[test]
fn nan_check_passes_what_makes_no_nan() {
    let (zeros, none) = (tensor![0.0, 0.0], Tensor::full([2], f64::NEG_INFINITY));
    with_mode(NanCheck, || {
        assert!((tensor![f64::NAN] + 1.0).item::<f64>().is_nan());
        assert_close(&grad(|x: &Tensor| x.norm() + x.hypot(x).sum()).call(&zeros), &zeros);
        assert_close(&grad(|x: &Tensor| x.logsumexp() + x.logaddexp(x).sum()).call(&none), &zeros);
    });
}

#[test]
fn flops_are_counted_forwards_and_backwards_without_data() {
    let (flops, w) = (FlopCounter::default(), Tensor::fake([5, 3], DType::F32));
    with_mode(flops.clone(), || grad(|x: &Tensor| x.matmul(&w).sum()).call(&Tensor::fake([7, 5], DType::F32)));
    assert_eq!((flops.by_op()["contract"], flops.total()), (2 * 210, 2 * 210 + 21));
}

#[test]
fn the_profile_has_bytes_by_line() {
    let (profiler, x) = (Profiler::default(), Tensor::linspace(0.0, 1.0, 1000));
    let (line, _) = with_mode(profiler.clone(), || (line!(), x.exp().flip(0)));
    let table = profiler.to_string();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().skip(1).collect();
    assert_eq!(row, ["8000", "2", &format!("{}:{line}", file!())]);
}

//! Hooks on tensors and around functions, and callbacks at the end of a backward pass.

use std::sync::{Arc, OnceLock};

use gradstack::hooks::{RemovableHandle, hooked, observer, queue_callback};
use gradstack::{Error, ErrorKind, io::GraphOptions, prelude::*};

use crate::common::{Log, assert_close, assert_raises};

fn chained(x: &Tensor) -> Tensor {
    let y = x.square();
    y.register_hook(|g| Some(g + 1.0));
    y.register_hook(|_| None);
    y.register_hook(|g| Some(g * 100.0)).remove();
    y.register_hook(|g| Some(g * 2.0));
    y * 3.0
}

#[test]
fn hooks_run_in_order_for_each_example_unless_removed() {
    let (xs, expected) = (tensor![1.0, 2.0], tensor![16.0, 32.0]);
    let in_loop = |x: &Tensor| for_loop(1, x, |_, x| chained(x));
    let in_branch = |x: &Tensor| cond(&x.gt(0.0), || chained(x), || x.clone());
    let in_while = |x: &Tensor| while_loop(x, |y| y.lt(2.5), chained);
    let forms: [&dyn Func<(Tensor,), Output = Tensor>; 6] =
        [&chained, &checkpoint(chained), &functionalize(chained), &in_loop, &in_branch, &in_while];
    for f in forms {
        assert_close(&vmap(grad(f)).call(&xs), &expected);
        assert_close(&grad(|xs: &Tensor| vmap(f).call(xs).sum()).call(&xs), &expected);
        assert_close(&vmap(jacrev(f)).call(&xs), &expected);
    }
}

#[test]
fn a_hook_sees_the_summed_gradient_once_and_one_examples_shape() {
    let log = Log::default();
    let f = |x: &Tensor| {
        let log = log.clone();
        x.register_hook(move |g| {
            log.push(g.shape().to_vec());
            Some(g.square())
        });
        (x * 2.0).sum() + x.sum()
    };
    let xs = Tensor::ones([4, 2], DType::F64);
    assert_close(&grad(|xs: &Tensor| vmap(f).call(xs).sum()).call(&xs), &(9.0 * &xs));
    assert_eq!(log.take(), [[2]]);
}

#[test]
fn a_hook_that_a_body_puts_on_an_outer_tensor_sees_its_whole_gradient() {
    let tripled = |x: &Tensor| {
        x.register_hook(|g| Some(g.square()));
        x * 3.0
    };
    let slope = |f: &dyn Fn(&Tensor) -> Tensor| grad(|x: &Tensor| f(x) + x).call(&Tensor::scalar(1.0)).item::<f64>();
    assert_eq!([slope(&tripled), slope(&|x| checkpoint(tripled).call(x))], [16.0; 2]);
    assert_eq!(slope(&|x| for_loop(2, &x.zeros_like(), |_, sum| sum + tripled(x))), 49.0);
    assert_eq!(slope(&|x| while_loop(&x.zeros_like(), |sum| sum.lt(5.0), |sum| sum + tripled(x))), 49.0);
}

#[test]
fn a_hook_belongs_to_the_innermost_grad_that_tracks_its_tensor() {
    let cube = |x: &Tensor| {
        x.register_hook(|g| Some(g * 10.0));
        x.pow(3)
    };
    let x = Tensor::scalar(2.0);
    assert_close(&grad(grad(cube)).call(&x), &Tensor::scalar(120.0));
    assert_close(&grad(grad(checkpoint(cube))).call(&x), &Tensor::scalar(120.0));
    assert_close(&grad(grad(|x: &Tensor| for_loop(1, x, |_, x| cube(x)))).call(&x), &Tensor::scalar(120.0));
    assert_close(&jvp(cube, &x, &Tensor::scalar(1.0)).1, &Tensor::scalar(12.0));
    assert_close(&cube(&x), &Tensor::scalar(8.0));
}

#[test]
fn an_observer_gets_real_values_of_active_examples_and_changes_no_mask() {
    let log = Log::default();
    let watch = |x: &Tensor| {
        let log = log.clone();
        x.register_hook(observer(move |g: &Tensor| {
            log.push(g.item::<f64>());
            Ok(())
        }));
    };
    let guarded = |x: &Tensor| {
        let watched = || {
            let y = x * 1.0;
            watch(&y);
            y.square()
        };
        cond(&x.gt(0.0), watched, || x.clone())
    };
    let _ = grad(|xs: &Tensor| vmap(guarded).call(xs).sum()).call(&tensor![1.0, -1.0, 3.0]);
    assert_eq!(log.take(), [2.0, 6.0]);

    let masked = |x: &Tensor| {
        let root = x.sqrt();
        watch(&root);
        x.gt(0.0).if_else(root, x)
    };
    assert_close(&grad(masked).call(&Tensor::scalar(-1.0)), &Tensor::scalar(1.0));
}

#[test]
fn handles_remove_on_request_only() {
    let x = Tensor::scalar(1.0);
    let slope = |end: fn(RemovableHandle)| {
        grad(|x: &Tensor| {
            end(x.register_hook(|g| Some(g * 2.0)));
            x * 1.0
        })
        .call(&x)
        .item::<f64>()
    };
    assert_eq!(slope(drop), 2.0);
    assert_eq!(slope(|handle| drop(handle.remove_on_drop())), 1.0);
    assert_eq!(slope(|handle| (0..2).for_each(|_| handle.remove())), 1.0);
    assert!(x.register_hook(|_| None).id() < x.register_hook(|_| None).id());
}

#[test]
fn removal_in_the_middle_of_a_pass_spares_that_pass() {
    let f = |x: &Tensor| {
        let handles = Arc::new(OnceLock::<[RemovableHandle; 2]>::new());
        let both = handles.clone();
        let first = x.register_hook(move |g| {
            both.get().unwrap().iter().for_each(RemovableHandle::remove);
            Some(g * 2.0)
        });
        handles.set([first, x.register_hook(|g| Some(g * 3.0))]).unwrap();
        x * 1.0
    };
    let one = Tensor::scalar(1.0);
    let (_, pullback) = vjp(f, &one);
    assert_eq!([pullback.call(&one), pullback.call(&one)], [Tensor::scalar(6.0), one]);
}

#[test]
fn a_hook_that_changes_the_type_is_named() {
    let with = |edit: fn(&Tensor) -> Tensor| {
        grad(|x: &Tensor| {
            x.register_hook(move |g| Some(edit(g)));
            x.sum()
        })
        .call(&tensor![1.0, 2.0])
    };
    assert_raises(ErrorKind::Shape, &["the hook registered at", file!(), "[2]"], || with(Tensor::sum));
    assert_raises(ErrorKind::DType, &["the hook registered at"], || with(|g| g.to_dtype(DType::F32)));
}

#[test]
fn pre_hooks_and_then_full_hooks_chain_around_a_function() {
    let layer = hooked(|w: &Tensor, x: &Tensor| (w * x, w + x));
    layer.register_full_hook(|(dw, dx), (of_product, of_sum)| {
        assert!(of_sum.is_symbolic_zero() && dx.is_symbolic_zero());
        Some((dw + 100.0 * of_product, dx.clone()))
    });
    layer.register_pre_hook(|(g, unused)| Some((g + 1.0, unused.clone())));
    layer.register_pre_hook(|(g, unused)| Some((g * 2.0, unused.clone())));
    // The use of `w` outside the call is not the hooks' business.
    let f = |w: &Tensor, x: &Tensor| layer.call(w, x).0 + 0.5 * w;
    let (xs, expected) = (tensor![2.0, 3.0], tensor![408.5, 412.5]);
    assert_close(&vmap(grad(f)).call(&xs, &xs), &expected);
    assert_close(&vmap(grad(checkpoint(f))).call(&xs, &xs), &expected);
    assert_close(&grad(|ws: &Tensor| vmap(f).call(ws, &xs).sum()).call(&xs), &expected);
    assert_raises(ErrorKind::Transform, &["they share"], || {
        grad(|w: &Tensor| vmap(f).in_dims((None, 0)).call(w, &xs).sum()).call(&xs.at(0))
    });
}

#[test]
fn full_hooks_fire_without_inputs_but_not_when_the_pass_misses_them() {
    let (log, one) = (Log::default(), Tensor::scalar(1.0));
    let through_capture = |replaces: bool, input_tracked: bool| {
        grad(|w: &Tensor| {
            let (layer, log) = (hooked(|_: &Tensor| w * 2.0), log.clone());
            layer.register_full_hook(move |(dx,), g| {
                log.push((dx.is_symbolic_zero(), g.item::<f64>()));
                replaces.then(|| (g.clone(),))
            });
            layer.call(if input_tracked { w } else { &one })
        })
        .call(&one)
    };
    assert_eq!((through_capture(false, false), log.take()), (Tensor::scalar(2.0), vec![(true, 1.0)]));
    assert_eq!((through_capture(false, true), log.take()), (Tensor::scalar(2.0), vec![]));
    assert_raises(ErrorKind::Transform, &["no argument needs one"], || through_capture(true, false));
}

#[test]
fn a_full_hook_of_the_wrong_structure_gives_both_counts() {
    let layer = hooked(|xs: &Vec<Tensor>| &xs[0] * &xs[1]);
    layer.register_full_hook(|(grads,), _| Some((grads[..1].to_vec(),)));
    assert_raises(ErrorKind::Shape, &["the hook", "2", "1"], || grad(&layer).call(&vec![Tensor::scalar(1.0); 2]));
}

#[test]
fn queued_callbacks_run_in_order_when_the_pass_ends() {
    let log = Log::default();
    let note = |x: &Tensor, name: &'static str| {
        let log = log.clone();
        x.register_hook(move |_| {
            let (first, late) = (log.clone(), log.clone());
            queue_callback(move || {
                first.push(format!("{name} queued"));
                queue_callback(move || late.push(format!("{name} late")));
            });
            None
        });
    };
    let f = |x: &Tensor| {
        note(x, "x");
        for_loop(3, x, |_, y| {
            note(y, "y");
            y.sin()
        })
    };
    let _ = grad(f).call(&Tensor::scalar(1.0));
    assert_eq!(log.take(), ["y queued", "x queued", "y late", "x late"]);
    assert_raises(ErrorKind::Transform, &["no backward pass"], || queue_callback(|| ()));
}

#[test]
fn a_failing_callback_stops_the_queue() {
    let log = Log::default();
    let f = |x: &Tensor| {
        let log = log.clone();
        x.register_hook(move |_| {
            let log = log.clone();
            queue_callback(|| Error::custom("stop").raise());
            queue_callback(move || log.push(()));
            None
        });
        x.sin()
    };
    assert_raises(ErrorKind::Custom, &["stop"], || grad(f).call(&Tensor::scalar(1.0)));
    let _ = grad(Tensor::sin).call(&Tensor::scalar(1.0));
    assert_eq!(log.take(), []);
}

#[test]
fn saving_reports_each_dropped_hook_that_is_not_marked() {
    let f = |x: &Tensor| {
        x.register_hook(|g| Some(-g));
        x.register_hook(|g| Some(-g)).not_to_be_saved();
        x.register_hook(|g| Some(-g)).remove();
        x.sin()
    };
    let reports = Log::default();
    let sink = reports.clone();
    let options = GraphOptions::default().on_dropped_hook(move |report| sink.push(report.to_owned()));
    trace(f).call(&Tensor::scalar(1.0)).to_bytes_with(&options).unwrap();
    let reports = reports.take();
    assert!(reports.len() == 1 && reports[0].contains(file!()), "{reports:?}");
}

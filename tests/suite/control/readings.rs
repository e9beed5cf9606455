//! What a callback gave or a draw made in the forward pass is what the backward pass sees.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gradstack::{
    Context, ErrorKind, GraphFunction, Randomness, Result, Setup, callback, prelude::*, random, scan_reverse, switch,
};

use crate::common::{assert_close, assert_raises};

type Map<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// A source that never gives the same number twice. Clones share it.
#[derive(Clone, Default)]
struct Sensor(Arc<AtomicUsize>);

impl Sensor {
    /// A callback for each example of `x`.
    fn read(&self, x: &Tensor) -> Tensor {
        let calls = self.0.clone();
        callback(&x.detach(), &Tensor::scalar(0.0), move |_| {
            Ok(Tensor::scalar(1.0 + 0.3 * (calls.fetch_add(1, Relaxed) as f64 + 1.0).sin()))
        })
    }

    /// What `f` gives from a fresh start, and how often it reads.
    fn during<T>(&self, f: impl FnOnce() -> T) -> (T, usize) {
        self.0.store(0, Relaxed);
        (f(), self.0.load(Relaxed))
    }
}

/// `x` times a reading, which the rules get from the second output.
struct Gain(Sensor);

impl Function for Gain {
    type Input = Tensor;
    type Output = (Tensor, Tensor);
    type Saved = Tensor;
    const GENERATE_VMAP_RULE: bool = true;
    const TRANSPOSE_MISSING_RULE: bool = true;

    fn forward(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let gain = self.0.read(x);
        Ok((x * &gain, gain))
    }
    fn setup_context(&self, setup: &mut Setup, _: &Tensor, (_, gain): &(Tensor, Tensor)) -> Tensor {
        setup.mark_non_differentiable(1);
        gain.clone()
    }
    fn backward(&self, ctx: &Context<Tensor>, (grad, _): &(Tensor, Tensor)) -> Result<Tensor> {
        Ok(grad * ctx.saved())
    }
}

/// A way to apply a function, and how often it does.
type Construct = (&'static str, usize, fn(Map, &Tensor) -> Tensor);

fn counted(steps: usize, f: Map, x: &Tensor) -> Tensor {
    while_loop(&(Tensor::scalar(0_i64), x.clone()), |(at, _)| at.lt(steps), |(at, y)| (at + 1, f(y))).1
}

const CONSTRUCTS: [Construct; 7] = [
    ("for_loop", 2, |f, x| for_loop(2, x, |_, y| f(y))),
    ("scan_reverse", 2, |f, x| scan_reverse(x, &tensor![0.0, 0.0], |y, zero| (f(y) + zero, ())).0),
    ("while_loop", 2, |f, x| counted(2, f, x)),
    ("cond", 1, |f, x| cond(&x.abs().gt(9.0), || f(&f(x)), || f(x))),
    ("switch", 1, |f, x| switch(&Tensor::scalar(1_i64), &[&|| f(&-x), &|| f(x), &|| x.clone()])),
    ("checkpoint", 1, |f, x| checkpoint(f).call(x)),
    ("jit", 1, |f, x| jit(f).call(x)),
];

fn repeated(count: usize, f: Map, x: &Tensor) -> Tensor {
    (0..count).fold(x.clone(), |y, _| f(&y))
}

type Derivative = (&'static str, fn(Map) -> Tensor);

fn point() -> Tensor {
    Tensor::scalar(0.7)
}

const FIRST_ORDER: [Derivative; 6] = [
    ("grad", |f| grad(f).call(&point())),
    ("jit(grad)", |f| {
        let compiled = jit(grad(f));
        compiled.call(&point()) + 3.0 * compiled.call(&point())
    }),
    ("grad(jit)", |f| {
        let compiled = jit(f);
        grad(|x: &Tensor| compiled.call(&compiled.call(x))).call(&point())
    }),
    ("vmap(grad)", |f| vmap(grad(f)).call(&tensor![0.7, 0.2])),
    ("vjp", |f| {
        let (y, pullback) = vjp(f, &point());
        pullback.call(&y) + vmap(&pullback).call(&tensor![1.0, 2.0])
    }),
    ("linearize", |f| {
        let (y, slope) = linearize(f, &point());
        slope.call(&y) + vmap(&slope).call(&tensor![1.0, 2.0]) + grad(&slope).call(&y)
    }),
];

const HIGHER_ORDER: [Derivative; 9] = [
    ("grad(vmap)", |f| grad(|xs: &Tensor| vmap(f).call(xs).sum()).call(&tensor![0.7, 0.2])),
    ("jit(vmap(grad))", |f| jit(vmap(grad(f))).call(&tensor![0.7, 0.2])),
    ("hessian", |f| hessian(f).call(&point())),
    ("grad(grad)", |f| grad(grad(f)).call(&point())),
    ("grad(jvp)", |f| grad(|x: &Tensor| jvp(f, x, x).1).call(&point())),
    ("jit(grad(grad))", |f| jit(grad(grad(f))).call(&point())),
    ("grad(vmap(grad))", |f| grad(|xs: &Tensor| vmap(grad(f)).call(xs).sum()).call(&tensor![0.7, 0.2])),
    ("grad(for_loop(jit(grad)))", |f| {
        let slope = jit(grad(f));
        grad(|x: &Tensor| for_loop(2, x, |_, y| y - slope.call(y))).call(&point())
    }),
    ("grad(grad(grad))", |f| grad(grad(grad(f))).call(&point())),
];

/// `f` has the derivatives of `plain`, and reads as often.
#[track_caller]
fn assert_same(sensor: &Sensor, name: &str, derivatives: &[Derivative], f: Map, plain: Map) {
    for (transform, derivative) in derivatives {
        let ((found, calls), (expected, expected_calls)) =
            (sensor.during(|| derivative(f)), sensor.during(|| derivative(plain)));
        assert_eq!(calls, expected_calls, "{transform} of {name}");
        let error = (&found - &expected).abs().amax().item::<f64>();
        assert!(error < 1e-11, "{transform} of {name} is {found}, and not {expected}");
    }
}

#[test]
fn a_gradient_belongs_to_the_values_that_a_callback_gave_on_the_way_forward() {
    let next = Arc::new(AtomicUsize::new(2));
    let reading = |like: &Tensor| {
        let next = next.clone();
        callback(&(), like, move |()| Ok(Tensor::scalar(next.fetch_add(1, Relaxed) as f64)))
    };
    let product = |x: &Tensor| for_loop(2, x, |_, x| x * reading(x));
    assert_close(&grad(product).call(&Tensor::scalar(1.0)), &Tensor::scalar(2.0 * 3.0));
}

#[test]
fn every_construct_recalls_its_callbacks_and_custom_functions_under_every_transform() {
    let sensor = Sensor::default();
    let steps: [Map; 2] = [&|y| (y * sensor.read(y)).sin(), &|y| Gain(sensor.clone()).apply(y).0.sin()];
    for (step, (name, count, construct)) in steps.into_iter().flat_map(|step| CONSTRUCTS.map(|each| (step, each))) {
        for derivatives in [&FIRST_ORDER[..], &HIGHER_ORDER] {
            assert_same(&sensor, name, derivatives, &|x| construct(step, x), &|x| repeated(count, step, x));
        }
    }
}

#[test]
fn expansions_and_sparse_derivatives_of_a_gradient_follow_a_recalled_function() {
    let sensor = Sensor::default();
    let step = |y: &Tensor| Gain(sensor.clone()).apply(y).0.sin();
    let derivatives: [Derivative; 3] = [
        ("laplacian(grad)", |f| gradstack::laplacian(grad(f)).call(&point())),
        ("taylor(grad)", |f| gradstack::taylor(grad(f), &point(), &[point(), point()]).ravel()),
        ("sparse_hessian", |f| {
            gradstack::sparse_hessian(|x: &Tensor| f(&x.at(0)) + f(&x.prod())).call(&tensor![0.7, 0.2]).to_dense()
        }),
    ];
    for (name, count, construct) in CONSTRUCTS {
        assert_same(&sensor, name, &derivatives, &|x| construct(&step, x), &|x| repeated(count, &step, x));
    }
}

#[test]
fn nested_constructs_recall_their_callbacks() {
    let sensor = Sensor::default();
    let step = |y: &Tensor| (y * sensor.read(y)).sin();
    for (outer_name, outer_count, outer) in CONSTRUCTS {
        for (inner_name, inner_count, inner) in CONSTRUCTS {
            let name = format!("{inner_name} in {outer_name}");
            let nested = |x: &Tensor| outer(&|y| step(&inner(&step, y)), x);
            let plain = |x: &Tensor| repeated(outer_count * (inner_count + 1), &step, x);
            assert_same(&sensor, &name, &FIRST_ORDER, &nested, &plain);
            assert_same(&sensor, &name, &HIGHER_ORDER[3..4], &nested, &plain);
        }
    }
}

#[test]
fn loops_that_run_compiled_recall_their_callbacks() {
    let sensor = Sensor::default();
    let step = |y: &Tensor| y + (y * sensor.read(y)).cos() * 0.01;
    let (plain, derivatives) = (|x: &Tensor| repeated(70, &step, x), [FIRST_ORDER[0], HIGHER_ORDER[3]]);
    assert_same(&sensor, "for_loop", &derivatives, &|x| for_loop(70, x, |_, y| step(y)), &plain);
    assert_same(&sensor, "while_loop", &derivatives, &|x| counted(70, &step, x), &plain);
}

#[test]
fn a_loop_that_a_callback_stops_takes_as_many_steps_on_the_way_back() {
    let sensor = Sensor::default();
    // The first three readings are above 1.
    let power = |x: &Tensor| while_loop(x, |y| sensor.read(y).gt(1.0), |y| y * x);
    let derivatives = [FIRST_ORDER[0], FIRST_ORDER[4], FIRST_ORDER[5], HIGHER_ORDER[3], HIGHER_ORDER[5]];
    for (name, derivative) in derivatives {
        let (found, calls) = sensor.during(|| derivative(&power));
        assert_close(&found, &derivative(&|x| x.pow(4)));
        assert_eq!(calls, 4, "{name}");
    }
}

#[test]
fn examples_that_go_their_own_ways_recall_their_own_readings() {
    let (sensor, xs) = (Sensor::default(), tensor![0.1, 5.0, 1.5, -1.0]);
    let grown = |x: &Tensor| while_loop(x, |y| y.lt(4.0), |y| y * 2.0 * sensor.read(y));
    // It is linear in `x`, whatever was read.
    let f = |x: &Tensor| cond(&x.gt(0.0), || grown(x), || x * sensor.read(x));
    let total = |xs: &Tensor| {
        let ys = vmap(f).call(xs);
        (ys.sum(), Aux(ys))
    };
    let all = [
        vmap(grad_and_value(f)).call(&xs),
        vmap(grad_and_value(f)).chunk_size(3).call(&xs),
        jit(vmap(grad_and_value(f))).call(&xs),
        vmap(jit(grad_and_value(f))).call(&xs),
        grad(total).call(&xs),
        jit(grad(total)).call(&xs),
    ];
    for (slopes, ys) in all {
        assert_close(&(slopes * &xs), &ys);
    }
}

#[test]
fn threads_that_share_a_compiled_gradient_recall_their_own_readings() {
    let sensor = Sensor::default();
    let compiled = jit(grad_and_value(|x: &Tensor| counted(20, &|y| y * sensor.read(y), x)));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for (slope, y) in (0..20).map(|_| compiled.call(&Tensor::scalar(1.0))) {
                    assert_close(&slope, &y);
                }
            });
        }
    });
}

#[test]
fn a_scan_that_reads_parts_of_a_long_carry_recalls_them_with_its_readings() {
    let sensor = Sensor::default();
    let step = |y: &Tensor| y + (y.at(3) * sensor.read(&y.at(0)) * y.at(5)).sin();
    let long = |x: &Tensor| x * Tensor::linspace(0.0, 1.0, 100);
    let looped = |x: &Tensor| for_loop(3, &long(x), |_, y| step(y)).mean();
    assert_same(&sensor, "for_loop", &FIRST_ORDER, &looped, &|x| repeated(3, &step, &long(x)).mean());
}

#[test]
fn all_chunks_of_a_jacobian_belong_to_the_same_readings() {
    let sensor = Sensor::default();
    let steps: [Map; 2] = [&|y| (y * sensor.read(y)).sin(), &|y| Gain(sensor.clone()).apply(y).0.sin()];
    let xs = tensor![0.3, 0.5, 0.7];
    for (step, (_, _, construct)) in steps.into_iter().flat_map(|step| CONSTRUCTS.map(|each| (step, each))) {
        let f = |x: &Tensor| step(&construct(step, &x.prod()));
        let derivatives: [&dyn Fn(usize) -> Tensor; 4] = [
            &|size| jacfwd(f).chunk_size(size).call(&xs),
            &|size| jit(jacfwd(f).chunk_size(size)).call(&xs),
            &|size| hessian(f).chunk_size(size).call(&xs),
            &|size| grad(|x: &Tensor| jacfwd(f).chunk_size(size).call(x).sum()).call(&xs),
        ];
        for derivative in derivatives {
            assert_close(&sensor.during(|| derivative(1)).0, &sensor.during(|| derivative(3)).0);
        }
    }
}

#[test]
fn a_function_of_two_graphs_recalls_its_callbacks_for_the_derivative_of_what_it_saved() {
    let (sensor, x) = (Sensor::default(), point());
    let step = |y: &Tensor| y * sensor.read(y);
    for (name, count, construct) in CONSTRUCTS {
        // With k for the product of the readings, it is k x² / 2, and saves k x.
        let saving = |x: &Tensor| {
            let slope = step(&construct(&step, x));
            (&slope * x / 2.0, slope)
        };
        let backward = trace(|g: &Tensor, slope: &Tensor| g * slope).call(&x, &x);
        let function = GraphFunction::new(trace(saving).call(&x), backward, 1).unwrap();
        let f = |x: &Tensor| function.apply(std::slice::from_ref(x)).remove(0);
        let plain = |x: &Tensor| repeated(count + 1, &step, x) * x / 2.0;
        assert_same(&sensor, name, &FIRST_ORDER, &f, &plain);
        assert_same(&sensor, name, &HIGHER_ORDER[..7], &f, &plain);
        // In a loop, each call takes the place of the last in the journal of a `while_loop`.
        let in_a_loop = catch(|| assert_same(&sensor, name, &HIGHER_ORDER[7..8], &f, &plain));
        let is_refused = in_a_loop.map_err(|error| assert!(error.to_string().contains("no longer kept"))).is_err();
        assert_eq!(is_refused, name == "while_loop");
    }
}

#[test]
fn a_callback_that_is_recalled_still_has_no_derivative() {
    let opaque = |y: &Tensor| y * callback(y, y, |y| Ok(y.clone()));
    for (_, _, construct) in CONSTRUCTS {
        let error = catch(|| grad(|x: &Tensor| construct(&opaque, x)).call(&point())).unwrap_err();
        assert!(error.kind() == ErrorKind::MissingRule && error.to_string().contains("callback has no derivative"));
    }
}

#[test]
fn the_way_back_sees_what_was_drawn_in_any_nesting_and_by_a_callback() {
    let noise = || random::randn([], DType::F64);
    let steps: [Map; 2] = [&|y| y * noise(), &|y| y * callback(&y.detach(), y, move |_| Ok(noise()))];
    for step in steps {
        for ((_, _, outer), (_, _, inner)) in CONSTRUCTS.into_iter().flat_map(|a| CONSTRUCTS.map(|b| (a, b))) {
            random::manual_seed(1);
            // It is linear in `x`, so at 1 the slope equals the value.
            let (f, one) = (|x: &Tensor| outer(&|y| inner(step, y), x), Tensor::scalar(1.0));
            let (y, slope) = linearize(f, &one);
            let mapped = vmap(grad_and_value(f)).randomness(Randomness::Different).call(&tensor![1.0, 1.0]);
            for (slope, y) in [grad_and_value(f).call(&one), (slope.call(&one), y), mapped] {
                assert_close(&slope, &y);
            }
        }
    }
}

#[test]
fn a_seed_that_is_set_in_a_traced_function_is_refused() {
    let seeded = |x: &Tensor| {
        random::manual_seed(1);
        x + random::randn([], DType::F64)
    };
    let zero = Tensor::scalar(0.0);
    assert_raises(ErrorKind::Transform, &["manual_seed", "Key"], || trace(seeded).call(&zero));
    for (_, _, construct) in CONSTRUCTS {
        assert_raises(ErrorKind::Transform, &["manual_seed", "Key"], || construct(&seeded, &zero));
    }
    // Where the function runs on each call, the seed holds.
    assert_eq!(grad_and_value(seeded).call(&zero).1, seeded(&zero));
    let in_a_callback = jit(|x: &Tensor| callback(x, x, move |x| Ok(seeded(x))));
    assert_eq!(in_a_callback.call(&zero), in_a_callback.call(&zero));
}

//! The distributions, from keys and from the thread's generator.

use std::collections::HashMap;

use gradstack::random::{self, Key};
use gradstack::{ErrorKind, prelude::*};

use crate::common::{assert_close, assert_fails};

const DRAWS: usize = 100_000;

/// The mean of `samples` must be within five standard errors of `mean`.
#[track_caller]
fn assert_mean(samples: &Tensor, mean: f64, variance: f64) {
    let found: f64 = samples.to_dtype(DType::F64).mean().item();
    assert!((found - mean).abs() < 5.0 * (variance / DRAWS as f64).sqrt(), "the mean is {found}, not {mean}");
}

#[track_caller]
fn assert_frequency(mask: &Tensor, probability: f64) {
    assert_mean(mask, probability, probability * (1.0 - probability));
}

#[test]
fn uniform_and_normal_numbers_have_their_moments() {
    for dtype in [DType::F32, DType::F64] {
        let [a, b] = Key::new(1).fork();
        let (u, z) = (a.uniform([DRAWS], dtype), b.normal([DRAWS], dtype));
        assert_eq!((u.dtype(), z.dtype()), (dtype, dtype));
        assert!(u.to_vec::<f64>().iter().all(|u| (0.0..1.0).contains(u)));
        assert_mean(&u, 0.5, 1.0 / 12.0);
        assert_mean(&u.square(), 1.0 / 3.0, 4.0 / 45.0);
        assert_mean(&z, 0.0, 1.0);
        assert_mean(&z.square(), 1.0, 2.0);
        assert_mean(&z.square().square(), 3.0, 96.0);
        assert_frequency(&z.gt(3.0), 0.001_349_898);
        assert_mean(&(&z * z.roll(1, 0)), 0.0, 1.0);
        assert_mean(&(&z * &u), 0.0, 1.0 / 3.0);
    }
}

#[test]
fn a_mask_has_its_probability() {
    let mask = Key::new(2).bernoulli([DRAWS, 3], tensor![0.0_f32, 0.25, 1.0]);
    assert_eq!(mask.select(1, 0), Tensor::full([DRAWS], false));
    assert_frequency(&mask.select(1, 1), 0.25);
    assert_eq!(mask.select(1, 2), Tensor::full([DRAWS], true));
    assert_frequency(&Key::new(3).bernoulli([DRAWS], 0.9), 0.9);
}

#[test]
fn integers_are_even_over_any_range() {
    let small = Key::new(4).integers([DRAWS], -2..3);
    assert_eq!((small.amin().item::<i64>(), small.amax().item::<i64>()), (-2, 2));
    (-2..3).for_each(|value| assert_frequency(&small.equal(value), 0.2));

    // Three quarters of all i64, where a remainder would favour the first third twice over.
    let wide = Key::new(5).integers([DRAWS], i64::MIN..1 << 62);
    assert!(wide.amax().item::<i64>() < 1 << 62);
    assert_frequency(&wide.lt(-1_i64 << 62), 1.0 / 3.0);
    assert_frequency(&wide.remainder(3).equal(0), 1.0 / 3.0);
    assert_frequency(&Key::new(6).integers([DRAWS], i64::MIN..i64::MAX).lt(0), 0.5);
    assert_eq!(Key::new(7).integers([2], 9..10), tensor![9, 9]);
}

#[test]
fn each_order_is_equally_likely() {
    random::manual_seed(8);
    let mut counts = HashMap::<_, i32>::new();
    (0..6000).for_each(|_| *counts.entry(random::randperm(3).to_vec::<i64>()).or_default() += 1);
    assert!(counts.len() == 6 && counts.values().all(|count| (count - 1000).abs() < 150), "{counts:?}");
    assert!(counts.keys().all(|order| (0..3).all(|index| order.contains(&index))));
    assert_eq!(random::randperm(0).shape(), [0]);
}

#[test]
fn a_seed_repeats_the_sequence() {
    let draw = || (random::rand([4], DType::F32), random::randint([4], 0..1000), random::bernoulli([64], 0.5));
    random::manual_seed(9);
    let (first, second) = (draw(), draw());
    assert!(first.0 != second.0 && first.1 != second.1 && first.2 != second.2);
    random::manual_seed(9);
    assert_eq!((draw(), draw()), (first, second));
}

#[test]
fn mapping_over_split_keys_is_the_loop_over_forked_ones() {
    let draw =
        |key: &Key| (key.normal([2], DType::F64), key.integers([], 0..1 << 40), key.permutation(5), key.split(2));
    let key = Key::new(10);
    let mapped = vmap(draw).call(&key.split(3));
    let compiled = jit(vmap(draw)).call(&key.split(3));
    assert_close(&compiled.0, &mapped.0);
    assert_eq!((&compiled.1, &compiled.2, &compiled.3), (&mapped.1, &mapped.2, &mapped.3));
    for (at, key) in key.fork::<3>().iter().enumerate() {
        assert_eq!(mapped.map_leaves(|leaf| leaf.at(at)), draw(key));
    }
}

#[test]
fn a_model_that_holds_a_key_can_be_differentiated() {
    let loss = |(w, key): &(Tensor, Key)| w.dot(&key.normal([3], DType::F64));
    let (slope, _) = grad(loss).call(&(tensor![1.0, 2.0, 3.0], Key::new(11)));
    assert_eq!(slope, Key::new(11).normal([3], DType::F64));
}

#[test]
fn misuse_is_named_at_the_callers_line() {
    let key = Key::new(12);
    for (result, kind, start) in [
        (catch(|| random::randn([2], DType::I64)), ErrorKind::DType, "randn: it gives f32 or f64"),
        (catch(|| random::randint([2], 3..3)), ErrorKind::Value, "randint: the range 3..3 is empty"),
        (catch(|| key.split(2).uniform([2], DType::F64)), ErrorKind::Shape, "uniform: this is a batch of [2] keys"),
        (catch(|| key.bernoulli([2], tensor![[0.5], [0.5]])), ErrorKind::Shape, "bernoulli: "),
    ] {
        assert_fails(result, kind, start);
    }
}

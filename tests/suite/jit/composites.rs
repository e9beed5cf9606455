//! Eager code runs a composite operation compiled if it is large, or if many like it have run.

use gradstack::modes::{OpLog, with_mode};
use gradstack::{Attention, ErrorKind, audit::Audit, prelude::*};

use super::{FLOATS, agree, normal};
use crate::common::assert_raises;

type Composite = (&'static str, fn(&Tensor) -> Tensor);

/// Each takes a matrix of 32 columns.
const COMPOSITES: [Composite; 16] = [
    ("gelu", Tensor::gelu),
    ("silu", Tensor::silu),
    ("clamp", |x| x.clamp(-0.5, 0.5)),
    ("nan_to_num", |x| x.nan_to_num(3.0, None, None)),
    ("logit", Tensor::logit),
    ("log_ndtr", Tensor::log_ndtr),
    ("tril", |x| x.tril(1)),
    ("pad", |x| x.pad_circular([1, 2])),
    ("softmax", |x| x.softmax(1)),
    ("var", |x| x.var_dim(0, 1)),
    ("layer_norm", |x| x.layer_norm([32], Some(&x.at(1)), None, 1e-3)),
    ("group_norm", |x| x.group_norm(4, None, Some(&x.at(1)), 1e-3)),
    ("quantile", |x| x.quantile_dim(0.3, 1)),
    ("kron", |x| x.kron(&x.slice(s![1..3, ..2]))),
    ("complex", |x| (Tensor::complex(x, &x.flip(0)) * 0.5).exp().abs()),
    ("attention", |x| {
        let heads = x.reshape([-1, 8, 32]);
        heads.scaled_dot_product_attention(&heads, &heads, Attention::default().causal())
    }),
];

fn one_by_one<T>(f: impl FnOnce() -> T) -> T {
    Audit { stays_eager: true, ..Audit::default() }.run(f)
}

/// All NaNs count as one.
fn bits(x: &Tensor) -> Vec<Option<u64>> {
    x.to_dtype(DType::F64).to_vec::<f64>().into_iter().map(|x| (!x.is_nan()).then(|| x.to_bits())).collect()
}

fn with_special_row(mut x: Tensor) -> Tensor {
    let special =
        tensor![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0, 1e-42, 1e38, -1e38].to_dtype(x.dtype());
    x.slice_mut(s![0, ..8]).assign(special);
    x
}

#[test]
fn a_large_composite_differs_from_its_primitives_only_by_rounding() {
    let x = normal(1, &[4200, 32], DType::F64);
    for (name, f) in COMPOSITES {
        let slope = |x: &Tensor| grad(|x: &Tensor| f(x).sin().sum()).call(x);
        let all = || {
            let batch = x.reshape([5, -1, 32]);
            [f(&x), f(&x.to_dtype(DType::F32)), slope(&x), jvp(f, &x, &x.cos()).1, vmap(slope).call(&batch)]
        };
        for (way, (found, expected)) in all().iter().zip(&one_by_one(all)).enumerate() {
            assert!(agree(found, expected), "{name}, in way {way}");
        }
    }
}

#[test]
fn a_small_composite_has_the_same_bits_however_often_it_has_run() {
    for ((name, f), dtype) in COMPOSITES.into_iter().flat_map(|composite| FLOATS.map(|dtype| (composite, dtype))) {
        let x = with_special_row(normal(2, &[8, 32], dtype));
        let expected = bits(&one_by_one(|| f(&x)));
        assert!((0..100).all(|_| bits(&f(&x)) == expected), "{name} of {dtype:?}");
    }
}

#[test]
fn a_mode_sees_the_primitives_of_a_large_composite() {
    let (x, logs) = (normal(3, &[5000, 32], DType::F32), [(); 2].map(|()| OpLog::default()));
    with_mode(logs[0].clone(), || x.gelu());
    one_by_one(|| with_mode(logs[1].clone(), || x.gelu()));
    assert!(logs[0].lines().len() > 2 && logs[0].lines() == logs[1].lines(), "{}", logs[0]);
}

#[test]
fn an_error_in_a_large_composite_blames_its_own_call() {
    let (x, index) = (normal(4, &[9], DType::F64), Tensor::arange(0..600_000).remainder(10));
    let first = assert_raises(ErrorKind::Index, &["take", "9"], || x.take(0, &index));
    let second = assert_raises(ErrorKind::Index, &["take", "9"], || x.take(0, &index));
    assert_eq!(first.location().unwrap().line() + 1, second.location().unwrap().line());
    let take = || catch(|| x.take(0, &index)).unwrap_err().to_string();
    assert_eq!(take(), one_by_one(take));
}

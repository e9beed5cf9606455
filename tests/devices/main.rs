//! Tensors on a GPU: the one of `Device::gpu`. These tests need one, so `cargo test` leaves them out. On PoCL:
//!
//! `GRADSTACK_DEVICE=opencl cargo test --features opencl --test devices`

#[path = "../suite/common.rs"]
#[allow(dead_code)]
mod common;
mod failures;
mod methods;
mod schedules;
mod tour;
mod transforms;

use common::assert_close;
use gradstack::{Device, num_complex::Complex64, prelude::*};

fn gpu() -> Device {
    Device::gpu().unwrap()
}

/// Eager and compiled, on the device, `f` gives what it gives on the CPU.
#[track_caller]
fn agrees(f: impl Fn(&Tensor) -> Tensor, x: &Tensor) {
    let (wanted, x) = (f(x), x.to_device(gpu()));
    for found in [f(&x), jit(&f).call(&x)] {
        assert_eq!(found.device(), gpu());
        assert_close(&found, &wanted);
    }
}

/// As `agrees`, for compiled code alone and with NaN in the same places. It gives the plan.
#[track_caller]
fn agrees_compiled<X: Tree>(f: impl Fn(&X) -> Vec<Tensor>, x: &X) -> String {
    let (wanted, x, compiled) = (f(x), x.to_device(gpu()), jit(&f));
    let found = compiled.call(&x);
    assert_eq!(found.len(), wanted.len());
    for (found, wanted) in found.iter().zip(&wanted) {
        assert_eq!((found.device(), found.dtype(), found.shape()), (gpu(), wanted.dtype(), wanted.shape()));
        let tolerance = if matches!(wanted.dtype(), DType::F32 | DType::C64) { 1e-4 } else { 1e-10 };
        let [found, wanted] =
            [found, wanted].map(|y| y.to_device(Device::cpu()).to_dtype(DType::C128).to_vec::<Complex64>());
        let largest = wanted.iter().filter(|y| y.is_finite()).fold(0.0, |most, y| y.norm().max(most));
        for (at, (a, b)) in found.iter().zip(&wanted).enumerate() {
            let is_near = a == b || (a.is_nan() && b.is_nan()) || (a - b).norm() <= tolerance * largest;
            assert!(is_near, "entry {at} is {a}, and not {b}");
        }
    }
    compiled.plan(&(x,))
}

fn draw<const N: usize>(shape: [usize; N]) -> Tensor {
    Key::new(1).normal(&shape[..], DType::F64)
}

//! Tensors on a GPU: the one of `Device::gpu`. These tests need one, so `cargo test` leaves them out. On PoCL:
//!
//! `GRADSTACK_DEVICE=opencl cargo test --features opencl --test devices`

#[path = "../suite/common.rs"]
#[allow(dead_code)]
mod common;
mod tour;

use common::assert_close;
use gradstack::{Device, prelude::*};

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

fn draw<const N: usize>(shape: [usize; N]) -> Tensor {
    Key::new(1).normal(&shape[..], DType::F64)
}

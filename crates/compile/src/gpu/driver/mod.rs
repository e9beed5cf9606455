//! What the rest asks of CUDA or OpenCL.
//!
//! A driver runs all work in the order in which it was sent, from whichever thread. So memory may be used again as
//! soon as the last launch that needs it has been sent.

#[cfg(feature = "cuda")]
mod cuda;
mod interface;
#[cfg(feature = "opencl")]
mod opencl;

pub use interface::{Address, Argument, Call, Driver, Function, Gemm, Matrix, Memory, Module, Recording};

use crate::error::{Error, Result, error};
use crate::ir::DeviceId;

#[allow(dead_code, reason = "with both features nothing is turned off")]
fn turned_off(feature: &str) -> Error {
    error!(Device, "gradstack's feature `{feature}` is off; turn it on in Cargo.toml")
}

/// For each of CUDA's devices, that it is a GPU.
pub fn cuda_devices() -> Result<Vec<bool>> {
    cfg_select! {
        feature = "cuda" => cuda::count().map(|count| vec![true; count]),
        _ => Err(turned_off("cuda")),
    }
}

/// For each of OpenCL's devices, whether it is a GPU.
pub fn opencl_devices() -> Result<Vec<bool>> {
    cfg_select! {
        feature = "opencl" => opencl::devices().map(|all| all.into_iter().map(|(_, is_gpu)| is_gpu).collect()),
        _ => Err(turned_off("opencl")),
    }
}

pub fn open(device: DeviceId) -> Result<Box<dyn Driver>> {
    let (count, number) = match device {
        DeviceId::Cuda(number) => (cuda_devices()?.len(), usize::from(number)),
        DeviceId::OpenCl(number) => (opencl_devices()?.len(), usize::from(number)),
        DeviceId::Cpu => unreachable!("the host has no driver"),
    };
    match device {
        #[cfg(feature = "cuda")]
        DeviceId::Cuda(_) if number < count => Ok(Box::new(cuda::Cuda::new(number)?)),
        #[cfg(feature = "opencl")]
        DeviceId::OpenCl(_) if number < count => Ok(Box::new(opencl::OpenCl::new(number)?)),
        _ => Err(error!(Device, "there is no device number {number}, since the driver lists {count}")),
    }
}

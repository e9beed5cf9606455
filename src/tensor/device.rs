//! `Device`, and where a tensor's data lies.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

use gradstack_compile::gpu::{self, DeviceArray, Gpu};

use super::{Payload, Repr, Tensor, Tracer};
use crate::cpu::Array;
use crate::error::{Error, OrRaise, Result};
use crate::ir::DeviceId;

/// Where tensors lie and operations run: the CPU, or one GPU. It prints and parses as `cpu`, `cuda:0` or `opencl:0`.
///
/// [`to_device`](crate::Tree::to_device) moves data. An operation runs where its operands are, and one on the CPU
/// follows one on a GPU. A GPU needs the feature `cuda` or `opencl`.
///
/// ```
/// use gradstack::{Device, prelude::*};
///
/// let device = Device::gpu().unwrap_or(Device::cpu());
/// let y = tensor![1.0, 2.0].to_device(device) * 2.0;
/// assert_eq!((y.device(), y.to_vec::<f64>()), (device, vec![2.0, 4.0]));
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) DeviceId);

impl Device {
    /// The host's processor and memory, where every tensor starts.
    pub const fn cpu() -> Self {
        Self(DeviceId::Cpu)
    }

    /// The device that `GRADSTACK_DEVICE` names, or else the first CUDA device, or else the first GPU of OpenCL's.
    ///
    /// # Errors
    /// If there is none. The message says what to install or turn on.
    pub fn gpu() -> Result<Self> {
        match std::env::var("GRADSTACK_DEVICE") {
            Ok(name) if !name.trim().is_empty() => {
                name.parse().map_err(|error: Error| error.within("GRADSTACK_DEVICE"))
            }
            _ => gpu::first().map(Self),
        }
    }

    /// The CPU, and every device that a driver lists. Among OpenCL's, the GPUs come first.
    pub fn all() -> Vec<Self> {
        [DeviceId::Cpu].into_iter().chain(gpu::all()).map(Self).collect()
    }

    fn opened(self) -> Result<Option<&'static Gpu>> {
        (self != Self::cpu()).then(|| Gpu::open(self.0)).transpose()
    }

    /// Waits for all work that was sent to it. Reading a tensor does that too, so only a clock needs this.
    ///
    /// # Panics
    /// If the driver reports a failure.
    #[track_caller]
    pub fn synchronize(self) {
        self.opened().and_then(|gpu| gpu.map_or(Ok(()), Gpu::wait)).or_raise();
    }

    /// The bytes of a GPU's memory that this process holds, be it for tensors or idle for the next. The CPU counts only
    /// what is idle.
    #[track_caller]
    pub fn reserved_memory(self) -> usize {
        self.opened().or_raise().map_or_else(crate::cpu::idle_memory, Gpu::reserved_bytes)
    }

    /// Gives the idle part of that memory back to the system. An allocation that would fail does so by itself.
    #[track_caller]
    pub fn free_idle_memory(self) {
        self.opened().or_raise().map_or_else(crate::cpu::free_idle_memory, Gpu::free_idle);
    }

    /// Bounds the idle memory, for the whole process. Freed tensors and the scratch memory of compiled code are kept
    /// for reuse within that bound, which starts as 2 GiB on the CPU, and a quarter of a GPU's memory.
    ///
    /// ```
    /// # use gradstack::{Device, prelude::*};
    /// Device::cpu().limit_idle_memory(1 << 20);
    /// drop(Tensor::arange(0..1_000_000).sin());
    /// assert!(Device::cpu().reserved_memory() <= 1 << 20);
    /// ```
    #[track_caller]
    pub fn limit_idle_memory(self, bytes: usize) {
        match self.opened().or_raise() {
            Some(gpu) => gpu.limit_idle(bytes),
            None => crate::cpu::limit_idle_memory(bytes),
        }
    }
}

/// Fails unless the machine has the device. `gpu` stands for [`Device::gpu`].
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let device = Self(if name.trim().eq_ignore_ascii_case("gpu") { gpu::first()? } else { name.parse()? });
        device.opened().map(|_| device)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

thread_local! {
    /// The device of the arguments for which `jit` is tracing a function.
    static TRACED: Cell<Option<DeviceId>> = const { Cell::new(None) };
}

/// While this lives, traced tensors count as lying on a device.
pub(crate) struct TracedDevice(Option<DeviceId>);

impl TracedDevice {
    pub fn enter(device: DeviceId) -> Self {
        Self(TRACED.replace(Some(device)))
    }
}

impl Drop for TracedDevice {
    fn drop(&mut self) {
        TRACED.set(self.0);
    }
}

/// Where an operation on these tensors runs.
#[inline]
pub(crate) fn device_of(tensors: &[Tensor]) -> Result<DeviceId> {
    tensors.iter().filter_map(Tensor::known_device).try_fold(DeviceId::Cpu, DeviceId::join)
}

impl Tensor {
    /// Where the data lies. Inside `jit` that is the device of the arguments, and without data it is the CPU.
    pub fn device(&self) -> Device {
        Device(self.known_device().unwrap_or_default())
    }

    /// `None` in a graph that may run anywhere.
    #[inline]
    pub(crate) fn known_device(&self) -> Option<DeviceId> {
        match self.repr() {
            Repr::Dense(_) => Some(DeviceId::Cpu),
            Repr::Device(array) => Some(array.device()),
            Repr::Fake(_) => None,
            Repr::Tracer(Tracer { payload: Payload::Var(_), .. }) => TRACED.get(),
            Repr::Tracer(_) => self.layers().last()?.known_device(),
            Repr::Wrapper(_, wrapper) => wrapper.inner().iter().filter_map(Self::known_device).max(),
        }
    }

    pub(crate) fn from_device_array(array: DeviceArray) -> Self {
        Self::new(Repr::Device(array))
    }

    /// The data of a plain tensor on this GPU. That of any other device passes through the host.
    pub(crate) fn on_gpu(&self, gpu: &'static Gpu) -> Result<DeviceArray> {
        match self.repr() {
            Repr::Device(array) if array.device() == gpu.id() => Ok(array.clone()),
            _ => gpu.upload(&*self.data()?),
        }
    }

    /// The data of a plain tensor, wherever that lies.
    pub(crate) fn plain_data(&self) -> Option<Cow<'_, Array>> {
        self.has_data().then(|| self.data().or_raise())
    }

    /// A plain tensor's values on a device.
    pub(crate) fn transferred(self, device: DeviceId) -> Result<Self> {
        let moved = match device {
            _ if !self.has_data() || self.known_device() == Some(device) => return Ok(self),
            DeviceId::Cpu => Self::from_array(self.data()?.into_owned()),
            _ => Self::from_device_array(self.on_gpu(Gpu::open(device)?)?),
        };
        Ok(moved.weak_if(self.is_weak()))
    }
}

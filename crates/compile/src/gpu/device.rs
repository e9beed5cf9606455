//! A GPU that has been opened, and stays so: its driver, its memory and its kernels.

use std::sync::Mutex;

use super::driver::{self, Address, Driver, Memory};
use super::kernels::Kernels;
use super::pool::Pool;
use crate::eager::Array;
use crate::error::{Result, ensure, error, lock};
use crate::ir::{DType, DeviceId, Layout};
use crate::lru::{Footprint, Tally};
use crate::plan::span;

static OPENED: Mutex<Vec<&'static Gpu>> = Mutex::new(vec![]);

pub struct Gpu {
    id: DeviceId,
    pub(super) driver: Box<dyn Driver>,
    pub(super) kernels: Kernels,
    pool: Mutex<Pool>,
}

/// It goes back to the pool when it is dropped.
pub struct Allocation {
    pub gpu: &'static Gpu,
    memory: Memory,
    size: usize,
    /// What was asked for.
    pub bytes: usize,
}

pub fn all() -> Vec<DeviceId> {
    let numbers = |devices: Result<Vec<bool>>| (0..=u8::MAX).take(devices.map_or(0, |devices| devices.len()));
    let cuda = numbers(driver::cuda_devices()).map(DeviceId::Cuda);
    cuda.chain(numbers(driver::opencl_devices()).map(DeviceId::OpenCl)).collect()
}

/// CUDA's first device, or else OpenCL's first GPU.
pub fn first() -> Result<DeviceId> {
    let of_opencl = || {
        let is_gpu = driver::opencl_devices()?[0];
        ensure!(is_gpu, Device, "OpenCL lists no GPU; GRADSTACK_DEVICE=opencl takes another of its devices");
        Gpu::open(DeviceId::OpenCl(0))
    };
    let opened = Gpu::open(DeviceId::Cuda(0)).or_else(|without_cuda| {
        of_opencl().map_err(|without_opencl| error!(Device, "no GPU can be used: {without_cuda}; and {without_opencl}"))
    });
    opened.map(Gpu::id)
}

impl Gpu {
    pub fn open(id: DeviceId) -> Result<&'static Self> {
        let mut opened = lock(&OPENED);
        if let Some(gpu) = opened.iter().find(|gpu| gpu.id == id) {
            return Ok(gpu);
        }
        let driver = driver::open(id).map_err(|error| error.within(id))?;
        Ok(*opened.push_mut(Self::with_driver(id, driver)))
    }

    pub(super) fn with_driver(id: DeviceId, driver: Box<dyn Driver>) -> &'static Self {
        Box::leak(Box::new(Self { id, driver, kernels: Kernels::from_environment(), pool: Mutex::default() }))
    }

    pub fn id(&self) -> DeviceId {
        self.id
    }

    pub fn wait(&self) -> Result<()> {
        self.driver.wait()
    }

    pub fn reserved_bytes(&self) -> usize {
        lock(&self.pool).reserved_bytes
    }

    pub fn free_idle(&self) {
        lock(&self.pool).trim(0, &*self.driver);
    }

    pub fn limit_idle(&self, bytes: usize) {
        let mut pool = lock(&self.pool);
        pool.limit = Some(bytes);
        pool.trim(bytes, &*self.driver);
    }

    pub(super) fn check_dtype(&self, dtype: DType) -> Result<()> {
        let is_lacking = dtype == DType::F64 && !self.driver.limits().has_f64;
        ensure!(!is_lacking, Device, "{} has no f64; convert the tensors with `to_dtype(DType::F32)`", self.id);
        Ok(())
    }

    pub(super) fn allocate(&'static self, bytes: usize) -> Result<Allocation> {
        let (size, memory) = lock(&self.pool).take(bytes, &*self.driver)?;
        Ok(Allocation { gpu: self, memory, size, bytes })
    }

    /// Takes the elements of a real, row-major array.
    pub(super) fn filled_with(&'static self, array: &Array) -> Result<Allocation> {
        self.check_dtype(array.dtype())?;
        let allocation = self.allocate(array.as_bytes().len())?;
        if allocation.bytes > 0 {
            self.driver.write(allocation.address(), array.as_bytes())?;
        }
        Ok(allocation)
    }

    /// Reads all from the lowest element that a layout shows to the highest.
    pub(super) fn read(&self, start: Address, dtype: DType, layout: &Layout) -> Result<Array> {
        let elements = span(layout);
        if elements.is_empty() {
            return Array::unfilled(dtype, &layout.shape);
        }
        let lowest = start.plus(elements.start * dtype.size_in_bytes().cast_signed());
        let line = Array::from_bytes(dtype, elements.len(), |bytes| self.driver.read(lowest, bytes))?;
        Ok(line.with_layout(Layout { offset: layout.offset - elements.start, ..layout.clone() }))
    }
}

impl Allocation {
    pub fn address(&self) -> Address {
        Address { memory: self.memory, offset: 0 }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        lock(&self.gpu.pool).give_back(self.size, self.memory, &*self.gpu.driver);
    }
}

impl Footprint for Allocation {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(self.size);
    }
}

//! The calls that both drivers have.
//!
//! No address is checked here. The verifiers of plans and schedules have shown that kernels stay inside their buffers.

use std::any::Any;

use crate::error::Result;
use crate::gpu::processor::Limits;
use crate::ir::DType;

/// One allocation: CUDA's address of it, or OpenCL's handle.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory(pub u64);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Address {
    pub memory: Memory,
    /// In bytes. A cursor that has passed its last entry may lie outside.
    pub offset: isize,
}

impl Address {
    pub fn plus(self, bytes: isize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// A compiled kernel, of the driver's own type. It keeps its module loaded.
pub type Function = dyn Any + Send + Sync;

#[derive(Clone, Copy)]
pub enum Argument {
    Memory(Memory),
    Integer(i64),
}

pub enum Call<'a> {
    Kernel { function: &'a Function, blocks: usize, threads: usize, arguments: Vec<Argument> },
    Product(Gemm, [Address; 3]),
}

/// c = a b or c += a b, for a batch of column-major matrices.
#[derive(Clone, Copy)]
pub struct Gemm {
    pub dtype: DType,
    /// The rows, the columns, the depth and the batch.
    pub sizes: [i32; 4],
    pub matrices: [Matrix; 3],
    pub adds: bool,
}

/// Strides count elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub is_transposed: bool,
    pub leading: i32,
    pub batch_stride: i64,
}

pub trait Driver: Send + Sync {
    fn limits(&self) -> Limits;

    /// The device and the compiler, by name and version. Machine code is good only for the same.
    fn identity(&self) -> &str;

    /// Fails with `ErrorKind::Memory` if there is no room.
    fn allocate(&self, bytes: usize) -> Result<Memory>;

    /// Work that has been sent may still use it.
    fn free(&self, memory: Memory);

    /// This and `read` wait for all work before them.
    fn write(&self, to: Address, bytes: &[u8]) -> Result<()>;

    fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()>;

    fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()>;

    fn zero(&self, at: Address, bytes: usize) -> Result<()>;

    fn wait(&self) -> Result<()>;

    /// Threads may compile side by side.
    fn compile(&self, text: &str) -> Result<Box<dyn Module>>;

    /// Takes what `Module::binary` gave.
    fn restore(&self, binary: Vec<u8>) -> Result<Box<dyn Module>>;

    fn send(&self, calls: &[Call]) -> Result<()>;

    /// Whether `record` gives anything.
    fn records(&self) -> bool {
        false
    }

    /// Makes calls into one that can be sent many times, without sending it.
    fn record(&self, _: &[Call]) -> Result<Box<dyn Recording>> {
        unreachable!("this driver does not record")
    }
}

pub trait Module {
    fn function(&self, name: &str) -> Result<Box<Function>>;

    fn binary(&self) -> Result<Vec<u8>>;
}

/// It holds neither the memory nor the functions of its calls.
pub trait Recording: Send + Sync {
    fn send(&self) -> Result<()>;
}

//! The compiler of a device and its code, with tensors going in and out.

use std::fmt;
use std::rc::Rc;

use gradstack_compile::cpu::{self, Backend};
use gradstack_compile::gpu::{self, DeviceArray, Gpu};
use gradstack_compile::import::{Builder, Speculation};
use gradstack_compile::inspect::Inspector;
use gradstack_compile::program::Program;
use gradstack_compile::run::{Effects, Profile, Stop};
use gradstack_compile::thresholds::Thresholds;
use smallvec::SmallVec;

use crate::cpu::Array;
use crate::error::Result;
use crate::ir::{DType, DeviceId, Type};
use crate::lru::{Footprint, Tally};
use crate::tensor::Tensor;

#[allow(clippy::large_enum_variant, reason = "without a GPU's feature, its variant has no size")]
pub(crate) enum Compiler {
    Cpu(cpu::Compiler),
    Gpu(gpu::Compiler),
}

#[allow(clippy::large_enum_variant, reason = "as for `Compiler`")]
pub enum Runnable {
    Cpu(cpu::Runnable),
    Gpu(gpu::Runnable),
}

impl Compiler {
    /// Only the CPU has several back ends.
    pub fn new(device: DeviceId, backend: Option<Backend>) -> Result<Self> {
        match device {
            DeviceId::Cpu => cpu::Compiler::new(backend).map(Self::Cpu),
            _ => Gpu::open(device).map(gpu::Compiler::new).map(Self::Gpu),
        }
    }

    /// For a graph that may run under a guard of eager code. Shards spare the examples that a guard has switched off, but
    /// the eager code that goes on with their results counts on these being the donor's.
    pub fn without_shards(mut self) -> Self {
        self.thresholds().max_tried_batches = 0;
        self
    }

    pub(super) fn thresholds(&mut self) -> &mut Thresholds {
        match self {
            Self::Cpu(compiler) => &mut compiler.cpu.shared,
            Self::Gpu(compiler) => compiler.thresholds(),
        }
    }

    pub(super) fn device(&self) -> DeviceId {
        match self {
            Self::Cpu(_) => DeviceId::Cpu,
            Self::Gpu(compiler) => compiler.gpu().id(),
        }
    }

    pub(super) fn builder(&self, speculation: Speculation) -> Builder {
        match self {
            Self::Cpu(compiler) => Builder::new(Rc::new(compiler.cpu), speculation),
            Self::Gpu(compiler) => compiler.builder(speculation),
        }
    }

    pub(super) fn compile(
        &self,
        program: Program,
        inputs: &[Type],
        speculation: Speculation,
        inspector: &mut Inspector,
    ) -> Result<Runnable> {
        match self {
            Self::Cpu(compiler) => compiler.compile(program, inputs, speculation, inspector).map(Runnable::Cpu),
            Self::Gpu(compiler) => compiler.compile(program, inputs, speculation, inspector).map(Runnable::Gpu),
        }
    }
}

fn host_parts(inputs: &[Tensor]) -> SmallVec<[&Array; 8]> {
    inputs.iter().flat_map(|input| input.on_host().expect("the inputs are on the host").parts()).collect()
}

fn uploaded(inputs: &[Tensor], gpu: &'static Gpu) -> Result<Vec<DeviceArray>> {
    inputs.iter().map(|input| input.on_gpu(gpu)).collect()
}

impl Runnable {
    /// Runs on plain tensors, and gives results of these dtypes.
    pub fn run(
        &self,
        inputs: &[Tensor],
        dtypes: &mut dyn Iterator<Item = DType>,
        effects: &mut Effects,
    ) -> Result<Vec<Tensor>, Stop> {
        Ok(match self {
            Self::Cpu(code) => {
                Array::joined(code.run(&host_parts(inputs), effects)?, dtypes).map(Tensor::from_array).collect()
            }
            Self::Gpu(code) => {
                let results = code.run(&uploaded(inputs, code.gpu())?, dtypes, effects)?;
                results.into_iter().map(Tensor::from_device_array).collect()
            }
        })
    }

    pub fn profile(&self, inputs: &[Tensor], effects: &mut Effects) -> Result<Profile, Stop> {
        match self {
            Self::Cpu(code) => code.profile(&host_parts(inputs), effects),
            Self::Gpu(code) => code.profile(&uploaded(inputs, code.gpu())?, effects),
        }
    }
}

impl Footprint for Runnable {
    fn add_to(&self, tally: &mut Tally) {
        match self {
            Self::Cpu(code) => code.constants().for_each(|constant| constant.add_to(tally)),
            Self::Gpu(code) => code.add_to(tally),
        }
    }
}

impl fmt::Display for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu(code) => code.fmt(f),
            Self::Gpu(code) => code.fmt(f),
        }
    }
}

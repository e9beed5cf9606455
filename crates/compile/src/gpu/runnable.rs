//! From a program to a plan with its kernels, and running that.

use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::array::{DeviceArray, Part};
use super::blocks::{Mentions, form_blocks};
use super::compose::compose;
use super::device::{Allocation, Gpu};
use super::dispatch::{Needs, count_launches, dispatch};
use super::frame::{Code, Frame};
use super::housing::Housing;
use super::kernels::Kernel;
use super::launch::Plan;
use super::processor::Processor;
use super::render::module;
use crate::audit::Audit;
use crate::eager::Array;
use crate::error::Result;
use crate::import::{Builder, Speculation};
use crate::inspect::Inspector;
use crate::ir::{DType, Type};
use crate::kernel::BufferId;
use crate::lru::{Footprint, LruCache, Tally};
use crate::pipeline;
use crate::plan::span;
use crate::program::Program;
use crate::run::{Effects, Profile, Stop, Timings};
use crate::thresholds::Thresholds;

pub struct Compiler {
    gpu: &'static Gpu,
    processor: Processor,
}

pub struct Runnable {
    code: Code,
    /// The first run fills this, so that a plan can be read without waiting for the device's compiler.
    loaded: OnceLock<Loaded>,
}

struct Loaded {
    kernels: Vec<Arc<Kernel>>,
    constants: Vec<(BufferId, Arc<Allocation>)>,
}

/// The stages that need no device.
fn plan(
    program: Program,
    inputs: &[Type],
    speculation: Speculation,
    gpu: &Processor,
    inspector: &mut Inspector,
) -> Result<(Plan, Needs)> {
    let mut plan = pipeline::compile(program, inputs, gpu, speculation, inspector)?;
    form_blocks(&mut plan, gpu, speculation > Speculation::Nothing)?;
    let needs = dispatch(&mut plan, gpu);
    inspector.check_always("launches", &plan, || plan.verify());
    if inspector.wants("source") {
        inspector.check_always("source", &module(needs.kernels.iter()), || Ok(()));
    }
    // Threads compute positions, so their tables are not needed.
    let mentions = Mentions::of(&plan.scope.steps, &plan.buffers);
    plan.constants
        .retain(|&(buffer, _)| mentions.contains(buffer) || plan.outputs.iter().any(|it| it.buffer == buffer));
    Ok((plan, needs))
}

impl Compiler {
    /// Under this thread's audit.
    pub fn new(gpu: &'static Gpu) -> Self {
        Self { gpu, processor: Processor::new(gpu.driver.limits(), Audit::current()) }
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    pub fn thresholds(&mut self) -> &mut Thresholds {
        &mut self.processor.shared
    }

    pub fn builder(&self, speculation: Speculation) -> Builder {
        let mut builder = Builder::new(Rc::new(self.processor), speculation);
        builder.compose = compose;
        builder
    }

    pub fn compile(
        &self,
        program: Program,
        inputs: &[Type],
        speculation: Speculation,
        inspector: &mut Inspector,
    ) -> Result<Runnable> {
        let &Self { gpu, ref processor } = self;
        if program.any_node(&|node| node.dtype == DType::F64) {
            gpu.check_dtype(DType::F64)?;
        }
        let (plan, needs) = plan(program, inputs, speculation, processor, inspector)?;
        let (housing, history_steps) =
            (Housing::of(&plan, &needs.in_tables, processor), processor.tuning.history_steps.into());
        let code = Code { gpu, plan, needs, housing, history_steps, graphs: LruCache::new() };
        Ok(Runnable { code, loaded: OnceLock::new() })
    }
}

impl Runnable {
    pub fn gpu(&self) -> &'static Gpu {
        self.code.gpu
    }

    fn loaded(&self) -> Result<&Loaded> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let Code { gpu, plan, needs, .. } = &self.code;
        let kernels = gpu.kernels.load(&Vec::from_iter(&needs.kernels), &*gpu.driver)?;
        let uploaded = |(buffer, array): &(BufferId, Array)| {
            let stored = if span(array.layout()).len() == 1 { Array::scalar(array.first()) } else { array.clone() };
            Ok((*buffer, Arc::new(gpu.filled_with(&stored)?)))
        };
        let constants = plan.constants.iter().map(uploaded).collect::<Result<_>>()?;
        Ok(self.loaded.get_or_init(|| Loaded { kernels, constants }))
    }

    /// # Panics
    /// Unless the inputs are plain, on its device, and of the types that it was compiled for.
    pub(super) fn run_on_parts(
        &self,
        inputs: &[Part],
        effects: &mut Effects,
        timings: Option<&Timings>,
    ) -> Result<Vec<Part>, Stop> {
        // What has no room fails before anything is compiled.
        let (plan, mut frame) = (&self.code.plan, Frame::new(&self.code)?);
        let Loaded { kernels, constants } = self.loaded()?;
        assert_eq!(inputs.len(), plan.inputs.len(), "there is an input for each argument");
        for (&buffer, input) in plan.inputs.iter().zip(inputs) {
            let is_of_type =
                (input.dtype, input.layout.count()) == (plan.buffers[buffer].dtype, plan.buffers[buffer].span.len());
            assert!(is_of_type && input.is_plain() && input.memory.gpu.id() == self.gpu().id(), "the inputs fit");
            frame.hold(buffer, input.memory.clone(), input.layout.offset)?;
        }
        for (buffer, memory) in constants {
            frame.hold(*buffer, memory.clone(), 0)?;
        }
        frame.run(kernels, effects, timings)
    }

    /// Gives results of these dtypes. It waits for the device only if the plan has a check.
    pub fn run(
        &self,
        inputs: &[DeviceArray],
        dtypes: &mut dyn Iterator<Item = DType>,
        effects: &mut Effects,
    ) -> Result<Vec<DeviceArray>, Stop> {
        Ok(DeviceArray::joined(self.run_on_parts(&plain_parts(inputs)?, effects, None)?, dtypes))
    }

    /// As `run`, waiting for each step with a clock.
    pub fn profile(&self, inputs: &[DeviceArray], effects: &mut Effects) -> Result<Profile, Stop> {
        let (inputs, timings) = (plain_parts(inputs)?, Timings::new(&self.code.plan));
        self.loaded().and(self.gpu().wait())?;
        let start = Instant::now();
        self.run_on_parts(&inputs, effects, Some(&timings))?;
        Ok(Profile::new(&self.code.plan, &timings, start.elapsed(), self.code.plan.scope.scratch_bytes))
    }
}

fn plain_parts(arrays: &[DeviceArray]) -> Result<Vec<Part>> {
    let parts = arrays.iter().flat_map(|array| &array.parts);
    parts.map(|part| if part.is_plain() { Ok(part.clone()) } else { part.copied() }).collect()
}

impl Footprint for Runnable {
    fn add_to(&self, tally: &mut Tally) {
        self.code.plan.constants.iter().for_each(|(_, constant)| constant.add_to(tally));
        self.code.graphs.add_to(tally);
        tally.add(self.code.needs.kernels.iter().map(|text| text.code.len()).sum());
        for (_, memory) in self.loaded.get().into_iter().flat_map(|loaded| &loaded.constants) {
            memory.add_to(tally);
        }
    }
}

/// One step a line.
impl fmt::Display for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Code { gpu, plan, .. } = &self.code;
        let (launches, bytes) = (count_launches(&plan.scope.steps), plan.scope.scratch_bytes);
        let plural = if launches == 1 { "" } else { "es" };
        write!(f, "plan for {}, with {launches} launch{plural} and {bytes} bytes of scratch memory:\n{plan}", gpu.id())
    }
}

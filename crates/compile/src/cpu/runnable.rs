//! From a program to a plan with its code, and running that.

use std::fmt;
use std::time::Instant;

use indexmap::IndexMap;

use super::backend::Backend;
use super::frame::{Plan, Step, execute};
use super::processor::Cpu;
use crate::audit::Audit;
use crate::eager::Array;
use crate::error::Result;
use crate::import::Speculation;
use crate::inspect::Inspector;
use crate::ir::Type;
use crate::pipeline;
use crate::plan::Action;
use crate::program::Program;
use crate::run::{Effects, Profile, Stop, Timings};

#[derive(Clone, Copy)]
pub struct Compiler {
    backend: Backend,
    pub cpu: Cpu,
}

pub struct Runnable {
    plan: Plan,
    /// The one that it got, which is the interpreter if executable memory was refused.
    backend: Backend,
}

impl Compiler {
    /// For the back end that was asked for, or else by the environment, and under this thread's audit.
    pub fn new(asked: Option<Backend>) -> Result<Self> {
        let backend = Backend::resolve(asked)?;
        Ok(Self { backend, cpu: backend.cpu(Audit::current()) })
    }

    pub fn compile(
        &self,
        program: Program,
        inputs: &[Type],
        speculation: Speculation,
        inspector: &mut Inspector,
    ) -> Result<Runnable> {
        let mut plan = pipeline::compile(program, inputs, &self.cpu, speculation, inspector)?;
        if self.backend == Backend::Interpreter {
            return Ok(Runnable { plan, backend: self.backend });
        }
        plan.write_scripts();
        let backend = emit(&plan.scope.steps, self.backend, true);
        Ok(Runnable { plan, backend })
    }
}

impl Runnable {
    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn constants(&self) -> impl Iterator<Item = &Array> {
        self.plan.constants.iter().map(|(_, constant)| constant)
    }

    /// # Panics
    /// Unless the inputs have the types that it was compiled for.
    pub fn run(&self, inputs: &[&Array], effects: &mut Effects) -> Result<Vec<Array>, Stop> {
        execute(&self.plan, inputs, effects, None)
    }

    /// As `run`, with a clock on each step.
    pub fn profile(&self, inputs: &[&Array], effects: &mut Effects) -> Result<Profile, Stop> {
        // The steps of a script are taken one by one, so each of its kernels needs code of its own.
        emit(&self.plan.scope.steps, self.backend, false);
        let (timings, start) = (Timings::new(&self.plan), Instant::now());
        execute(&self.plan, inputs, effects, Some(&timings))?;
        let total = start.elapsed();
        Ok(Profile::new(&self.plan, &timings, total, self.scratch_bytes()).with_threads(&self.plan, timings))
    }

    fn scratch_bytes(&self) -> usize {
        // Asking for the number of threads starts them.
        let alone = self.plan.scope.peak_bytes(1);
        if self.plan.scope.peak_bytes(2) == alone {
            alone
        } else {
            self.plan.scope.peak_bytes(rayon::current_num_threads())
        }
    }
}

/// Emits the code of all the steps, and tells which back end they got.
fn emit(steps: &[Step], backend: Backend, takes_scripts: bool) -> Backend {
    let (mut kernels, mut natives, mut pending) = (IndexMap::new(), vec![], vec![steps]);
    while let Some(steps) = pending.pop() {
        for Step { action, native, .. } in steps {
            match (native, action) {
                (Some(native), _) if takes_scripts => natives.push(&**native),
                (_, Action::Launch(launch)) => {
                    kernels.extend(launch.kernels().map(|compiled| (&raw const **compiled, &**compiled)));
                }
                _ => pending.extend(action.bodies().into_iter().map(|(_, body)| &body[..])),
            }
        }
    }
    backend.emit(&kernels.into_values().collect::<Vec<_>>(), &natives)
}

/// One step a line.
impl fmt::Display for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { plan, backend } = self;
        write!(f, "plan for {backend}, with {} bytes of scratch memory:\n{plan}", self.scratch_bytes())
    }
}

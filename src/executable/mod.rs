//! A compiled graph: hands it to the compiler, and tries its plans in turn.

mod check;
mod compiler;
mod import;
mod journal;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gradstack_compile::audit::Audit;
use gradstack_compile::coverage::Event;
use gradstack_compile::import::Speculation;
use gradstack_compile::inspect::Inspector;
use gradstack_compile::rewrite;
use gradstack_compile::run::{self, Profile, Stop};

use crate::error::Result;
use crate::graph::{Control, Graph, chosen};
use crate::ir::{DeviceId, Effects, known};
use crate::lru::{Footprint, Tally};
use crate::tensor::{GeneratorState, Level, Op, Takes, Tensor};
pub(crate) use compiler::Compiler;
use compiler::Runnable;
use import::{Imported, import, input_types};
use journal::Journal;

struct Plan {
    runnable: Runnable,
    /// Its effects, by their number.
    ops: Vec<Op>,
}

fn compile(graph: &Graph, compiler: &Compiler, speculation: Speculation, inspector: &mut Inspector) -> Result<Plan> {
    inspector.check("graph", graph, || Ok(()));
    let Imported { program, ops } = import(graph, compiler.builder(speculation))?;
    Ok(Plan { runnable: compiler.compile(program, &input_types(graph), speculation, inspector)?, ops })
}

/// From how many steps on an eager loop is compiled.
pub(crate) fn min_compiled_steps() -> usize {
    Audit::current().thresholds().min_compiled_steps
}

/// A compiled graph.
pub(crate) struct Executable {
    graph: Arc<Graph>,
    compiler: Compiler,
    /// A run that deoptimises starts again with the next, which is compiled when that first happens. The last
    /// assumes nothing, and fails as eager code does.
    plans: Vec<LazyPlan>,
    /// For each result of code that runs on a GPU, whether it goes to the host.
    is_sent_to_host: Vec<bool>,
}

struct LazyPlan {
    speculation: Speculation,
    plan: OnceLock<Plan>,
    /// Whether an audit has held its passes against the evaluator.
    is_checked: AtomicBool,
}

impl Graph {
    /// Whether running the graph on these inputs would reach nothing but kernels, so that compiled code can
    /// stand in for it. The graph's own sizes and constants must have passed `is_compilable`.
    pub(crate) fn runs_on_kernels(&self, inputs: &[Tensor]) -> bool {
        inputs.iter().all(|input| input.has_data())
            && !Level::any(|interpreter| self.ops().any(|op| interpreter.takes(op) != Takes::No))
    }

    /// Whether its sizes are static, and what it captured is plain data.
    pub(crate) fn is_compilable(&self) -> bool {
        let bodies = self.nodes.iter().filter_map(|node| node.op.control()).flat_map(|control| control.bodies());
        self.types.iter().all(|ty| known(&ty.shape).is_some())
            && self.constants.iter().all(|(_, constant)| constant.has_data())
            && bodies.into_iter().all(|(_, body)| body.is_compilable())
    }

    /// Whether a run could start again. It would have to keep all that its callbacks gave, and in a loop there
    /// is no bound on that. Nor can it take back from other processes an unmasked derivative, or a branch that it took.
    fn can_start_again(&self, is_repeated: bool) -> bool {
        self.nodes.iter().filter(|node| !node.op.effects().can_be_repeated()).all(|node| match node.op.control() {
            _ if node.op.effects().contains(Effects::SENDS_DERIVATIVES) => false,
            Some(Control::Cond { .. }) if node.op.effects().is_collective() => false,
            Some(control) => {
                let is_repeated = is_repeated || matches!(control, Control::Scan(_) | Control::While(_));
                control.bodies().all(|(_, body)| body.can_start_again(is_repeated))
            }
            None => !is_repeated || node.results.is_empty(),
        })
    }
}

impl Executable {
    /// The graph must be compilable.
    pub fn new(graph: Arc<Graph>, mut compiler: Compiler) -> Result<Self> {
        let speculations = [Speculation::Numbers, Speculation::NoErrors, Speculation::Nothing];
        let skipped = if graph.can_start_again(false) { compiler.thresholds().skipped_plans } else { 2 };
        let speculations = &speculations[skipped..];
        let plan = compile(&graph, &compiler, speculations[0], &mut Inspector::from_environment())?;
        let lazy = |&speculation| LazyPlan { speculation, plan: OnceLock::new(), is_checked: AtomicBool::new(false) };
        let mut plans: Vec<_> = speculations.iter().map(lazy).collect();
        plans[0].plan = plan.into();
        let device = compiler.device();
        let is_sent_to_host = if device == DeviceId::Cpu { vec![] } else { graph.outputs_sent_to_host(device) };
        Ok(Self { graph, compiler, plans, is_sent_to_host })
    }

    fn plan(&self, at: usize) -> Result<&Plan> {
        let LazyPlan { speculation, plan: slot, .. } = &self.plans[at];
        if let Some(plan) = slot.get() {
            return Ok(plan);
        }
        let plan = compile(&self.graph, &self.compiler, *speculation, &mut Inspector::from_environment())?;
        Ok(slot.get_or_init(|| plan))
    }

    /// Counts the run of a plan, and checks its passes once if the audit asks for that.
    ///
    /// # Panics
    /// If a pass changes what the program gives, which is a fault of the compiler.
    fn audit(&self, audit: Audit, LazyPlan { speculation, is_checked, .. }: &LazyPlan, inputs: &[Tensor]) {
        match speculation {
            Speculation::Numbers => Event::FirstPlan.count(),
            Speculation::NoErrors => Event::SecondPlan.count(),
            Speculation::Nothing => Event::ThirdPlan.count(),
        }
        if audit.evaluate
            && !is_checked.swap(true, Relaxed)
            && let Err(fault) =
                check::check_passes(&self.graph, self.compiler.builder(*speculation), inputs, &rewrite::PASSES)
        {
            panic!("{fault}");
        }
    }

    /// Runs on plain tensors of the graph's input types.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let dtypes = || self.graph.output_types().map(|ty| ty.dtype);
        let mut results = self.attempt(inputs, |code, inputs, effects| code.run(inputs, &mut dtypes(), effects))?;
        for result in chosen(&mut results, &self.is_sent_to_host) {
            *result = result.clone().transferred(DeviceId::Cpu)?;
        }
        Ok(results)
    }

    /// As `run`, with a clock on each step of the plan that gives the results.
    pub fn profile(&self, inputs: &[Tensor]) -> Result<Profile> {
        self.attempt(inputs, Runnable::profile)
    }

    /// Tries each plan in turn, until one does not deoptimise.
    fn attempt<T>(
        &self,
        inputs: &[Tensor],
        run: impl Fn(&Runnable, &[Tensor], &mut run::Effects) -> Result<T, Stop>,
    ) -> Result<T> {
        assert!(inputs.iter().map(Tensor::ty).eq(self.graph.input_types().map(|ty| ty.by_ref())), "the inputs fit");
        let (generator, mut journal) = (GeneratorState::current(), Journal::default());
        let audit = Audit::current();
        let mut at = 0;
        while at < self.plans.len() {
            if audit != Audit::default() {
                self.audit(audit, &self.plans[at], inputs);
            }
            journal.start_run(at + 1 == self.plans.len());
            let Plan { runnable, ops } = self.plan(at)?;
            match run(runnable, inputs, &mut |op, operands, fits| journal.run(&ops[op], operands, fits)) {
                Ok(results) => return Ok(results),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Deopt) => {
                    Event::Deopt.count();
                    at += 1;
                }
                Err(Stop::Again) => {}
            }
            generator.restore();
        }
        unreachable!("the last plan assumes nothing")
    }
}

impl Footprint for Executable {
    fn add_to(&self, tally: &mut Tally) {
        /// An estimate of the steps, kernels and machine code that one operation becomes.
        const BYTES_PER_OPERATION: usize = 1 << 10;
        self.graph.add_to(tally);
        for plan in self.plans.iter().filter_map(|lazy| lazy.plan.get()) {
            tally.add(self.graph.ops().count() * BYTES_PER_OPERATION);
            plan.runnable.add_to(tally);
        }
    }
}

/// The first plan, one step a line.
impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.plan(0).map_err(|_| fmt::Error)?.runnable.fmt(f)
    }
}

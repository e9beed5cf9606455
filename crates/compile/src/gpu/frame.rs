//! The memory of one run, and the loop on the host that sends its steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use slotmap::SecondaryMap;

use super::array::Part;
use super::device::{Allocation, Gpu};
use super::dispatch::{Needs, count_launches};
use super::driver::{Address, Argument, Call, Recording};
use super::housing::Housing;
use super::kernels::Kernel;
use super::launch::{Action, Dispatch, KernelCall, Plan, Step};
use super::render::{FAILED, HISTORY_FULL, STATUS_BYTES};
use crate::coverage::Event;
use crate::error::{Result, ensure};
use crate::ir::Layout;
use crate::kernel::{Base, BufferId, Move, Repeat};
use crate::lru::{Footprint, LruCache, Tally};
use crate::plan::{HostCall, Storage, Strided};
use crate::run::{Effects, Stop, Timings};

/// A graph of fewer launches gains nothing, and one of more would take too much memory.
const RECORDED_LAUNCHES: std::ops::Range<usize> = 3..1 << 15;

type Outcome<T = ()> = Result<T, Stop>;
type Addresses = SecondaryMap<BufferId, Address>;

/// A plan, and what all its runs share.
pub struct Code {
    pub gpu: &'static Gpu,
    pub plan: Plan,
    pub needs: Needs,
    pub housing: Housing,
    pub history_steps: AtomicUsize,
    pub graphs: LruCache<Situation, Arc<Graph>, 32>,
}

/// All that decides which calls some steps make.
#[derive(PartialEq)]
pub struct Situation {
    /// The address of the first.
    step: usize,
    history_steps: usize,
    workspace: Address,
    addresses: Addresses,
}

pub struct Graph {
    recording: Box<dyn Recording>,
    launches: usize,
    /// As the steps leave them.
    addresses: Addresses,
}

impl Footprint for Situation {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(2 * self.addresses.capacity() * size_of::<Address>());
    }
}

impl Footprint for Graph {
    fn add_to(&self, tally: &mut Tally) {
        /// An estimate of what the driver keeps for each.
        const BYTES_PER_LAUNCH: usize = 1 << 10;
        tally.add(self.launches * BYTES_PER_LAUNCH);
    }
}

pub struct Frame<'a> {
    code: &'a Code,
    addresses: Addresses,
    /// The memory of each buffer that has its own, and where it starts in that, in elements.
    held: SecondaryMap<BufferId, (Arc<Allocation>, isize)>,
    scratch: Vec<Allocation>,
    workspace: Allocation,
    history_steps: usize,
}

/// A frame whose steps are being taken.
struct Running<'a, 'e> {
    frame: Frame<'a>,
    kernels: &'a [Arc<Kernel>],
    effects: &'a mut Effects<'e>,
    timings: Option<&'a Timings>,
    /// The launches that have not been sent yet.
    calls: Vec<Call<'a>>,
}

impl<'a> Frame<'a> {
    /// Allocates all that a run needs, but for what the host's calls give.
    pub fn new(code: &'a Code) -> Result<Self> {
        let (gpu, plan, history_steps) = (code.gpu, &code.plan, code.history_steps.load(Relaxed));
        let bytes = |&(fixed, each): &(usize, usize)| each.saturating_mul(history_steps).saturating_add(fixed);
        let workspace = gpu.allocate(code.needs.workspaces.iter().map(bytes).max().unwrap_or(STATUS_BYTES))?;
        let addresses = plan.buffers.keys().map(|buffer| (buffer, Address::default())).collect();
        let mut frame = Self { code, addresses, held: SecondaryMap::new(), scratch: vec![], workspace, history_steps };
        for block in &code.housing.blocks {
            let start = frame.scratch.push_mut(gpu.allocate(block.bytes)?).address();
            frame
                .addresses
                .extend(block.offsets.iter().map(|&(buffer, offset)| (buffer, start.plus(offset.cast_signed()))));
        }
        for Strided { buffer, .. } in
            plan.outputs.iter().filter(|it| plan.buffers[it.buffer].storage == Storage::Output)
        {
            frame.hold(*buffer, Arc::new(gpu.allocate(plan.buffers[*buffer].bytes())?), 0)?;
        }
        Ok(frame)
    }

    /// A buffer starts so many elements into this memory.
    pub fn hold(&mut self, buffer: BufferId, memory: Arc<Allocation>, offset: isize) -> Result<()> {
        let held = &self.code.plan.buffers[buffer];
        self.addresses[buffer] = memory.address().plus(offset * held.dtype.size_in_bytes().cast_signed());
        self.held.insert(buffer, (memory, offset));
        if let Some(&(_, offset)) = self.code.housing.guests.iter().find(|&&(guest, _)| guest == buffer) {
            let room = self.scratch[0].address().plus(offset.cast_signed());
            if held.storage != Storage::Output {
                self.code.gpu.driver.copy(room, self.addresses[buffer], held.bytes())?;
            }
            self.addresses[buffer] = room;
        }
        Ok(())
    }

    pub fn run(
        self,
        kernels: &'a [Arc<Kernel>],
        effects: &'a mut Effects,
        timings: Option<&'a Timings>,
    ) -> Outcome<Vec<Part>> {
        let Code { gpu, plan, needs, housing, .. } = self.code;
        if needs.has_status {
            gpu.driver.zero(self.workspace.address(), size_of::<u32>())?;
        }
        let mut running = Running { frame: self, kernels, effects, timings, calls: vec![] };
        running.steps(&plan.scope.steps, true)?;
        running.check_status()?;

        let Frame { held, addresses, .. } = &running.frame;
        for &(guest, _) in housing.guests.iter().filter(|&&(guest, _)| plan.buffers[guest].storage == Storage::Output) {
            gpu.driver.copy(held[guest].0.address(), addresses[guest], plan.buffers[guest].bytes())?;
        }
        let output = |Strided { buffer, layout }: &Strided| {
            let (memory, offset) = held[*buffer].clone();
            let layout = Layout { offset: offset + layout.offset, ..layout.clone() };
            Part { memory, dtype: plan.buffers[*buffer].dtype, layout }
        };
        Ok(plan.outputs.iter().map(output).collect())
    }

    fn address(&self, Base { buffer, offset }: Base) -> Address {
        self.addresses[buffer].plus(offset)
    }
}

/// Whether the host can send a step without waiting for the device.
fn is_known_ahead(step: &Step) -> bool {
    match (step.native.as_deref(), &step.action) {
        (Some(Dispatch::Kernels(calls)), _) => calls.iter().all(|call| call.table.is_none()),
        (Some(Dispatch::Library(..)), _) | (None, Action::Move(_)) => true,
        (None, Action::Loop(Repeat::Times(_), body)) => body.iter().all(is_known_ahead),
        _ => false,
    }
}

impl<'a> Running<'a, '_> {
    /// A graph serves only the same addresses. So steps `may_record` unless a loop moves cursors under them.
    fn steps(&mut self, steps: &'a [Step], may_record: bool) -> Outcome {
        let records = may_record && self.timings.is_none() && self.frame.code.gpu.driver.records();
        for stretch in steps.chunk_by(|a, b| records && is_known_ahead(a) && is_known_ahead(b)) {
            if records && is_known_ahead(&stretch[0]) && RECORDED_LAUNCHES.contains(&count_launches(stretch)) {
                self.as_graph(stretch)?;
                continue;
            }
            for step in stretch {
                let start = self.timings.zip(step.note).map(|clock| (clock, Instant::now()));
                self.take(step, may_record)?;
                self.send()?;
                if let Some(((timings, note), start)) = start {
                    self.frame.code.gpu.wait()?;
                    timings.add(note, start.elapsed());
                }
            }
        }
        Ok(())
    }

    fn as_graph(&mut self, steps: &'a [Step]) -> Outcome {
        let Frame { code, history_steps, ref workspace, ref addresses, .. } = self.frame;
        let situation = Situation {
            step: steps.as_ptr().addr(),
            history_steps,
            workspace: workspace.address(),
            addresses: addresses.clone(),
        };
        if let Some(graph) = code.graphs.get(&situation) {
            self.frame.addresses.clone_from(&graph.addresses);
            return Ok(graph.recording.send()?);
        }
        self.queue(steps)?;
        let calls = std::mem::take(&mut self.calls);
        let recording = code.gpu.driver.record(&calls)?;
        recording.send()?;
        let graph = Graph { recording, launches: calls.len(), addresses: self.frame.addresses.clone() };
        code.graphs.insert(situation, Arc::new(graph));
        Ok(())
    }

    /// Adds the calls of steps that are known ahead.
    fn queue(&mut self, steps: &'a [Step]) -> Outcome {
        steps.iter().try_for_each(|step| match (&step.native, &step.action) {
            (None, Action::Loop(Repeat::Times(count), body)) => (0..*count).try_for_each(|_| self.queue(body)),
            _ => self.take(step, false),
        })
    }

    fn send(&mut self) -> Result<()> {
        if !self.calls.is_empty() {
            self.frame.code.gpu.driver.send(&self.calls)?;
            self.calls.clear();
        }
        Ok(())
    }

    fn take(&mut self, step: &'a Step, may_record: bool) -> Outcome {
        let frame = &mut self.frame;
        match (step.native.as_deref(), &step.action) {
            (Some(Dispatch::Kernels(calls)), _) => calls.iter().try_for_each(|call| self.queue_kernel(call))?,
            (Some(&Dispatch::Library(gemm, starts)), _) => {
                self.calls.push(Call::Product(gemm, starts.map(|start| frame.address(start))));
            }
            (_, Action::HostCall(call)) => self.call(call)?,
            (_, &Action::Release(buffer)) => _ = frame.held.remove(buffer),
            (_, &Action::Move(Move::Point(cursor, base))) => frame.addresses[cursor] = frame.address(base),
            (_, &Action::Move(Move::Swap(a, b))) => {
                (frame.addresses[a], frame.addresses[b]) = (frame.addresses[b], frame.addresses[a]);
            }
            (_, Action::Branch { flag, then, otherwise }) => {
                let taken = if self.is_true(*flag)? { then } else { otherwise };
                self.steps(taken, may_record)?;
            }
            (_, Action::Loop(Repeat::Times(count), body)) => {
                let has_cursors = matches!(body.last(), Some(Step { action: Action::Move(Move::Point(..)), .. }));
                (0..*count).try_for_each(|_| self.steps(body, may_record && !has_cursors))?;
            }
            (_, Action::Loop(Repeat::While(flag), body)) => {
                while self.is_true(*flag)? {
                    self.steps(body, may_record)?;
                }
            }
            (_, Action::WhileVjp { flag, saved, forward, back }) => {
                self.while_vjp(*flag, saved, [forward, back], may_record)?
            }
            (None, Action::Launch(_) | Action::Shards(_)) => unreachable!("these have kernels"),
        }
        Ok(())
    }

    fn queue_kernel(&mut self, &KernelCall { kernel, blocks, threads, ref buffers, table }: &KernelCall) -> Result<()> {
        ensure!(
            i32::try_from(blocks).is_ok(),
            Shape,
            "an operation needs {blocks} blocks of threads, which is too many"
        );
        let workspace = self.frame.workspace.address();
        let addresses = buffers.iter().map(|&buffer| self.frame.addresses[buffer]);
        let mut arguments =
            vec![Argument::Memory(workspace.memory), Argument::Integer(self.frame.history_steps as i64)];
        if let Some(table) = table {
            let offsets: Vec<i64> = addresses.map(|address| address.offset as i64).collect();
            arguments.push(Argument::Memory(self.frame.scratch[0].address().memory));
            self.send()?;
            self.frame.code.gpu.driver.write(workspace.plus(table.cast_signed()), bytemuck::cast_slice(&offsets))?;
        } else {
            arguments
                .extend(addresses.flat_map(|at| [Argument::Memory(at.memory), Argument::Integer(at.offset as i64)]));
        }
        self.calls.push(Call::Kernel { function: &*self.kernels[kernel].function, blocks, threads, arguments });
        Ok(())
    }

    /// Whatever the host reads may come from a failed check, so it asks this first.
    fn check_status(&self) -> Outcome {
        let Frame { code, ref workspace, history_steps, .. } = self.frame;
        let mut status = [0; size_of::<u32>()];
        if code.needs.has_status {
            code.gpu.driver.read(workspace.address(), &mut status)?;
        }
        let status = u32::from_ne_bytes(status);
        if status & HISTORY_FULL != 0 {
            Event::HistoryGrown.count();
            code.history_steps.fetch_max(2 * history_steps, Relaxed);
            return Err(Stop::Again);
        }
        if status & FAILED != 0 { Err(Stop::Deopt) } else { Ok(()) }
    }

    fn is_true(&self, flag: Base) -> Outcome<bool> {
        self.check_status()?;
        let mut byte = [0];
        self.frame.code.gpu.driver.read(self.frame.address(flag), &mut byte)?;
        Ok(byte != [0])
    }

    fn call(&mut self, call: &HostCall) -> Outcome {
        self.check_status()?;
        let Code { gpu, plan, .. } = self.frame.code;
        let read = |Strided { buffer, layout }: &Strided| {
            gpu.read(self.frame.addresses[*buffer], plan.buffers[*buffer].dtype, layout)
        };
        let operands = call.operands.iter().map(read).collect::<Result<_>>()?;
        for (&buffer, result) in call.results.iter().zip(call.run(operands, &plan.buffers, self.effects)?) {
            if let Some(buffer) = buffer {
                self.frame.hold(buffer, Arc::new(gpu.filled_with(&result)?), 0)?;
            }
        }
        Ok(())
    }

    fn while_vjp(
        &mut self,
        flag: Base,
        saved: &[BufferId],
        [forward, back]: [&'a [Step]; 2],
        may_record: bool,
    ) -> Outcome {
        let (Code { gpu, plan, .. }, mut history) = (self.frame.code, vec![]);
        while self.is_true(flag)? {
            let keep = |&buffer: &BufferId| {
                let kept = gpu.allocate(plan.buffers[buffer].bytes())?;
                gpu.driver.copy(kept.address(), self.frame.addresses[buffer], kept.bytes).map(|()| kept)
            };
            history.push(saved.iter().map(keep).collect::<Result<Vec<_>>>()?);
            self.steps(forward, may_record)?;
        }
        while let Some(carries) = history.pop() {
            for (&buffer, kept) in saved.iter().zip(carries) {
                gpu.driver.copy(self.frame.addresses[buffer], kept.address(), kept.bytes)?;
            }
            self.steps(back, may_record)?;
        }
        Ok(())
    }
}

//! Gives each step that the host sends to the device its kernels.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::blocks::{Mentions, in_one_block, nests};
use super::launch::{Action, Dispatch, KernelCall, Launch, Plan, Step};
use super::nest::Nest;
use super::packing::walk;
use super::processor::{Processor, floor_power};
use super::render::{KernelText, Rendered, for_grid, for_one_block, for_shards};
use super::schedule::library_call;
use crate::coverage::Event;
use crate::error::{Result, ensure};
use crate::kernel::{BufferId, Repeat};
use crate::plan::{Buffers, Note, Shards, Storage};

/// A longer pass needs more registers than a thread of the largest block may have.
const HEAVY_PASS: usize = 200;

/// What the steps of a plan need together.
#[derive(Default)]
pub struct Needs {
    pub kernels: IndexSet<KernelText>,
    /// For each kernel that uses the workspace: the bytes that it always needs, and those for each step of a history.
    pub workspaces: FxHashSet<(usize, usize)>,
    /// Whether any kernel uses the status.
    pub has_status: bool,
    /// The buffers of the kernels that find theirs in a table.
    pub in_tables: Vec<BufferId>,
}

struct Dispatcher<'a> {
    needs: Needs,
    all: Mentions,
    buffers: &'a Buffers,
    notes: &'a mut [Note],
    gpu: &'a Processor,
}

pub fn dispatch(plan: &mut Plan, gpu: &Processor) -> Needs {
    let Plan { buffers, scope, notes, .. } = plan;
    let mut dispatcher =
        Dispatcher { needs: Needs::default(), all: Mentions::of(&scope.steps, buffers), buffers, notes, gpu };
    dispatcher.steps(&mut scope.steps);
    dispatcher.needs
}

/// How many launches some steps take. A `while_loop` counts as one step, and a branch as both its sides.
pub fn count_launches(steps: &[Step]) -> usize {
    let of_step = |step: &Step| match (step.native.as_deref(), &step.action) {
        (Some(Dispatch::Kernels(calls)), _) => calls.len(),
        (Some(Dispatch::Library(..)), _) => 1,
        (None, Action::Loop(Repeat::Times(count), body)) => count.saturating_mul(count_launches(body)),
        (None, action) => action.bodies().into_iter().map(|(_, body)| count_launches(body)).sum(),
    };
    steps.iter().map(of_step).fold(0, usize::saturating_add)
}

impl Dispatcher<'_> {
    fn steps(&mut self, steps: &mut [Step]) {
        for Step { action, note, native } in steps {
            let Some(note) = *note else { continue };
            let (buffers, gpu) = (self.buffers, self.gpu);
            let kernels = match action {
                Action::Launch(Launch { nests, .. }) if let Some((gemm, starts)) = library_call(&nests[0], gpu) => {
                    self.notes[note].label += " (cuBLAS)";
                    *native = Some(Box::new(Dispatch::Library(gemm, starts)));
                    continue;
                }
                Action::Launch(launch) => for_grid(&launch.nests, buffers, gpu),
                Action::Shards(shards) => {
                    Event::BlockForEachShard.count();
                    verify_shards(shards, buffers).expect("shards write apart");
                    let threads = self.threads_of_shard(shards);
                    self.notes[note].label += &format!(": one kernel, in blocks of {threads} threads");
                    vec![for_shards(shards, threads, buffers, gpu)]
                }
                _ if let Some(steps) = in_one_block(action) => {
                    Event::OneBlock.count();
                    let (own, threads) = (Mentions::of(steps, buffers), self.threads_of_one_block(steps));
                    self.notes[note].label += &format!(" of {threads} threads");
                    vec![for_one_block(steps, &|it| own.is_private(it, &self.all, buffers), threads, buffers, gpu)]
                }
                Action::HostCall(_) => {
                    self.notes[note].label += ", on the host";
                    continue;
                }
                _ => {
                    Event::LoopFromHost.count();
                    action.bodies_mut().into_iter().for_each(|body| self.steps(body));
                    continue;
                }
            };
            if kernels.iter().any(|kernel| kernel.has_atomics) {
                self.notes[note].label += " (atomic additions)";
            }
            *native = Some(Box::new(Dispatch::Kernels(kernels.into_iter().map(|kernel| self.call(kernel)).collect())));
        }
    }

    fn call(&mut self, rendered: Rendered) -> KernelCall {
        let (Rendered { text, blocks, buffers, table, fixed_bytes, history_bytes, uses_status, .. }, needs) =
            (rendered, &mut self.needs);
        needs.workspaces.insert((fixed_bytes, history_bytes));
        needs.has_status |= uses_status;
        if table.is_some() {
            Event::ArgumentsInTable.count();
            needs.in_tables.extend(&buffers);
        }
        KernelCall { threads: text.threads, kernel: needs.kernels.insert_full(text).0, blocks, buffers, table }
    }

    /// Many small blocks keep a multiprocessor busy while some wait at a barrier. Few, or large ones, need more threads.
    fn threads_of_shard(&self, shards: &Shards<Launch>) -> usize {
        let (gpu, nests) = (self.gpu, nests(&shards.kinds[0].scope.steps));
        let outputs = |nest: &&Nest| nest.loops.iter().filter(|each| !each.is_reduced).map(|each| each.size).product();
        let (most_outputs, few) = (nests.iter().map(outputs).max().unwrap_or(1), gpu.threads() / 4);
        let most_points = nests.iter().map(|nest| nest.points()).max().unwrap_or(1);
        let wants_more = shards.count < gpu.limits.multiprocessors || most_outputs >= 16 * gpu.threads();
        if wants_more { most_points.next_power_of_two().clamp(few, gpu.threads()) } else { few }
    }

    fn threads_of_one_block(&self, steps: &[Step]) -> usize {
        let (gpu, nests) = (self.gpu, nests(steps));
        let is_heavy = nests.iter().any(|nest| nest.insts() > HEAVY_PASS);
        let most =
            if is_heavy { gpu.threads() } else { gpu.tuning.lone_threads.min(floor_power(gpu.limits.max_threads)) };
        nests.iter().map(|nest| nest.points()).max().unwrap_or(1).next_power_of_two().max(gpu.warp()).min(most)
    }
}

/// Each block writes only its own temporaries, and through the cursors that show its own part of a result.
fn verify_shards(shards: &Shards<Launch>, buffers: &Buffers) -> Result<()> {
    for shard in &shards.kinds {
        let is_own = |mut buffer: BufferId| loop {
            let moves_with_shard = shard.cursors.iter().any(|&(cursor, _, stride)| cursor == buffer && stride != 0);
            match buffers[buffer].storage {
                _ if moves_with_shard || shard.scope.scratch.iter().any(|&(own, _)| own == buffer) => return true,
                Storage::Cursor(whole) => buffer = whole,
                _ => return shards.count == 1,
            }
        };
        let mut all_are_own = true;
        walk(&shard.scope.steps, &mut |step| {
            all_are_own &= step.action.uses().into_iter().all(|(buffer, is_written)| !is_written || is_own(buffer));
        });
        ensure!(all_are_own, Value, "all shards write to one buffer");
    }
    Ok(())
}

//! The memory of one run, and the loop that takes its steps.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use slotmap::SecondaryMap;

use super::launch::Launch;
use super::processor::{CACHE_LINE, MAX_TASKS, TASKS_PER_THREAD};
use crate::eager::{Address, Array, Buffer, parallel_for, timing_loops};
use crate::error::error;
use crate::ir::Layout;
use crate::kernel::{Base, BufferId, Move, Repeat};
use crate::plan::{self, Action, HostCall, Storage, Strided};
use crate::run::{Effects, Fits, Stop, Timings};

pub type Plan = plan::Plan<Launch>;
pub type Step = plan::Step<Launch>;
type Scope = plan::Scope<Launch>;
type Shards = plan::Shards<Launch>;
type Outcome<T = ()> = Result<T, Stop>;

/// The plan's verifier has checked that each view lies in its buffer. A frame keeps each buffer's address valid from
/// its first step to its last, and shares with other frames only what none writes, or what shards divide.
struct Frame<'a> {
    plan: &'a Plan,
    addresses: SecondaryMap<BufferId, Address<u8>>,
    /// It never outgrows its first capacity, since a small array holds its element itself.
    arrays: SecondaryMap<BufferId, Array>,
    /// What loops keep for their backward pass.
    history: Vec<u8>,
    effects: &'a mut Effects<'a>,
    timings: Option<&'a Timings>,
    is_in_shard: bool,
}

/// # Panics
/// Unless the inputs have the types that the plan was made for.
pub fn execute(
    plan: &Plan,
    inputs: &[&Array],
    effects: &mut Effects,
    timings: Option<&Timings>,
) -> Outcome<Vec<Array>> {
    let mut addresses = SecondaryMap::with_capacity(plan.buffers.capacity());
    addresses.extend(plan.buffers.keys().map(|buffer| (buffer, Address::new(std::ptr::null()))));
    let mut frame = Frame::new(plan, addresses, effects, timings);
    assert_eq!(inputs.len(), plan.inputs.len(), "there is an input for each argument");
    // What is given outlives the run, so the frame needs to hold it only to hand it back.
    let hands_back = plan.outputs.iter().any(|output| plan.buffers[output.buffer].storage == Storage::Given);
    let constants = plan.constants.iter().map(|(buffer, array)| (*buffer, array));
    for (buffer, given) in plan.inputs.iter().copied().zip(inputs.iter().copied()).chain(constants) {
        let wanted = &plan.buffers[buffer];
        assert!((given.dtype(), given.layout().count()) == (wanted.dtype, wanted.span.len()), "the inputs fit");
        match given.row_major()? {
            Cow::Borrowed(given) if !hands_back => frame.addresses[buffer] = Address::new(given.as_ptr()),
            array => frame.hold(buffer, array.into_owned()),
        }
    }
    for output in plan.outputs.iter().filter(|output| plan.buffers[output.buffer].storage == Storage::Output) {
        frame.hold(output.buffer, Array::unfilled(plan.buffers[output.buffer].dtype, &output.layout.shape)?);
        frame.addresses[output.buffer] = Address::new(frame.arrays[output.buffer].as_mut_ptr());
    }
    let _scratch = frame.enter(&plan.scope)?;
    frame.run(&plan.scope.steps)?;
    let output = |Strided { buffer, layout }: &Strided| {
        let array = &frame.arrays[*buffer];
        array.with_layout(Layout { offset: array.layout().offset + layout.offset, ..layout.clone() })
    };
    Ok(plan.outputs.iter().map(output).collect())
}

impl<'a> Frame<'a> {
    fn new(
        plan: &'a Plan,
        addresses: SecondaryMap<BufferId, Address<u8>>,
        effects: &'a mut Effects<'a>,
        timings: Option<&'a Timings>,
    ) -> Self {
        let arrays = SecondaryMap::with_capacity(plan.buffers.capacity());
        Self { plan, addresses, arrays, history: vec![], effects, timings, is_in_shard: false }
    }

    fn hold(&mut self, buffer: BufferId, array: Array) {
        // A kernel may write to it.
        array.note_all_present(false);
        self.arrays.insert(buffer, array);
        self.addresses[buffer] = Address::new(self.arrays[buffer].as_ptr());
    }

    /// Gives the buffers of a scope their memory, which lasts as long as what this returns.
    fn enter(&mut self, scope: &Scope) -> Outcome<Option<Buffer>> {
        if scope.scratch.is_empty() {
            return Ok(None);
        }
        let memory = Buffer::new(scope.scratch_bytes.saturating_add(CACHE_LINE), 1)?;
        let start = memory.as_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE));
        for &(buffer, offset) in &scope.scratch {
            self.addresses[buffer] = Address::new(start.wrapping_add(offset));
        }
        Ok(Some(memory))
    }

    #[inline]
    fn address(&self, Base { buffer, offset }: Base) -> *mut u8 {
        self.addresses[buffer].at(offset)
    }

    fn is_true(&self, flag: Base) -> bool {
        // SAFETY: a flag is a byte of a living buffer.
        unsafe { *self.address(flag) != 0 }
    }

    fn run(&mut self, steps: &[Step]) -> Outcome {
        for step in steps {
            match self.timings.zip(step.note) {
                None => self.take(step)?,
                Some((timings, note)) => self.take_timed(step, timings, note)?,
            }
        }
        Ok(())
    }

    fn take_timed(&mut self, step: &Step, timings: &Timings, note: usize) -> Outcome {
        let start = Instant::now();
        if !self.is_in_shard && matches!(step.action, Action::Launch(_) | Action::HostCall(_) | Action::Shards(_)) {
            let (outcome, loops) = timing_loops(|| self.take(step));
            timings.add_work(note, start.elapsed(), loops);
            outcome?;
        } else {
            self.take(step)?;
        }
        timings.add(note, start.elapsed());
        Ok(())
    }

    #[inline]
    fn take(&mut self, step: &Step) -> Outcome {
        // A profile wants the time of each step inside, and takes them one by one.
        if let Some(native) = step.native.as_ref().filter(|_| self.timings.is_none()) {
            // SAFETY: it does what the steps below do.
            if let Some(has_ended) = unsafe { native.run(&mut self.addresses) } {
                return if has_ended { Ok(()) } else { Err(Stop::Deopt) };
            }
        }
        match step.action {
            Action::Launch(ref launch) => self.launch(launch)?,
            Action::HostCall(ref call) => self.call(call)?,
            Action::Release(buffer) => _ = self.arrays.remove(buffer),
            Action::Move(Move::Point(cursor, base)) => self.addresses[cursor] = Address::new(self.address(base)),
            Action::Move(Move::Swap(a, b)) => {
                (self.addresses[a], self.addresses[b]) = (self.addresses[b], self.addresses[a])
            }
            Action::Branch { flag, ref then, ref otherwise } => {
                self.run(if self.is_true(flag) { then } else { otherwise })?
            }
            Action::Loop(Repeat::Times(count), ref body) => (0..count).try_for_each(|_| self.run(body))?,
            Action::Loop(Repeat::While(flag), ref body) => {
                while self.is_true(flag) {
                    self.run(body)?;
                }
            }
            Action::WhileVjp { flag, ref saved, ref forward, ref back } => {
                self.while_vjp(flag, saved, forward, back)?
            }
            Action::Shards(ref shards) => self.shards(shards)?,
        }
        Ok(())
    }

    #[inline]
    fn launch(&self, launch: &Launch) -> Outcome {
        let addresses = &self.addresses;
        let address = |start: Base| addresses[start.buffer].at(start.offset);
        if let Some((compiled, starts)) = launch.whole() {
            // SAFETY: see `Frame`.
            return unsafe { compiled.run(starts.map(address)) }.then_some(()).ok_or(Stop::Deopt);
        }
        let task = |index| {
            launch.pieces_of(index).all(|piece| {
                let (compiled, starts) = launch.piece(piece);
                // SAFETY: see `Frame`. A launch has checked that its tasks write different memory.
                unsafe { compiled.run(starts.map(address)) }
            })
        };
        all_hold(launch.tasks(), launch.is_parallel, &task)
    }

    fn call(&mut self, call: &HostCall) -> Outcome {
        let lend = |Strided { buffer, layout }: &Strided| {
            // SAFETY: see `Frame`. No step runs while the call does, and it keeps nothing that is lent.
            unsafe { Array::lent(self.plan.buffers[*buffer].dtype, self.addresses[*buffer].get(), layout.clone()) }
        };
        let results = call.run(call.operands.iter().map(lend).collect(), &self.plan.buffers, self.effects)?;
        for (&buffer, result) in call.results.iter().zip(results) {
            if let Some(buffer) = buffer {
                self.hold(buffer, result);
            }
        }
        Ok(())
    }

    fn while_vjp(&mut self, flag: Base, saved: &[BufferId], forward: &[Step], back: &[Step]) -> Outcome {
        let (buffers, mut steps) = (&self.plan.buffers, 0_usize);
        let bytes: usize = saved.iter().map(|&buffer| buffers[buffer].bytes()).sum();
        while self.is_true(flag) {
            self.history.try_reserve(bytes).map_err(|_| error!(Memory, "cannot keep the carries of {steps} steps"))?;
            for &buffer in saved {
                // SAFETY: a carry fills its buffer, which is alive.
                let carry =
                    unsafe { std::slice::from_raw_parts(self.addresses[buffer].get(), buffers[buffer].bytes()) };
                self.history.extend_from_slice(carry);
            }
            self.run(forward)?;
            steps += 1;
        }
        for _ in 0..steps {
            for &buffer in saved.iter().rev() {
                let start = self.history.len() - buffers[buffer].bytes();
                let carry = &self.history[start..];
                // SAFETY: as above, and the buffer is this frame's own.
                unsafe { self.addresses[buffer].get().copy_from_nonoverlapping(carry.as_ptr(), carry.len()) };
                self.history.truncate(start);
            }
            self.run(back)?;
        }
        Ok(())
    }

    /// A shard that fails cannot tell which example of the batch did, so it only deoptimises the run.
    fn shards(&self, shards: &Shards) -> Outcome {
        let (plan, addresses, timings) = (self.plan, &self.addresses, self.timings);
        let run = |range: Range<usize>| -> Outcome {
            let mut effects = |_, _: &_, _: &Fits| unreachable!("a batch with effects is not cut into shards");
            let mut frame = Frame { is_in_shard: true, ..Frame::new(plan, addresses.clone(), &mut effects, timings) };
            let mut scratch = [None, None];
            for index in range {
                let kind = if index + 1 == shards.count { shards.kinds.len() - 1 } else { 0 };
                let shard = &shards.kinds[kind];
                if scratch[kind].is_none() {
                    scratch[kind] = frame.enter(&shard.scope)?;
                }
                for &(cursor, first, stride) in &shard.cursors {
                    frame.addresses[cursor] =
                        Address::new(frame.address(first).wrapping_offset(index as isize * stride));
                }
                frame.run(&shard.scope.steps)?;
            }
            Ok(())
        };
        // Shards of one task share a frame. A profile takes the tasks that the most threads would have.
        let most = || if timings.is_some() { 4 * MAX_TASKS } else { TASKS_PER_THREAD * rayon::current_num_threads() };
        let tasks = if shards.is_parallel { shards.count.min(most()) } else { 1 };
        let start = |task: usize| task * shards.count / tasks;
        all_hold(tasks, tasks > 1, &|task| run(start(task)..start(task + 1)).is_ok())
    }
}

#[inline]
fn all_hold(count: usize, is_parallel: bool, task: &(impl Fn(usize) -> bool + Sync)) -> Outcome {
    let all = if is_parallel {
        let all = AtomicBool::new(true);
        parallel_for(count, &|index| {
            if all.load(Relaxed) && !task(index) {
                all.store(false, Relaxed);
            }
        });
        all.into_inner()
    } else {
        (0..count).all(task)
    };
    if all { Ok(()) } else { Err(Stop::Deopt) }
}

//! Runs a plan.

use std::borrow::Cow;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::launch::{Launch, all_in_parallel};
use crate::compile::layout::{BufferId, CACHE_LINE, Strided};
use crate::compile::plan::{Action, Home, Plan, Scan, Step, Task};
use crate::compile::program::Steps;
use crate::cpu::{self, Address, Array, Buffer};
use crate::error::{Error, Site};
use crate::ir::Scalar;
use crate::tensor::{Tensor, bind_all};

/// Why a run gave no results.
pub(in crate::compile) enum Stop {
    Failed(Error),
    /// Something that the plan assumes of the data does not hold.
    Refuted,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Outcome<T = Vec<Array>> = Result<T, Stop>;

/// The memory of one run. A buffer's address is valid from its first step to its last.
struct Frame<'a> {
    plan: &'a Plan,
    /// Never resized, since a small array holds its element itself.
    arrays: Vec<Option<Array>>,
    addresses: Vec<Address<u8>>,
    _scratch: Option<Buffer>,
}

/// Runs the plan of a function, on arguments of the types that it was made for.
pub(in crate::compile) fn execute(plan: &Plan, inputs: impl IntoIterator<Item = Array>) -> Outcome {
    let mut frame = Frame::new(plan)?;
    for (buffer, input) in inputs.into_iter().enumerate() {
        frame.set(buffer, row_major(input)?);
    }
    frame.run()?;
    Ok(plan.outputs.iter().map(|output| frame.view(output)).collect())
}

fn row_major(array: Array) -> Outcome<Array> {
    Ok(if array.layout().is_row_major() { array } else { array.copied()? })
}

impl<'a> Frame<'a> {
    fn new(plan: &'a Plan) -> Outcome<Self> {
        let scratch = (plan.scratch_bytes > 0).then(|| Buffer::new(plan.scratch_bytes, 1)).transpose()?;
        let addresses = plan.buffers.iter().map(|buffer| match (buffer.home, &scratch) {
            (Home::Scratch(offset), Some(scratch)) => Address::new(scratch.as_ptr().wrapping_add(offset)),
            _ => Address::new(std::ptr::null()),
        });
        let arrays = plan.buffers.iter().map(|_| None).collect();
        let mut frame = Self { plan, arrays, addresses: addresses.collect(), _scratch: scratch };
        plan.constants.iter().for_each(|(buffer, array)| frame.set(*buffer, array.clone()));
        Ok(frame)
    }

    fn set(&mut self, buffer: BufferId, array: Array) {
        self.addresses[buffer] = Address::new(self.arrays[buffer].insert(array).as_ptr());
    }

    /// Makes room for this many of a buffer. In a scan, what an earlier step left there may serve again.
    fn allocate(&mut self, buffer: BufferId, count: usize) -> Outcome<()> {
        let (wanted, slot) = (&self.plan.buffers[buffer], &mut self.arrays[buffer]);
        let array = match slot {
            Some(array) if array.is_exclusive() => array,
            _ => slot.insert(Array::unfilled(wanted.dtype, &[wanted.span.len() * count])?),
        };
        self.addresses[buffer] = Address::new(array.as_mut_ptr());
        Ok(())
    }

    fn view(&self, part: &Strided) -> Array {
        let array = self.arrays[part.buffer].as_ref().expect("the buffer is alive");
        let bytes = self.addresses[part.buffer].get().addr().wrapping_sub(array.as_ptr().addr()).cast_signed();
        part.of(array, bytes / array.dtype().size_in_bytes() as isize)
    }

    fn run(&mut self) -> Outcome<()> {
        for Step { action, allocates, releases } in &self.plan.steps {
            allocates.iter().try_for_each(|&buffer| self.allocate(buffer, 1))?;
            match action {
                Action::Launch { launch, .. } => {
                    // SAFETY: its buffers are alive, and those that it writes are this frame's alone.
                    unsafe { launch.run(&self.addresses) }.then_some(()).ok_or(Stop::Refuted)?;
                }
                Action::Call { task, operands, results, site } => {
                    let operands = operands.iter().map(|operand| self.view(operand)).collect();
                    releases.iter().for_each(|&buffer| self.arrays[buffer] = None);
                    let results = results.iter().zip(task.run(operands, *site)?);
                    results
                        .filter_map(|(buffer, result)| Some(((*buffer)?, result)))
                        .for_each(|(buffer, result)| self.set(buffer, result));
                }
            }
            releases.iter().for_each(|&buffer| self.arrays[buffer] = None);
        }
        Ok(())
    }
}

impl Task {
    fn run(&self, mut operands: Vec<Array>, site: Option<Site>) -> Outcome {
        let _site = site.map(Site::enter);
        let results = match self {
            Self::Primitive(primitive, types) => {
                let mut operands: SmallVec<[_; 3]> = operands.into_iter().map(Cow::Owned).collect();
                let blame = |error: Error| error.in_operation(primitive.name()).at(Site::here().location);
                cpu::run(primitive, &mut operands, types).map_err(blame)?.into_vec()
            }
            Self::Effect(op) => {
                let results = bind_all(op, operands.into_iter().map(Tensor::from_array).collect());
                results.iter().map(|result| result.data().map(Cow::into_owned)).collect::<Result<_, _>>()?
            }
            Self::Cond { then, otherwise } => {
                execute(if is_true(&operands.remove(0)) { then } else { otherwise }, operands)?
            }
            Self::While { test, step, back, captures } => {
                let mut adjoints = operands.split_off(captures + step.outputs.len());
                let (mut carries, mut history) = (operands.split_off(*captures), vec![]);
                let with_captures = |carries: Vec<Array>| operands.iter().cloned().chain(carries);
                while is_true(&execute(test, with_captures(carries.clone()))?[0]) {
                    history.extend(back.as_ref().map(|back| (back, carries.clone())));
                    carries = execute(step, with_captures(carries))?;
                }
                for (back, carries) in history.into_iter().rev() {
                    adjoints = execute(back, with_captures(carries).chain(adjoints))?;
                }
                if back.is_some() { adjoints } else { carries }
            }
            Self::Scan(scan) => return scan.run(operands),
        };
        results.into_iter().map(row_major).collect()
    }
}

fn is_true(predicate: &Array) -> bool {
    predicate.first() == Scalar::Bool(true)
}

/// A buffer that shows one entry of a stack at a time.
struct Cursor {
    buffer: BufferId,
    first: Address<u8>,
    /// In bytes.
    stride: isize,
}

impl Scan {
    fn run(&self, operands: Vec<Array>) -> Outcome {
        let Steps { length, carries, xs, .. } = self.steps;
        let mut frame = Frame::new(&self.body)?;
        let mut strides: Vec<_> = (carries..carries + xs).map(|x| (x, operands[x].layout().strides[0])).collect();
        operands.into_iter().enumerate().for_each(|(buffer, operand)| frame.set(buffer, operand));
        for y in &self.body.outputs[carries..] {
            frame.allocate(y.buffer, length)?;
            strides.push((y.buffer, y.layout.count() as isize));
        }
        let cursor = |(buffer, stride): (BufferId, isize)| Cursor {
            buffer,
            first: Address::new(frame.addresses[buffer].get()),
            stride: stride * self.body.buffers[buffer].dtype.size_in_bytes() as isize,
        };
        let cursors: Vec<Cursor> = strides.into_iter().map(cursor).collect();
        match &self.body.steps[..] {
            [Step { action: Action::Launch { launch, .. }, .. }] if self.has_independent_tiles => {
                self.run_by_tiles(launch, &mut frame, &cursors)?;
            }
            _ => self.run_by_steps(&mut frame, &cursors)?,
        }
        let results = (0..carries).chain(self.body.outputs[carries..].iter().map(|y| y.buffer));
        Ok(results.map(|buffer| frame.arrays[buffer].take().expect("an output is never released")).collect())
    }

    #[inline]
    fn seek(&self, step: usize, cursors: &[Cursor], addresses: &mut [Address<u8>]) {
        let entry = if self.steps.reverse { self.steps.length - 1 - step } else { step };
        for Cursor { buffer, first, stride } in cursors {
            addresses[*buffer] = Address::new(first.at(entry as isize * stride));
        }
    }

    /// Each carry's buffer as an input, and as an output.
    fn carries(&self) -> impl Iterator<Item = (BufferId, BufferId)> {
        self.body.outputs[..self.steps.carries].iter().map(|output| output.buffer).enumerate()
    }

    fn run_by_steps(&self, frame: &mut Frame, cursors: &[Cursor]) -> Outcome<()> {
        for step in 0..self.steps.length {
            self.seek(step, cursors, &mut frame.addresses);
            frame.run()?;
            for (input, output) in self.carries() {
                frame.arrays.swap(input, output);
                frame.addresses[input] =
                    Address::new(frame.arrays[input].as_ref().map_or(std::ptr::null(), Array::as_ptr));
            }
        }
        Ok(())
    }

    /// Each tile takes all the steps, on one thread. Until the last, its carries go back and forth
    /// between two buffers of its own, which no other core touches.
    fn run_by_tiles(&self, launch: &Launch, frame: &mut Frame, cursors: &[Cursor]) -> Outcome<()> {
        let (mut starts, mut bytes) = (vec![], 0);
        for (_, output) in self.carries() {
            frame.allocate(output, 1)?;
            starts.push(bytes);
            let buffer = &self.body.buffers[output];
            bytes += (buffer.span.len() * buffer.dtype.size_in_bytes()).next_multiple_of(CACHE_LINE);
        }
        let (shared, failure) = (&frame.addresses, OnceLock::new());
        let all_held = all_in_parallel(launch.tasks(), &|tile| {
            let Ok(private) = Buffer::new(2 * bytes + CACHE_LINE, 1).map_err(|error| failure.set(error)) else {
                return false;
            };
            let private = private.as_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE));
            let mut addresses: Vec<_> = shared.iter().map(|address| Address::new(address.get())).collect();
            (0..self.steps.length).all(|step| {
                self.seek(step, cursors, &mut addresses);
                for ((input, output), start) in self.carries().zip(&starts) {
                    if step > 0 {
                        addresses.swap(input, output);
                    }
                    let is_last = step + 1 == self.steps.length;
                    addresses[output] = Address::new(if is_last {
                        shared[output].get()
                    } else {
                        private.wrapping_add(step % 2 * bytes + start)
                    });
                }
                // SAFETY: the buffers are alive, and a tile reads no carries but those that it wrote.
                unsafe { launch.run_task(tile, &addresses) }
            })
        });
        self.carries().for_each(|(input, output)| frame.arrays.swap(input, output));
        all_held.then_some(()).ok_or(failure.into_inner().map_or(Stop::Refuted, Stop::Failed))
    }
}

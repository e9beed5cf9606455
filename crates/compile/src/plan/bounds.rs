//! Proves that every view, cursor and result of a plan lies in a buffer of its dtype.
//!
//! Compiled code checks no address but those that come from data, so memory safety rests on this. It reads only the
//! finished plan, and trusts nothing that an earlier stage worked out.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Action, Buffers, Launch, Plan, Reach, Shards, Step, Storage};
use super::{Strided, span};
use crate::error::{Result, ensure, error};
use crate::ir::DType;
use crate::kernel::{Base, BufferId};
use crate::kernel::{Move, Repeat};

impl<L: Launch> Plan<L> {
    pub(super) fn verify_bounds(&self) -> Result<()> {
        let mut walk = Walk { buffers: &self.buffers, cursors: FxHashMap::default() };
        for (id, buffer) in &self.buffers {
            let has_memory = !matches!(buffer.storage, Storage::Cursor(_));
            ensure!(!has_memory || buffer.span.start == 0, Value, "{id:?} does not start where its memory does");
        }
        for (id, array) in &self.constants {
            let (buffer, stored) = (&self.buffers[*id], span(array.layout()).len());
            let fits = array.dtype() == buffer.dtype && buffer.span.len() <= stored;
            ensure!(fits && (stored <= 1 || array.layout().is_row_major()), Value, "a constant does not fill {id:?}");
        }
        for output in &self.outputs {
            let buffer = &self.buffers[output.buffer];
            let is_allocated = buffer.storage != Storage::Output || output.layout.count() == buffer.span.len();
            ensure!(is_allocated, Value, "an output does not fill {:?}", output.buffer);
            walk.view(output)?;
        }
        walk.steps(&self.scope.steps)
    }
}

struct Walk<'a> {
    buffers: &'a Buffers,
    /// The cursors that point somewhere at this step, with where they were pointed.
    cursors: FxHashMap<BufferId, Base>,
}

impl Walk<'_> {
    /// The bytes of a buffer, from its address.
    fn bytes(&self, buffer: BufferId) -> Range<i128> {
        let buffer = &self.buffers[buffer];
        let size = buffer.dtype.size_in_bytes() as i128;
        buffer.span.start as i128 * size..buffer.span.end as i128 * size
    }

    /// Checks that these bytes from a buffer's address are whole elements of it.
    fn holds(&self, buffer: BufferId, used: Range<i128>) -> Result<()> {
        let (extent, size) = (self.bytes(buffer), self.buffers[buffer].dtype.size_in_bytes() as isize);
        let is_placed =
            !matches!(self.buffers[buffer].storage, Storage::Cursor(_)) || self.cursors.contains_key(&buffer);
        ensure!(is_placed, Value, "the cursor {buffer:?} is used where it points nowhere");
        let is_inside = extent.start <= used.start && used.end <= extent.end && used.start as isize % size == 0;
        ensure!(used.is_empty() || is_inside, Value, "bytes {used:?} lie outside {buffer:?}, which has {extent:?}");
        Ok(())
    }

    fn view(&self, Strided { buffer, layout }: &Strided) -> Result<()> {
        let (elements, size) = (span(layout), self.buffers[*buffer].dtype.size_in_bytes() as i128);
        self.holds(*buffer, elements.start as i128 * size..elements.end as i128 * size)
    }

    fn flag(&self, Base { buffer, offset }: Base) -> Result<()> {
        ensure!(self.buffers[buffer].dtype == DType::Bool, Value, "a flag lies in a buffer of another dtype");
        self.holds(buffer, offset as i128..offset as i128 + 1)
    }

    /// Checks a cursor that starts at `first`, and is then moved `moves` times by `stride` bytes.
    fn cursor(&self, cursor: BufferId, first: Base, moves: usize, stride: isize) -> Result<()> {
        let (part, whole) = (&self.buffers[cursor], &self.buffers[first.buffer]);
        ensure!(part.storage == Storage::Cursor(first.buffer), Value, "{cursor:?} is no cursor of {:?}", first.buffer);
        ensure!(part.dtype == whole.dtype, Value, "the cursor {cursor:?} shows a buffer of another dtype");
        let (extent, first_start) = (self.bytes(cursor), first.offset as i128);
        for start in [first_start, first_start + moves as i128 * stride as i128] {
            self.holds(first.buffer, start + extent.start..start + extent.end)?;
        }
        Ok(())
    }

    fn steps<L: Launch>(&mut self, steps: &[Step<L>]) -> Result<()> {
        let mut pointed = vec![];
        for Step { action, .. } in steps {
            match *action {
                Action::Launch(ref launch) => self.launch(launch)?,
                Action::HostCall(ref call) => {
                    call.operands.iter().try_for_each(|operand| self.view(operand))?;
                    let is_result = |&buffer: &BufferId| self.buffers[buffer].storage == Storage::Result;
                    ensure!(call.results.iter().flatten().all(is_result), Value, "a call's result replaces a buffer");
                }
                Action::Release(_) => {}
                Action::Move(Move::Point(cursor, first)) => {
                    self.cursor(cursor, first, 0, 0)?;
                    self.cursors.insert(cursor, first);
                    pointed.push(cursor);
                }
                Action::Move(Move::Swap(a, b)) => {
                    let [a, b] = [a, b].map(|buffer| &self.buffers[buffer]);
                    let are_alike = (a.dtype, &a.span, a.storage) == (b.dtype, &b.span, b.storage);
                    ensure!(are_alike && a.storage == Storage::Scratch, Value, "buffers that differ are swapped");
                }
                Action::Branch { flag, ref then, ref otherwise } => {
                    self.flag(flag)?;
                    self.steps(then)?;
                    self.steps(otherwise)?;
                }
                Action::Loop(Repeat::Times(count), ref body) => self.counted_loop(count, body, &mut pointed)?,
                Action::Loop(Repeat::While(flag), ref body) => {
                    self.flag(flag)?;
                    self.steps(body)?;
                }
                Action::WhileVjp { flag, ref saved, ref forward, ref back } => {
                    let is_scratch = |&buffer: &BufferId| self.buffers[buffer].storage == Storage::Scratch;
                    ensure!(saved.iter().all(is_scratch), Value, "a loop restores a buffer that is not its own");
                    self.flag(flag)?;
                    self.steps(forward)?;
                    self.steps(back)?;
                }
                Action::Shards(ref shards) => self.shards(shards)?,
            }
        }
        for cursor in &pointed {
            self.cursors.remove(cursor);
        }
        Ok(())
    }

    /// Such a loop may end each step by moving cursors that were `pointed` in front of it. They end up beyond their
    /// buffers, and so point nowhere afterwards.
    fn counted_loop<L: Launch>(&mut self, count: usize, body: &[Step<L>], pointed: &mut Vec<BufferId>) -> Result<()> {
        let (mut steps, mut moved) = (body, FxHashMap::default());
        while let [rest @ .., Step { action: Action::Move(Move::Point(cursor, by)), .. }] = steps
            && by.buffer == *cursor
        {
            *moved.entry(*cursor).or_default() += by.offset;
            steps = rest;
        }
        let before = pointed.len();
        pointed.retain(|cursor| !moved.contains_key(cursor));
        ensure!(before - pointed.len() == moved.len(), Value, "a loop moves a cursor that was not pointed for it");
        for (&cursor, &stride) in &moved {
            let first = self.cursors.get(&cursor).ok_or_else(|| error!(Value, "{cursor:?} points nowhere"))?;
            self.cursor(cursor, *first, count.saturating_sub(1), stride)?;
        }
        self.steps(steps)?;
        for cursor in moved.keys() {
            self.cursors.remove(cursor);
        }
        Ok(())
    }

    fn shards<L: Launch>(&mut self, Shards { count, kinds, .. }: &Shards<L>) -> Result<()> {
        for (kind, shard) in kinds.iter().enumerate() {
            // A second kind is the last shard's alone.
            let (first, last) = if kind == 0 { (0, count - kinds.len()) } else { (count - 1, count - 1) };
            for &(cursor, base, stride) in &shard.cursors {
                let start = Base { offset: base.offset + first as isize * stride, ..base };
                self.cursor(cursor, start, last - first, stride)?;
                self.cursors.insert(cursor, start);
            }
            self.steps(&shard.scope.steps)?;
            for (cursor, ..) in &shard.cursors {
                self.cursors.remove(cursor);
            }
        }
        Ok(())
    }

    fn launch(&self, launch: &impl Launch) -> Result<()> {
        for Reach { start, element_bytes, lowest, highest } in launch.reaches() {
            let dtype = self.buffers[start.buffer].dtype;
            let is_of_dtype = dtype.size_in_bytes() == element_bytes;
            ensure!(is_of_dtype, Value, "a kernel takes {:?}, of {dtype}, for another dtype", start.buffer);
            let offset = start.offset as i128;
            self.holds(start.buffer, offset + lowest..offset + highest + element_bytes as i128)?;
        }
        Ok(())
    }
}

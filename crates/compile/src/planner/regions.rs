//! Steps that run bodies: branches, loops and shards.

use super::body::{Planner, Scheduler, Stages};
use super::cursors::Cursor;
use crate::coverage::Event;
use crate::error::Result;
use crate::ir::{DType, Layout, sort_by};
use crate::kernel::Base;
use crate::kernel::{Move, Repeat};
use crate::plan::Strided;
use crate::plan::{Action, Note, Step, Storage};
use crate::program::{Access, Id, Kind, Region, RegionKind, Role};

impl<'a, S: Scheduler> Planner<'a, S> {
    pub fn region(&mut self, id: Id, callee: usize, region: &'a Region, note: Note) -> Result<()> {
        let stages = Stages { program: self.program, groups: self.groups, kernels: self.kernels };
        let bodies: Vec<Stages> = (0..region.bodies.len()).map(|at| stages.body(callee, at)).collect();
        let outer_front = (!matches!(region.kind, RegionKind::Cond)).then(|| self.open_front(id, region));
        let action = match &region.kind {
            RegionKind::Cond => self.branch(id, &bodies)?,
            &RegionKind::Scan { length, reverse } => self.scan(id, region, bodies[0], length, reverse)?,
            RegionKind::While => self.while_loop(id, region, &bodies)?,
            RegionKind::Shards(sharding) => self.shards(id, region, &bodies, sharding)?,
        };
        if let Some(outer) = outer_front {
            self.close_front(outer);
        }
        self.step(action, note);
        Ok(())
    }

    fn branch(&mut self, id: Id, bodies: &[Stages]) -> Result<Action<S::Launch>> {
        let inputs: Vec<Strided> = self.program.nodes[id].args.iter().map(|arg| self.located(arg)).collect();
        let results: Vec<_> = self.results_in_order(id, 0).map(|result| self.place_result(result, None)).collect();
        let [then, otherwise] = [0, 1].map(|at| self.run(bodies[at], &inputs, &[], &results));
        Ok(Action::Branch { flag: inputs[0].base(DType::Bool), then: then?, otherwise: otherwise? })
    }

    fn scan(
        &mut self,
        id: Id,
        region: &Region,
        body: Stages,
        length: usize,
        reverse: bool,
    ) -> Result<Action<S::Launch>> {
        let (mut inputs, carries, mut cursors) = (self.loop_inputs(id, region), region.fed_by(0), vec![]);
        for (input, _) in inputs.iter_mut().zip(&region.roles).filter(|(_, role)| **role == Role::Stacked) {
            cursors.push(self.draft.cursor(input, 0, None, 1));
            *input = cursors[cursors.len() - 1].part.clone();
        }
        let mut entries = vec![];
        for result in self.results_in_order(id, carries.len()) {
            let node = &self.program.nodes[result];
            let mut stacked = self.draft.preferred(&node.shape[1..], node.examples.and_then(|dim| dim.checked_sub(1)));
            stacked.strides.insert(0, stacked.count() as isize);
            stacked.shape.insert(0, length);
            let stack = self.place_result(result, Some(stacked));
            cursors.push(self.draft.cursor(&stack, 0, None, 1));
            entries.push(cursors[cursors.len() - 1].part.clone());
        }
        let mut steps = self.run(body, &inputs, &carries, &entries)?;
        for Cursor { part: Strided { buffer, .. }, first, stride } in cursors {
            let (start, stride) = if reverse { ((length - 1) as isize * stride, -stride) } else { (0, stride) };
            self.steps.push(Action::Move(Move::Point(buffer, Base { offset: first.offset + start, ..first })).into());
            steps.push(Action::Move(Move::Point(buffer, Base { buffer, offset: stride })).into());
        }
        self.keep_carries(id, &carries, &inputs);
        Ok(Action::Loop(Repeat::Times(length), steps))
    }

    fn while_loop(&mut self, id: Id, region: &Region, bodies: &[Stages]) -> Result<Action<S::Launch>> {
        let (inputs, carries) = (self.loop_inputs(id, region), region.fed_by(0));
        let (flag, forward) = (inputs[0].base(DType::Bool), self.run(bodies[0], &inputs, &carries, &[])?);
        let Some(&back) = bodies.get(1) else {
            self.keep_carries(id, &carries, &inputs);
            return Ok(Action::Loop(Repeat::While(flag), forward));
        };
        let is_read = |&&carry: &&usize| back.program.nodes.iter().any(|node| node.kind == Kind::Input(carry));
        let saved = carries.iter().filter(is_read).map(|&carry| inputs[carry].buffer).collect();
        let adjoints = region.fed_by(1);
        let back = self.run(back, &inputs, &adjoints, &[])?;
        self.keep_carries(id, &adjoints, &inputs);
        Event::WhileVjp.count();
        Ok(Action::WhileVjp { flag, saved, forward, back })
    }

    /// The steps of one run of a body. Its first outputs replace the inputs that are `carries`, and the others go to
    /// `destinations`. A carry that is not updated in place takes turns between two buffers.
    pub(super) fn run(
        &mut self,
        body: Stages,
        inputs: &[Strided],
        carries: &[usize],
        destinations: &[Strided],
    ) -> Result<Vec<Step<S::Launch>>> {
        let mut twin = |&carry: &usize| {
            let dtype = self.draft.plan.buffers[inputs[carry].buffer].dtype;
            self.draft.buffer(dtype, inputs[carry].layout.clone(), Storage::Scratch)
        };
        let twins: Vec<Strided> = carries.iter().map(&mut twin).collect();
        let wanted: Vec<_> = twins.iter().chain(destinations).cloned().map(Some).collect();
        let (mut planner, mut swaps) = (self.draft.body(body, inputs, carries, &wanted)?, vec![]);
        let stays = |(at, &carry): (usize, &usize)| planner.deliver(at, None).is_at(&inputs[carry]).then_some(inputs[carry].buffer);
        let stays: Vec<_> = carries.iter().enumerate().filter_map(stays).collect();
        // Where the next value of each carry lies, unless that is where it belongs.
        let mut sources: Vec<Option<Strided>> = vec![];
        for (at, destination) in wanted.iter().enumerate() {
            let (located, carry) = (planner.deliver(at, None), carries.get(at).map(|&carry| &inputs[carry]));
            let is_alike = |other: &Strided| carry.is_some_and(|carry| carry.layout == other.layout);
            let is_handed_on = carries.iter().any(|&other| located.is_at(&inputs[other]) && is_alike(&inputs[other]))
                && is_alike(&located)
                && !sources.iter().flatten().any(|source| source.buffer == located.buffer)
                && !stays.contains(&located.buffer);
            sources.push(match carry {
                Some(carry) if located.is_at(carry) => None,
                Some(_) if is_handed_on => {
                    Event::CarryHandedOn.count();
                    Some(located)
                }
                _ => Some(planner.deliver(at, destination.as_ref())),
            });
        }
        // Each swap brings one carry its value, and leaves its old one where that was.
        for (at, &carry) in carries.iter().enumerate() {
            let (carry, Some(source)) = (inputs[carry].buffer, sources[at].take()) else { continue };
            swaps.extend((carry != source.buffer).then(|| Action::Move(Move::Swap(carry, source.buffer)).into()));
            sources.iter_mut().flatten().filter(|later| later.buffer == carry).for_each(|later| later.buffer = source.buffer);
        }
        Ok(planner.finish().into_iter().chain(swaps).collect())
    }

    /// Where the arguments of a loop lie. What every step reads is first copied into a good layout.
    fn loop_inputs(&mut self, id: Id, region: &Region) -> Vec<Strided> {
        let args = &self.program.nodes[id].args;
        let input = |(arg, &role): (&Access, &Role)| {
            let (located, wanted) = (self.located(arg), self.draft.preferred(&arg.shape(), self.program.examples(arg)));
            let innermost = wanted.strides.iter().position(|&stride| stride == 1);
            if role != Role::Shared || innermost.is_none_or(|dim| matches!(located.layout.strides[dim], 0 | 1)) {
                return located;
            }
            let copy = self.copied(arg, wanted);
            let copy = self.located(&copy);
            self.draft.front.unchanged.push(copy.buffer);
            copy
        };
        args.iter().zip(&region.roles).map(input).collect()
    }

    /// The last carries are results, and stay where they are.
    fn keep_carries(&mut self, id: Id, carries: &[usize], inputs: &[Strided]) {
        for (at, result) in self.results_of(id).into_iter().filter(|&(at, _)| at < carries.len()) {
            self.keep(result, inputs[carries[at]].clone());
        }
    }

    /// The results from a position on. Each of them is used.
    pub(super) fn results_in_order(&self, id: Id, first: usize) -> impl Iterator<Item = Id> + use<S> {
        let mut results = self.results_of(id);
        sort_by(&mut results, Ord::cmp);
        results.into_iter().filter(move |&(at, _)| at >= first).map(|(_, result)| result)
    }

    /// Gives a result its storage: where it is wanted, or else a buffer with this layout or the preferred one.
    pub(super) fn place_result(&mut self, result: Id, layout: Option<Layout>) -> Strided {
        let node = &self.program.nodes[result];
        let layout = layout.unwrap_or_else(|| self.draft.preferred(&node.shape, node.examples));
        let storage = self.demands.get(&result).cloned().unwrap_or_else(|| self.own_buffer(node.dtype, layout));
        self.keep(result, storage.clone());
        storage
    }
}

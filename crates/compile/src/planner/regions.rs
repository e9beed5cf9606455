//! Steps that run bodies: branches, loops and shards.

use super::body::{Planner, Scheduler, Stages};
use super::shared::Cursor;
use crate::coverage::Event;
use crate::error::Result;
use crate::ir::{DType, Dims, Layout, sort_by};
use crate::kernel::{Base, BufferId, Move, Repeat};
use crate::plan::{Action, Note, Step, Storage, Strided, packed_like};
use crate::program::{Access, Id, Kind, Region, RegionKind, Role};

impl<'a, S: Scheduler> Planner<'a, S> {
    pub fn region(&mut self, id: Id, callee: usize, region: &'a Region, note: Note) -> Result<()> {
        let stages = Stages { program: self.program, groups: self.groups, kernels: self.kernels };
        let bodies: Vec<Stages> = (0..region.bodies.len()).map(|at| stages.body(callee, at)).collect();
        let outer_front = (!matches!(region.kind, RegionKind::Cond)).then(|| self.open_front(id, region));
        let action = match &region.kind {
            RegionKind::Cond => self.branch(id, region, &bodies)?,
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

    /// A large result that both branches make by writing to one argument takes that one's place, if it is spare.
    fn branch(&mut self, id: Id, region: &Region, bodies: &[Stages]) -> Result<Action<S::Launch>> {
        let inputs: Vec<Strided> = self.program.nodes[id].args.iter().map(|arg| self.located(arg)).collect();
        let (mut taken, mut destinations, mut in_place) = (vec![], vec![], vec![]);
        for (at, result) in self.results_in_order(id, 0).enumerate() {
            let node = &self.program.nodes[result];
            let is_large = node.count() > self.draft.target.thresholds().max_entries;
            let fits = |&arg: &usize| !taken.contains(&arg) && inputs[arg].layout.shape == node.shape;
            match region.origin(at).filter(|arg| is_large && fits(arg) && self.spare_storage(id, *arg).is_some()) {
                Some(arg) => {
                    Event::BranchInPlace.count();
                    self.keep(result, inputs[arg].clone());
                    taken.push(arg);
                    in_place.push(at);
                    destinations.push(None);
                }
                None => destinations.push(Some(self.place_result(result, None))),
            }
        }
        let mut branch = |body: Stages| -> Result<_> {
            let mut planner = self.draft.body(body, &inputs, &taken, &destinations)?;
            for (at, destination) in destinations.iter().enumerate() {
                planner.deliver(at, destination.as_ref());
            }
            // Only now has all that reads those arguments had its turn.
            for (&at, &arg) in in_place.iter().zip(&taken) {
                planner.deliver(at, Some(&inputs[arg]));
            }
            Ok(planner.finish())
        };
        Ok(Action::Branch {
            flag: inputs[0].base(DType::Bool),
            then: branch(bodies[0])?,
            otherwise: branch(bodies[1])?,
        })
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
        let mut steps = self.run(id, body, &inputs, &carries, &entries)?;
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
        let (flag, forward) = (inputs[0].base(DType::Bool), self.run(id, bodies[0], &inputs, &carries, &[])?);
        let Some(&back) = bodies.get(1) else {
            self.keep_carries(id, &carries, &inputs);
            return Ok(Action::Loop(Repeat::While(flag), forward));
        };
        let is_read = |&&carry: &&usize| back.program.nodes.iter().any(|node| node.kind == Kind::Input(carry));
        let saved = carries.iter().filter(is_read).map(|&carry| inputs[carry].buffer).collect();
        let adjoints = region.fed_by(1);
        let back = self.run(id, back, &inputs, &adjoints, &[])?;
        self.keep_carries(id, &adjoints, &inputs);
        Event::WhileVjp.count();
        Ok(Action::WhileVjp { flag, saved, forward, back })
    }

    /// The carries whose memory a loop has taken over from an input of this body.
    fn borrowed_carries(&self, id: Id, carries: &[usize]) -> Dims {
        carries
            .iter()
            .copied()
            .filter(|&carry| self.program.origin(&self.program.nodes[id].args[carry]).is_some())
            .collect()
    }

    /// The steps of one run of the body of the loop `id`. Its first outputs replace the inputs that are `carries`, and the
    /// others go to `destinations`. A carry that is not updated in place takes turns between two buffers.
    fn run(
        &mut self,
        id: Id,
        body: Stages,
        inputs: &[Strided],
        carries: &[usize],
        destinations: &[Strided],
    ) -> Result<Vec<Step<S::Launch>>> {
        let borrowed = self.borrowed_carries(id, carries);
        let mut twin = |&carry: &usize| {
            let (dtype, layout) = (self.draft.plan.buffers[inputs[carry].buffer].dtype, &inputs[carry].layout);
            self.draft.buffer(
                dtype,
                if borrowed.contains(&carry) { packed_like(layout, None) } else { layout.clone() },
                Storage::Scratch,
            )
        };
        let twins: Vec<Strided> = carries.iter().map(&mut twin).collect();
        let wanted: Vec<_> = twins.iter().chain(destinations).cloned().map(Some).collect();
        let mut planner = self.draft.body(body, inputs, carries, &wanted)?;
        let located: Vec<Strided> = (0..carries.len()).map(|at| planner.deliver(at, None)).collect();
        let (staying, moving): (Vec<usize>, Vec<usize>) = (0..carries.len())
            .partition(|&at| located[at].is_at(&inputs[carries[at]]) || borrowed.contains(&carries[at]));

        // The buffers of carries that move on, which others may take as they are.
        let mut vacated: Vec<&Strided> = moving.iter().map(|&at| &inputs[carries[at]]).collect();
        let mut source = |&at: &usize| {
            let is_alike = located[at].layout == inputs[carries[at]].layout;
            match vacated.iter().position(|&carry| *carry == located[at] && is_alike) {
                Some(free) => {
                    Event::CarryHandedOn.count();
                    vacated.swap_remove(free).buffer
                }
                None => planner.deliver(at, Some(&twins[at])).buffer,
            }
        };
        let sources: Vec<BufferId> = moving.iter().map(&mut source).collect();
        for (at, destination) in wanted.iter().enumerate().skip(carries.len()) {
            planner.deliver(at, destination.as_ref());
        }
        for at in staying {
            planner.deliver(at, Some(&inputs[carries[at]]));
        }
        let swaps = swaps(moving.into_iter().map(|at| inputs[carries[at]].buffer), sources);
        Ok(planner.finish().into_iter().chain(swaps.into_iter().map(|swap| Action::Move(swap).into())).collect())
    }

    /// Where the arguments of a loop lie. What every step reads is first copied into a good layout.
    fn loop_inputs(&mut self, id: Id, region: &Region) -> Vec<Strided> {
        let args = &self.program.nodes[id].args;
        let borrowed = self.borrowed_carries(id, &region.fed_by(0));
        let input = |(at, (arg, &role)): (usize, (&Access, &Role))| {
            let (located, wanted) = (self.located(arg), self.draft.preferred(&arg.shape(), self.program.examples(arg)));
            if borrowed.contains(&at) {
                let spare = self.spare_storage(id, at);
                Event::LoopInPlace.count_if(spare.is_some());
                return spare.unwrap_or_else(|| {
                    let copy = self.copied(arg, wanted);
                    self.located(&copy)
                });
            }
            let innermost = wanted.strides.iter().position(|&stride| stride == 1);
            if role != Role::Shared || innermost.is_none_or(|dim| matches!(located.layout.strides[dim], 0 | 1)) {
                return located;
            }
            let copy = self.copied(arg, wanted);
            let copy = self.located(&copy);
            self.draft.front.unchanged.push(copy.buffer);
            copy
        };
        args.iter().zip(&region.roles).enumerate().map(input).collect()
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

/// The swaps after which each carry has the memory of its source.
fn swaps(carries: impl Iterator<Item = BufferId>, mut sources: Vec<BufferId>) -> Vec<Move> {
    let mut swaps = vec![];
    for (at, carry) in carries.enumerate() {
        let source = sources[at];
        swaps.extend((carry != source).then_some(Move::Swap(carry, source)));
        // What this carry had now lies where its source did.
        sources[at..].iter_mut().filter(|later| **later == carry).for_each(|later| *later = source);
    }
    swaps
}

//! Steps that run a body on each shard or block, in a scope of its own.

use super::body::{Planner, Scheduler, Stages};
use super::memory;
use super::shared::{Cursor, Joined};
use crate::error::Result;
use crate::ir::Layout;
use crate::plan::{Action, Shard, Shards, Strided};
use crate::program::{Access, Fold, Id, Join, Region, Role, Sharding};

impl<S: Scheduler> Planner<'_, S> {
    pub(super) fn shards(
        &mut self,
        id: Id,
        region: &Region,
        bodies: &[Stages],
        sharding: &Sharding,
    ) -> Result<Action<S::Launch>> {
        let args: Vec<Strided> = self.program.nodes[id].args.iter().map(|arg| self.located(arg)).collect();
        let nodes: Vec<Id> = self.results_in_order(id, 0).collect();
        let place = |(at, &result): (usize, &Id)| self.place_joined(result, bodies[0], at, sharding);
        let mut results: Vec<Option<Strided>> = nodes.iter().enumerate().map(place).collect();
        let was_open: Vec<bool> = results.iter().map(Option::is_none).collect();

        let (outer_scratch, mut kinds) = (std::mem::take(&mut self.draft.scratch), vec![]);
        let was_in_shard = std::mem::replace(&mut self.draft.is_in_shard, true);
        for (&body, size) in bodies.iter().zip([sharding.size, sharding.last_size]) {
            kinds.push(self.shard(body, (&args, &region.roles), &mut results, sharding, size)?);
        }
        (self.draft.scratch, self.draft.is_in_shard) = (outer_scratch, was_in_shard);
        for ((node, result), _) in nodes.into_iter().zip(results).zip(was_open).filter(|(_, was_open)| *was_open) {
            let storage = result.expect("the first body has made it");
            self.draft.scratch.push(storage.buffer);
            self.owned.insert(storage.buffer);
            self.keep(node, storage);
        }
        Ok(Action::Shards(Box::new(Shards { count: sharding.count, kinds, is_parallel: sharding.is_parallel })))
    }

    /// Gives the result at a position its storage, unless that is left to the body.
    fn place_joined(&mut self, result: Id, body: Stages, at: usize, sharding: &Sharding) -> Option<Strided> {
        let (node, output) = (&self.program.nodes[result], &body.program.outputs[at]);
        let is_whole = *output == Access::whole(output.node, &body.program.nodes[output.node].shape);
        let layout = match sharding.joins[at] {
            Join::Along(dim) if !sharding.are_blocks => self.draft.preferred(&node.shape, Some(dim)),
            Join::Along(_) | Join::Stacked
                if sharding.are_blocks && is_whole && !self.demands.contains_key(&result) =>
            {
                return None;
            }
            _ => Layout::row_major(&node.shape),
        };
        let storage = self.place_result(result, Some(layout));
        if sharding.joins[at] == Join::Summed {
            self.fill(&Access::whole(result, &node.shape), Fold::addition(node.dtype).identity(node.dtype));
        }
        Some(storage)
    }

    /// Plans the body for shards of one size, and makes the results that have no storage yet.
    fn shard(
        &mut self,
        body: Stages,
        (args, roles): (&[Strided], &[Role]),
        results: &mut [Option<Strided>],
        sharding: &Sharding,
        size: usize,
    ) -> Result<Shard<S::Launch>> {
        let mut cursors = vec![];
        let mut part = |whole: &Strided, dim: Option<usize>| {
            let step = dim.map_or(1, |_| sharding.size);
            cursors.push(self.draft.cursor(whole, dim.unwrap_or(0), dim.map(|_| size), step));
            cursors[cursors.len() - 1].part.clone()
        };
        let input = |(arg, role): (&Strided, &Role)| match *role {
            Role::Split(axis) => part(arg, Some(axis)),
            Role::Stacked => part(arg, None),
            _ => arg.clone(),
        };
        let inputs: Vec<Strided> = args.iter().zip(roles).map(input).collect();
        let output = |(result, join): (&Option<Strided>, &Join)| match *join {
            Join::Along(dim) => Some(part(result.as_ref()?, Some(dim))),
            Join::Stacked if sharding.count > 1 => Some(part(result.as_ref()?, None)),
            Join::Stacked => result.clone(),
            Join::Summed => None,
        };
        let destinations: Vec<Option<Strided>> = results.iter().zip(&sharding.joins).map(output).collect();
        for (at, output) in body.program.outputs.iter().enumerate().filter(|&(at, _)| results[at].is_none()) {
            let (dim, size) = match sharding.joins[at] {
                Join::Along(dim) => (Some(dim), sharding.examples()),
                _ => (None, sharding.count),
            };
            self.draft.joined.insert(output.node, Joined { dim, size, made: None });
        }

        let mut planner = self.draft.body(body, &inputs, &[], &destinations)?;
        for (at, (result, destination)) in results.iter_mut().zip(destinations).enumerate() {
            let output = &body.program.outputs[at];
            if let Some(mut joined) = planner.joined.remove(&output.node) {
                let like = planner.located(output).layout;
                let part = joined.part(planner.draft, body.program.dtype(output), &like);
                planner.deliver(at, Some(&part));
                let (whole, cursor) = joined.made.expect("it has a part");
                *result = Some(whole);
                cursors.push(cursor);
            } else if let (Join::Summed, Some(total)) = (sharding.joins[at], result) {
                let total = planner.temporary(output, total.clone());
                planner.add_to(output, &total);
            } else {
                planner.deliver(at, destination.as_ref());
            }
        }
        let mut steps = planner.finish();
        memory::release_results(&mut steps, &self.draft.plan);
        let scope = memory::scope::<S>(steps, std::mem::take(&mut self.draft.scratch), &mut self.draft.plan.buffers)?;
        let cursors = cursors.into_iter().map(|Cursor { part, first, stride }| (part.buffer, first, stride));
        Ok(Shard { cursors: cursors.collect(), scope })
    }
}

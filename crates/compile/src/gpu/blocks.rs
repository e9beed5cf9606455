//! Finds the steps that one block had better take together than the host launch one by one.

use rustc_hash::FxHashMap;

use super::launch::{Action, Plan, Step};
use super::nest::Nest;
use super::packing::walk;
use super::processor::{MAX_JOINED_INSTS, Processor};
use crate::error::Result;
use crate::kernel::{BufferId, Repeat};
use crate::plan::{Buffers, Liveness, Note, Storage};
use crate::planner;

/// How often some steps name each buffer that has memory of its own.
#[derive(Default)]
pub struct Mentions(FxHashMap<BufferId, usize>);

impl Mentions {
    pub fn of(steps: &[Step], buffers: &Buffers) -> Self {
        let mut mentions = Self::default();
        mentions.add(steps, buffers);
        mentions
    }

    fn add(&mut self, steps: &[Step], buffers: &Buffers) {
        walk(steps, &mut |step| {
            let moved = match &step.action {
                Action::Move(change) => change.buffers().to_vec(),
                Action::Shards(shards) => shards.kinds.iter().flat_map(|shard| &shard.cursors).map(|it| it.0).collect(),
                _ => vec![],
            };
            for buffer in step.action.uses().into_iter().map(|(buffer, _)| buffer).chain(moved) {
                *self.0.entry(Liveness::owner(buffers, buffer)).or_default() += 1;
            }
        });
    }

    pub fn contains(&self, buffer: BufferId) -> bool {
        self.0.contains_key(&buffer)
    }

    /// Whether a buffer is a temporary that these steps have to themselves, among `all` of the plan's.
    pub fn is_private(&self, buffer: BufferId, all: &Self, buffers: &Buffers) -> bool {
        buffers[buffer].storage == Storage::Scratch && self.0.get(&buffer) == all.0.get(&buffer)
    }
}

/// The nests of some steps, and of all in their bodies.
pub fn nests(steps: &[Step]) -> Vec<&Nest> {
    let mut all = vec![];
    walk(steps, &mut |step| {
        if let Action::Launch(launch) = &step.action {
            all.extend(&launch.nests);
        }
    });
    all
}

/// The steps of a loop that runs once, which stands for one block. No other loop has so few steps.
pub fn in_one_block(action: &Action) -> Option<&[Step]> {
    if let Action::Loop(Repeat::Times(1), steps) = action { Some(steps) } else { None }
}

/// Wraps such steps, and assigns the scratch memory again, since a block needs its arguments from start to end.
///
/// A history in a block can grow only if the run `may_start_again`.
pub fn form_blocks(plan: &mut Plan, gpu: &Processor, may_start_again: bool) -> Result<()> {
    let (steps, buffers) = (std::mem::take(&mut plan.scope.steps), &plan.buffers);
    let mut forming =
        Forming { all: Mentions::of(&steps, buffers), buffers, notes: &mut plan.notes, gpu, may_start_again };
    let steps = forming.wrapped(steps);
    let temporaries = plan.scope.scratch.iter().map(|&(buffer, _)| buffer).collect();
    plan.scope = planner::scope::<Processor>(steps, temporaries, &mut plan.buffers)?;
    Ok(())
}

struct Forming<'a> {
    all: Mentions,
    buffers: &'a Buffers,
    notes: &'a mut Vec<Note>,
    gpu: &'a Processor,
    may_start_again: bool,
}

/// Steps for one block, so far.
#[derive(Default)]
struct Chain {
    steps: Vec<Step>,
    mentions: Mentions,
    insts: usize,
}

impl Forming<'_> {
    fn is_small(&self, step: &Step) -> bool {
        let (steps, tuning) = (std::slice::from_ref(step), &self.gpu.tuning);
        let most = if matches!(step.action, Action::Launch(_)) {
            tuning.max_points_in_chain
        } else {
            tuning.max_points_in_loop
        };
        let mut is_small = true;
        walk(steps, &mut |step| {
            is_small &= match &step.action {
                Action::Launch(launch) => launch.nests.iter().all(|nest| nest.points() <= most),
                Action::WhileVjp { .. } => self.may_start_again,
                Action::HostCall(_) | Action::Release(_) | Action::Shards(_) => false,
                Action::Move(_) | Action::Branch { .. } | Action::Loop(..) => true,
            };
        });
        is_small
    }

    fn wrapped(&mut self, steps: Vec<Step>) -> Vec<Step> {
        // The cursors of a loop are pointed just before it, and stay with it. Other moves end a body.
        let (mut done, mut chain, mut next) = (vec![], Chain::default(), vec![]);
        for mut step in steps {
            if matches!(step.action, Action::Move(_)) {
                next.push(step);
            } else if self.is_small(&step) {
                next.push(step);
                self.extend(&mut chain, std::mem::take(&mut next), &mut done);
            } else {
                if !matches!(step.action, Action::Shards(_)) {
                    for body in step.action.bodies_mut() {
                        *body = self.wrapped(std::mem::take(body));
                    }
                }
                self.close(&mut chain, &mut done);
                done.extend(next.drain(..).chain([step]));
            }
        }
        self.close(&mut chain, &mut done);
        done.into_iter().chain(next).collect()
    }

    fn extend(&mut self, chain: &mut Chain, steps: Vec<Step>, done: &mut Vec<Step>) {
        let insts: usize = nests(&steps).into_iter().map(Nest::insts).sum();
        chain.mentions.add(&steps, self.buffers);
        let shared = chain.mentions.0.keys().filter(|&&it| !chain.mentions.is_private(it, &self.all, self.buffers));
        if chain.insts + insts > MAX_JOINED_INSTS || shared.count() > self.gpu.max_buffers() {
            self.close(chain, done);
            chain.mentions.add(&steps, self.buffers);
        }
        chain.insts += insts;
        chain.steps.extend(steps);
    }

    fn close(&mut self, chain: &mut Chain, done: &mut Vec<Step>) {
        let Chain { steps, .. } = std::mem::take(chain);
        if let [] | [Step { action: Action::Launch(_), .. }] = steps[..] {
            return done.extend(steps);
        }
        let note = Some(self.notes.len());
        self.notes.push(Note { label: "one kernel of one block".into(), lines: vec![], bytes_written: 0 });
        done.push(Step { action: Action::Loop(Repeat::Times(1), steps), note, native: None });
    }
}

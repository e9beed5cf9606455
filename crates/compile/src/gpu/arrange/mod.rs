//! Makes fewer launches of a body's kernels, where their layouts are known and their memory is not yet assigned.

mod epilogue;
mod side_by_side;
mod stage;
mod stencil;

use rustc_hash::FxHashMap;

use super::launch::{Action, Plan, Step};
use super::nest::Homes;
use super::processor::Processor;
use crate::kernel::BufferId;
use crate::plan::Liveness;
use stage::{Context, Stage};

/// No steps but these use the `temporaries`.
pub fn arrange(
    steps: Vec<Step>,
    temporaries: &[BufferId],
    plan: &mut Plan,
    homes: &Homes,
    gpu: &Processor,
) -> Vec<Step> {
    // The kernels in front of each step of another kind, and behind the last.
    let (mut stretches, mut others) = (vec![vec![]], vec![]);
    for step in steps {
        match (step.action, step.note) {
            (Action::Launch(launch), Some(note)) => {
                let placed = launch.placed.expect("a body is arranged once");
                stretches[others.len()].push(Stage { placed, notes: vec![note] });
            }
            (action, note) => {
                others.push(Step { action, note, native: None });
                stretches.push(vec![]);
            }
        }
    }

    // For each temporary, the one stretch that uses it, unless there is more.
    let mut users: FxHashMap<BufferId, Option<usize>> = FxHashMap::default();
    users.extend(Liveness::of(&others, &plan.buffers).spans.keys().map(|buffer| (buffer, None)));
    for (at, stretch) in stretches.iter().enumerate() {
        for (_, place) in stretch.iter().flat_map(Stage::accesses) {
            let user = users.entry(homes[place.node].storage.buffer).or_insert(Some(at));
            *user = user.filter(|&user| user == at);
        }
    }
    let mut locals = vec![vec![]; stretches.len()];
    for &buffer in temporaries {
        if let Some(&Some(at)) = users.get(&buffer) {
            locals[at].push(buffer);
        }
    }

    let (context, mut arranged, mut others) =
        (Context { homes, buffers: &plan.buffers, gpu }, vec![], others.into_iter());
    for (mut stages, locals) in stretches.into_iter().zip(locals) {
        stencil::inline_stages(&mut stages, &locals, &context);
        epilogue::finish_with_readers(&mut stages, &locals, &context);
        arranged.extend(side_by_side::launches(stages, &mut plan.notes, &context).into_iter().chain(others.next()));
    }
    arranged
}

//! Packs buffers into a limited block of memory, in which those that are never alive together share room.

use super::launch::{Action, Step};
use super::processor::RUN_BYTES;
use crate::kernel::{BufferId, Move};
use crate::plan::{Buffers, Liveness};

/// One buffer, or two that swap their addresses and so must lie in memory of one kind.
#[derive(Clone)]
pub struct Item {
    pub buffers: Vec<BufferId>,
    /// Of each.
    pub bytes: usize,
    /// The first and the last moment at which it is needed.
    pub life: (usize, usize),
}

#[derive(Default)]
pub struct Packed {
    pub offsets: Vec<(BufferId, usize)>,
    pub bytes: usize,
    /// What did not fit.
    pub rest: Vec<Item>,
}

/// Visits the steps, and all in their bodies.
pub fn walk<'a>(steps: &'a [Step], visit: &mut dyn FnMut(&'a Step)) {
    for step in steps {
        visit(step);
        step.action.bodies().into_iter().for_each(|(_, body)| walk(body, visit));
    }
}

/// The buffers that some steps swap, and those that they use and that are wanted.
pub fn items(steps: &[Step], buffers: &Buffers, is_wanted: &dyn Fn(BufferId) -> bool) -> Vec<Item> {
    let (mut groups, lives) = (Vec::<Vec<BufferId>>::new(), Liveness::of(steps, buffers).spans);
    walk(steps, &mut |step| {
        if let Action::Move(Move::Swap(a, b)) = step.action {
            let mut group: Vec<_> =
                groups.extract_if(.., |group| group.contains(&a) || group.contains(&b)).flatten().collect();
            group.retain(|buffer| ![a, b].contains(buffer));
            groups.push([vec![a, b], group].concat());
        }
    });
    let swapped = groups.concat();
    let mut others: Vec<BufferId> = lives.keys().filter(|&it| is_wanted(it) && !swapped.contains(&it)).collect();
    others.sort_unstable();
    groups.extend(others.into_iter().map(|buffer| vec![buffer]));
    let item = |group: Vec<BufferId>| {
        let (bytes, life) = (buffers[group[0]].bytes().next_multiple_of(RUN_BYTES), lives[group[0]]);
        Item { buffers: group, bytes, life }
    };
    groups.into_iter().map(item).collect()
}

/// The largest go first, which leaves the fewest gaps. If not all fit, the smallest do, so that most are inside.
pub fn pack(mut items: Vec<Item>, room: usize) -> Packed {
    items.sort_by_key(|item| std::cmp::Reverse(item.bytes));
    let packed = first_fit(items.iter(), room);
    if packed.rest.is_empty() { packed } else { first_fit(items.iter().rev(), room) }
}

fn first_fit<'a>(items: impl Iterator<Item = &'a Item>, room: usize) -> Packed {
    // In the order of their starts.
    let (mut taken, mut packed): (Vec<(usize, usize, &Item)>, _) = (vec![], Packed::default());
    for item in items {
        let (bytes, mut start) = (item.bytes.saturating_mul(item.buffers.len()), 0_usize);
        for &(from, to, _) in
            taken.iter().filter(|(.., other)| other.life.0 <= item.life.1 && item.life.0 <= other.life.1)
        {
            if from < start.saturating_add(bytes) {
                start = start.max(to);
            }
        }
        let end = start.saturating_add(bytes);
        if end > room {
            packed.rest.push(item.clone());
            continue;
        }
        taken.insert(taken.partition_point(|&(from, ..)| from < start), (start, end, item));
        packed.offsets.extend(item.buffers.iter().enumerate().map(|(at, &buffer)| (buffer, start + at * item.bytes)));
        packed.bytes = packed.bytes.max(end);
    }
    packed
}

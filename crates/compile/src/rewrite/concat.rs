//! Joins, pads and rolls of long arrays are not copied: their readers take each piece from where it lies.
//!
//! The same goes for their gradients, which are additions to parts of an array. Those become one sum of whole
//! arrays, each of which is neutral outside its part.

use smallvec::smallvec;

use crate::coverage::Event;
use crate::ir::Scalar;
use crate::program::{Access, Args, Concat, Elementwise, Fold, Id, Kind, Node, Program, Source, Write};
use crate::thresholds::Thresholds;

/// Updates of which each is the base of the next, and is read by nothing else.
struct Chain {
    /// First those that write, on a base that is undefined or one number, and then those that add.
    updates: Vec<Id>,
    writes: usize,
}

/// Whether an update writes a segment of adjacent entries, which cuts only long dimensions.
fn is_segment(node: &Node, thresholds: &Thresholds) -> bool {
    let Some(Write { place, source: Source::Value, .. }) = node.write() else { return false };
    let is_range = |(dim, &size): (usize, &usize)| {
        let is_plain = place.along(dim).count() <= 1 && place.along(dim).all(|(_, axis)| axis.step == 1);
        is_plain && (size > thresholds.max_unrolled || place.aligned_axis(dim, size).is_some())
    };
    node.count() >= thresholds.min_concat && node.shape.iter().enumerate().all(is_range)
}

impl Chain {
    fn ending_at(program: &Program, last: Id, reads: &[usize], thresholds: &Thresholds) -> Option<Self> {
        let mut updates = vec![last];
        loop {
            let node = &program.nodes[updates[0]];
            if !is_segment(node, thresholds) {
                return None;
            }
            let base = &node.args[0];
            if program.nodes[base.node].write().is_none()
                || reads[base.node] > 1
                || *base != Access::whole(base.node, &node.shape)
            {
                break;
            }
            if updates.len() >= thresholds.max_concat_parts {
                return None;
            }
            updates.insert(0, base.node);
        }
        let adds = |&id: &Id| program.nodes[id].write().is_some_and(|write| write.add);
        let writes = updates.iter().take_while(|id| !adds(id)).count();
        let base = &program.nodes[program.nodes[updates[0]].args[0].node];
        let has_plain_base = writes == 0 || matches!(base.kind, Kind::Undef | Kind::Scalar(_));
        (has_plain_base && updates[writes..].iter().all(adds)).then_some(Self { updates, writes })
    }

    /// `is_read_in_place` tells whether all readers of the last update could take pieces.
    fn pays(&self, program: &Program, reads: &[usize], is_read_in_place: bool) -> bool {
        let (count, values) =
            (program.nodes[self.updates[0]].count(), self.updates.iter().map(|&id| &program.nodes[id].args[1]));
        if self.writes < self.updates.len() {
            // It goes over the array more than once.
            return 2 * values.map(Access::count).sum::<usize>() >= 3 * count;
        }
        // What is computed for this alone can be written straight to its place.
        let is_copied = |value: &&Access| {
            let source = &program.nodes[value.node];
            !source.fuses() || reads[value.node] > 1 || !value.is_permutation_of(&source.shape)
        };
        is_read_in_place && 2 * values.filter(is_copied).map(Access::count).sum::<usize>() >= count
    }
}

pub fn leave_uncopied(program: &mut Program, thresholds: &Thresholds) {
    let reads = program.read_counts();
    let (mut is_read_in_place, mut is_inside_chain) = (vec![true; reads.len()], vec![false; reads.len()]);
    for output in &program.outputs {
        is_read_in_place[output.node] = false;
    }
    let mut is_rewritten = vec![false; reads.len()];
    // For each node, how deep it lies as a piece of arrays that are pieces themselves.
    let mut depths = vec![0; reads.len()];
    for (id, node) in program.nodes.iter().enumerate().rev() {
        if node.write().is_some() && !is_inside_chain[id] && depths[id] < thresholds.max_concat_depth {
            let chain = Chain::ending_at(program, id, &reads, thresholds)
                .filter(|chain| chain.pays(program, &reads, is_read_in_place[id]));
            for update in chain.into_iter().flat_map(|chain| chain.updates) {
                is_rewritten[update] = true;
            }
        }
        for (at, arg) in node.args.iter().enumerate() {
            let is_base = at == 0 && node.write().is_some();
            if is_rewritten[id] {
                depths[arg.node] = usize::max(depths[arg.node], depths[id] + usize::from(!is_base));
            }
            is_inside_chain[arg.node] |= is_base && reads[arg.node] == 1;
            is_read_in_place[arg.node] &= node.fuses() && !node.is_indexed() && (!is_base || is_rewritten[id]);
        }
    }
    if is_rewritten.contains(&true) {
        program.replace_nodes(
            |program, id, node| if is_rewritten[id] { as_concat(program, node) } else { program.push(node) },
        );
    }
}

/// What stands for one update of a chain. It extends what stands for the one before, which then goes unread.
fn as_concat(program: &mut Program, update: Node) -> Access {
    let (Some(Write { place, add, .. }), [base, value]) = (update.write(), &update.args[..]) else {
        unreachable!("it is an update")
    };
    let with_piece = |program: &mut Program, mut concat: Concat, mut values: Args| {
        concat.places.insert(0, place.clone());
        values.insert(0, value.clone());
        program.push(Node { kind: Kind::Concat(Box::new(concat)), args: values, ..update.clone() })
    };
    let before = program.nodes[base.node].clone();
    if *add { Event::AdditionUncopied } else { Event::WriteUncopied }.count();
    if !add {
        return match before.kind {
            Kind::Concat(concat) => with_piece(program, *concat, before.args),
            Kind::Scalar(rest) => with_piece(program, Concat { places: vec![], rest }, smallvec![]),
            _ => with_piece(program, Concat { places: vec![], rest: Scalar::zero(update.dtype) }, smallvec![]),
        };
    }
    let addition = Fold::addition(update.dtype);
    let (plus, neutral) = (Kind::Map(Elementwise::Binary(addition.binary())), addition.identity(update.dtype));
    // Parts that do not meet, such as the two of a roll, are one term.
    let has_room = |term: &Access| match &program.nodes[term.node] {
        Node { kind: Kind::Concat(concat), args, shape, .. }
            if concat.rest == neutral && *term == Access::whole(term.node, shape) =>
        {
            concat.places.iter().all(|other| other.is_apart_from(place)).then(|| ((**concat).clone(), args.clone()))
        }
        _ => None,
    };
    let is_sum = before.kind == plus && *base == Access::whole(base.node, &before.shape);
    let (others, (concat, values)) = match (has_room(base), is_sum.then(|| has_room(&before.args[1])).flatten()) {
        (Some(last), _) => (None, last),
        (None, Some(last)) => (Some(before.args[0].clone()), last),
        (None, None) => (Some(base.clone()), (Concat { places: vec![], rest: neutral }, smallvec![])),
    };
    let term = with_piece(program, concat, values);
    match others {
        Some(others) => program.push(Node { kind: plus, args: smallvec![others, term], ..update }),
        None => term,
    }
}

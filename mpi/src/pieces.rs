//! From leaves to messages: small leaves are packed together, and huge ones are cut.

use std::ops::Range;

/// From this many bytes, a message of its own costs less than the copies into a shared one and out of it.
const SENT_ALONE: usize = 1 << 16;

/// The operand and the result of a leaf. Each is some blocks, all of one length.
type Leaf<'a, T> = (&'a [T], &'a mut [T]);

/// The same stretch of each block of a leaf.
#[derive(Debug, PartialEq)]
struct Part {
    leaf: usize,
    places: Range<usize>,
}

/// Calls `transfer` on messages that cover all leaves. A message has as many `blocks` as a leaf does, going out and
/// coming in, and at most `largest` bytes unless its blocks are single elements.
pub fn in_pieces<T: Copy + Default>(
    mut leaves: Vec<Leaf<T>>,
    [blocks_out, blocks_in]: [usize; 2],
    largest: usize,
    mut transfer: impl FnMut(&[T], &mut [T]),
) {
    let lengths: Vec<_> = leaves.iter().map(|(operand, _)| operand.len() / blocks_out).collect();
    let bytes_per_place = size_of::<T>() * blocks_out.max(blocks_in);
    let in_block = |block: usize, Part { leaf, places }: &Part| {
        let start = block * lengths[*leaf];
        start + places.start..start + places.end
    };
    for message in plan(&lengths, (largest / bytes_per_place).max(1), SENT_ALONE / bytes_per_place) {
        if let [part] = &message[..]
            && (part.places.len() == lengths[part.leaf] || blocks_out.max(blocks_in) == 1)
        {
            let (operand, result) = &mut leaves[part.leaf];
            let across = |blocks: usize| part.places.start..in_block(blocks - 1, part).end;
            transfer(&operand[across(blocks_out)], &mut result[across(blocks_in)]);
            continue;
        }
        let stretches = |blocks| (0..blocks).flat_map(|block| message.iter().map(move |part| (block, part)));
        let length: usize = message.iter().map(|part| part.places.len()).sum();
        let (mut sent, mut received) =
            (Vec::with_capacity(blocks_out * length), vec![T::default(); blocks_in * length]);
        for (block, part) in stretches(blocks_out) {
            sent.extend_from_slice(&leaves[part.leaf].0[in_block(block, part)]);
        }
        transfer(&sent, &mut received);
        let mut unread = &received[..];
        for (block, part) in stretches(blocks_in) {
            let stretch;
            (stretch, unread) = unread.split_at(part.places.len());
            leaves[part.leaf].1[in_block(block, part)].copy_from_slice(stretch);
        }
    }
}

/// The parts of each message, which has at most `most` places. A part with at least `alone` places has its own.
fn plan(lengths: &[usize], most: usize, alone: usize) -> Vec<Vec<Part>> {
    let (mut messages, mut shared, mut filled) = (vec![], vec![], 0);
    for (leaf, &length) in lengths.iter().enumerate() {
        for start in (0..length).step_by(most) {
            let part = Part { leaf, places: start..length.min(start + most) };
            if part.places.len() >= alone {
                messages.push(vec![part]);
                continue;
            }
            if filled + part.places.len() > most {
                messages.push(std::mem::take(&mut shared));
                filled = 0;
            }
            filled += part.places.len();
            shared.push(part);
        }
    }
    messages.extend((!shared.is_empty()).then_some(shared));
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_leaves_share_a_message_and_huge_ones_are_cut() {
        let part = |leaf, places| Part { leaf, places };
        assert_eq!(
            plan(&[3, 0, 50, 4, 205], 100, 10),
            [
                vec![part(2, 0..50)],
                vec![part(4, 0..100)],
                vec![part(4, 100..200)],
                vec![part(0, 0..3), part(3, 0..4), part(4, 200..205)]
            ]
        );
    }

    #[test]
    fn no_count_is_beyond_i32() {
        let length = 5 << 31;
        let messages = plan(&[length], crate::operation::MAX_MESSAGE, SENT_ALONE);
        let counts: Vec<_> = messages.iter().flatten().map(|part| part.places.len()).collect();
        assert!(counts.iter().all(|&count| i32::try_from(count).is_ok()));
        assert_eq!(counts.iter().sum::<usize>(), length);
    }
}

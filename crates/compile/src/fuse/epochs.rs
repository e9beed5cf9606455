//! Bounds the memory that fusion may cost.
//!
//! Left alone, it would compute all terms of a long sum first, and add them in one kernel, and it would run
//! independent chains side by side. So a program is cut into epochs, which run in the order written.

use crate::coverage::Event;
use crate::program::{Kind, Program};
use crate::thresholds::Thresholds;

/// The epoch of each node. One ends after what has to be stored in it has filled its share of memory.
pub fn epochs(program: &Program, inline: &[bool], thresholds: &Thresholds) -> Vec<usize> {
    let stored_bytes = program.nodes.iter().zip(inline).map(|(node, &is_inline)| match node.kind {
        Kind::Product | Kind::Result(_) | Kind::Reduce { .. } if !is_inline => node.bytes(),
        _ => 0,
    });
    let stored_bytes: Vec<usize> = stored_bytes.collect();
    let share = thresholds.epoch_bytes.max(stored_bytes.iter().max().unwrap_or(&0).saturating_mul(thresholds.tiny));
    let (mut epoch, mut filled) = (0, 0_usize);
    let next = |bytes: usize| {
        let of_node = epoch;
        filled = filled.saturating_add(bytes);
        if filled > share {
            Event::NewEpoch.count();
            (epoch, filled) = (epoch + 1, 0);
        }
        of_node
    };
    stored_bytes.into_iter().map(next).collect()
}

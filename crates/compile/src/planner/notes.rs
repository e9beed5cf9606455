//! What a plan tells people of its steps.

use indexmap::{IndexMap, IndexSet};

use crate::plan::Note;
use crate::program::{Elementwise, Id, Kind, Node, Program};

/// The operations of these nodes, with how often each occurs.
pub fn note_of(program: &Program, nodes: &[Id]) -> Note {
    let nodes: Vec<&Node> = nodes.iter().map(|&id| &program.nodes[id]).collect();
    let is_work = |node: &&&Node| !matches!(node.kind, Kind::Map(Elementwise::Copy | Elementwise::Active));
    let mut counts: IndexMap<&str, usize> = IndexMap::new();
    for node in nodes.iter().filter(is_work) {
        *counts.entry(node.name()).or_default() += 1;
    }
    let entry = |(name, count): (&str, usize)| if count == 1 { name.into() } else { format!("{count} {name}") };
    let label =
        if counts.is_empty() { "copy".into() } else { counts.into_iter().map(entry).collect::<Vec<_>>().join(", ") };
    let lines: IndexSet<_> = nodes.iter().filter_map(|node| Some(node.site?.location)).collect();
    Note { label, lines: lines.into_iter().collect(), bytes_written: 0 }
}

pub fn plain_note(label: &str) -> Note {
    Note { label: label.into(), lines: vec![], bytes_written: 0 }
}

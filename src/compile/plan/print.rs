//! Plans as text.

use std::fmt;

use indexmap::IndexMap;

use super::{Action, Plan, Scan, Task};
use crate::compile::access::Id;
use crate::compile::program::{Function, Kind, Program};

/// The operations of a group, with how often each occurs.
pub(super) fn label(program: &Program, nodes: &[Id]) -> String {
    let mut counts: IndexMap<&str, usize> = IndexMap::new();
    for node in nodes.iter().map(|&id| &program.nodes[id]) {
        let name = match node.kind {
            Kind::Map(Function::Assume) => "check",
            Kind::Map(function) => function.primitive().map_or("copy", |primitive| primitive.name()),
            Kind::Reduce(_) if node.args.len() == 2 => "dot",
            Kind::Reduce(reduction) => reduction.name(),
            _ if node.is_product() => "matrix product",
            _ => "update",
        };
        *counts.entry(name).or_default() += 1;
    }
    let entry = |(name, count): (&str, usize)| if count == 1 { name.into() } else { format!("{count} {name}") };
    counts.into_iter().map(entry).collect::<Vec<_>>().join(", ")
}

impl Plan {
    pub fn print(&self, f: &mut fmt::Formatter, depth: usize) -> fmt::Result {
        let indent = "    ".repeat(depth);
        for step in &self.steps {
            match &step.action {
                Action::Launch { launch, label } => writeln!(f, "{indent}kernel {launch}: {label}")?,
                Action::Call { task, .. } => {
                    writeln!(f, "{indent}{task}")?;
                    for (role, body) in task.bodies() {
                        writeln!(f, "{indent}    {role}:")?;
                        body.print(f, depth + 2)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Task {
    fn bodies(&self) -> Vec<(&str, &Plan)> {
        match self {
            Self::Primitive(..) | Self::Effect(_) => vec![],
            Self::Cond { then, otherwise } => vec![("then", then), ("otherwise", otherwise)],
            Self::While { test, step, back, .. } => {
                [("test", test), ("step", step)].into_iter().chain(back.iter().map(|back| ("back", back))).collect()
            }
            Self::Scan(scan) => vec![("body", &scan.body)],
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Primitive(primitive, types) => write!(f, "eager {} -> {types:?}", primitive.name()),
            Self::Effect(op) => write!(f, "effect {}", op.name()),
            Self::Cond { .. } => f.write_str("cond"),
            Self::While { .. } => f.write_str("while_loop"),
            Self::Scan(Scan { steps, has_independent_tiles, .. }) => {
                let tiles = if *has_independent_tiles { ", each tile on its own" } else { "" };
                write!(f, "scan of {} steps{tiles}", steps.length)
            }
        }
    }
}

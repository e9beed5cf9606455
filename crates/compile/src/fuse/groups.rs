//! Groups as data.

use std::fmt;

use smallvec::SmallVec;

use crate::error::{Result, ensure};
use crate::ir::Dims;
use crate::program::{Id, Program};

/// For each dimension of a node's extent, the loop of its group that runs along it, if one does.
pub type Placement = SmallVec<[Option<usize>; 4]>;

pub struct Group {
    /// In program order. A node that does not fuse is alone.
    pub nodes: Vec<Id>,
    pub sizes: Dims,
}

pub struct Groups {
    pub groups: Vec<Group>,
    // These have an entry for each node.
    pub group_of: Vec<Option<usize>>,
    pub placements: Vec<Placement>,
    /// Whether each dimension of its extent is unrolled.
    pub unrolled: Vec<Vec<bool>>,
    /// Whether each pass through the loops completes its entries, so that others can read them from
    /// registers. Otherwise it is a reduction along a loop, or an update in memory.
    pub inline: Vec<bool>,
    /// The nodes that read it, and the position of the argument.
    pub readers: Vec<Vec<(Id, usize)>>,
    /// For each callee, the groups of its bodies.
    pub bodies: Vec<Vec<Groups>>,
}

impl Groups {
    /// Whether anything outside its own group reads a node.
    pub fn is_read_elsewhere(&self, id: Id) -> bool {
        self.readers[id].iter().any(|&(reader, _)| self.group_of[reader] != self.group_of[id])
    }

    pub fn verify(&self, program: &Program) -> Result<()> {
        for (id, node) in program.nodes.iter().enumerate() {
            let group = self.group_of[id].filter(|&group| self.groups[group].nodes.binary_search(&id).is_ok());
            ensure!(
                group.is_some() == node.is_grouped(),
                Value,
                "%{id} is in no group, or in one although it does not run"
            );
            let Some(group) = group else { continue };
            ensure!(node.fuses() || self.groups[group].nodes.len() == 1, Value, "%{id} must be alone in its group");
            let sizes = node.extent().into_iter().zip(&self.placements[id]);
            let mut looped = sizes.filter_map(|(size, along)| Some((size, self.groups[group].sizes[(*along)?])));
            ensure!(
                looped.all(|(of_node, of_loop)| of_node == of_loop),
                Value,
                "%{id} does not fit the loops of its group"
            );
            for arg in &node.args {
                let maker = program.producer(arg.node);
                let is_ready = |earlier: usize| earlier < group || (earlier == group && self.inline[maker]);
                ensure!(self.group_of[maker].is_none_or(is_ready), Value, "%{id} reads %{maker} before it is complete");
            }
        }
        let bodies =
            program.callees.iter().zip(&self.bodies).flat_map(|(callee, groups)| callee.bodies().iter().zip(groups));
        bodies.into_iter().try_for_each(|(body, groups)| groups.verify(body))
    }

    fn print(&self, f: &mut fmt::Formatter, indent: &str) -> fmt::Result {
        for Group { nodes, sizes, .. } in &self.groups {
            let nodes: Vec<String> = nodes.iter().map(|id| format!("%{id}")).collect();
            writeln!(f, "{indent}loops {sizes:?}: {}", nodes.join(" "))?;
        }
        for (at, body) in self.bodies.iter().flatten().enumerate() {
            writeln!(f, "{indent}body {at}:")?;
            body.print(f, &format!("{indent}    "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.print(f, "")
    }
}

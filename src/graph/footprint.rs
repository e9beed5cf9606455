//! The memory that a graph keeps alive.

use super::{Control, Graph};
use crate::lru::{Footprint, Tally};

impl Footprint for Graph {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(size_of_val(&self.types[..]) + size_of_val(&self.nodes[..]));
        for (_, constant) in &self.constants {
            constant.add_to(tally);
        }
        let bodies = self.nodes.iter().filter_map(|node| node.op.control()).flat_map(Control::bodies);
        for (_, body) in bodies {
            body.add_to(tally);
        }
        self.answers.add_to(tally);
    }
}

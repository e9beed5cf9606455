//! The memory that a graph keeps alive.

use super::{Control, Graph};
use crate::lru::{Footprint, Tally};

impl Footprint for Graph {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(size_of_val(&self.types[..]) + size_of_val(&self.nodes[..]));
        self.constants.iter().for_each(|(_, constant)| constant.add_to(tally));
        let bodies = self.nodes.iter().filter_map(|node| node.op.control()).flat_map(Control::bodies);
        bodies.for_each(|(_, body)| body.add_to(tally));
        self.answers.add_to(tally);
    }
}

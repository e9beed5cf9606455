//! How many draws one run takes from the generator.

use crate::graph::Graph;
use crate::ir::{Effects, Primitive, Size};
use crate::tensor::{Op, OpKind};

pub(super) fn draws_of_graph(graph: &Graph) -> Size {
    graph.nodes.iter().fold(Size::ZERO, |sum, node| sum + draws_of(&node.op))
}

pub(super) fn draws_of(op: &Op) -> Size {
    match &op.0 {
        OpKind::Primitive(Primitive::Reserve(draws)) => *draws,
        _ if op.effects().contains(Effects::DRAWS) => Size::ONE,
        _ => Size::ZERO,
    }
}

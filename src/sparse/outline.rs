//! What a pattern was found from, in a form that can be compared.

use crate::cpu::Array;
use crate::error::OrRaise;
use crate::graph::{Control, Graph, Scan, Var, Vars};
use crate::ir::{DType, Element, Primitive, Size, Type};
use crate::lru::{Footprint, Tally};
use crate::tensor::Tensor;

/// Graphs with equal outlines have equal patterns. It keeps none of the user's closures.
#[derive(Default, PartialEq)]
pub(super) struct Outline {
    items: Vec<Item>,
}

#[derive(PartialEq)]
enum Item {
    Graph { types: Vec<Type>, inputs: Vec<Var>, outputs: Vec<Var> },
    Constant(Var, Option<Data>),
    Node { action: Action, operands: Vars, results: Vars },
    EndOfGraph,
}

#[derive(PartialEq)]
enum Action {
    Primitive(Primitive),
    Scan {
        length: Size,
        carries: usize,
        captures: usize,
        reverse: bool,
    },
    /// The bodies that follow tell the rest. An operation that has none is dense, whatever it does.
    Other(String),
}

/// An array that equals those with the same bits.
struct Data(Array);

impl Outline {
    pub fn add(&mut self, graph: &Graph) {
        let (types, inputs, outputs) = (graph.types.clone(), graph.inputs.clone(), graph.outputs.clone());
        self.items.push(Item::Graph { types, inputs, outputs });
        let constant =
            |(var, value): &(Var, Tensor)| Item::Constant(*var, value.plain_data().map(|data| Data(data.into_owned())));
        self.items.extend(graph.constants.iter().map(constant));
        for node in &graph.nodes {
            let action = match (node.op.primitive(), node.op.control()) {
                (Some(primitive), _) => Action::Primitive(primitive.clone()),
                (_, Some(&Control::Scan(Scan { length, carries, captures, reverse, .. }))) => {
                    Action::Scan { length, carries, captures, reverse }
                }
                _ => Action::Other(node.op.name().into()),
            };
            self.items.push(Item::Node { action, operands: node.operands.clone(), results: node.results.clone() });
            for (_, body) in node.op.control().into_iter().flat_map(Control::bodies) {
                self.add(body);
            }
        }
        self.items.push(Item::EndOfGraph);
    }
}

impl Footprint for Outline {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(size_of_val(&self.items[..]));
        for item in &self.items {
            match item {
                Item::Graph { types, .. } => tally.add(size_of_val(&types[..])),
                Item::Constant(_, Some(Data(array))) => array.add_to(tally),
                _ => {}
            }
        }
    }
}

impl PartialEq for Data {
    fn eq(&self, Self(other): &Self) -> bool {
        let is_alike = (self.0.dtype(), self.0.shape()) == (other.dtype(), other.shape());
        is_alike && self.0.parts().iter().zip(other.parts()).all(|(a, b)| same_elements(a, b))
    }
}

/// For real arrays of one type. An outline shares the storage of its constants, so nothing can have written to that.
fn same_elements(a: &Array, b: &Array) -> bool {
    fn all<T: Element>(a: &Array, b: &Array, is_same: fn((&T, &T)) -> bool) -> bool {
        let [a, b] = [a, b].map(|array| array.row_major().or_raise());
        a.as_slice().iter().zip(b.as_slice()).all(is_same)
    }
    if a.is_empty() || (a.as_ptr(), &a.layout().strides) == (b.as_ptr(), &b.layout().strides) {
        return true;
    }
    if [a, b].iter().all(|array| array.layout().distinct_count() == 1) {
        return a.first() == b.first();
    }
    match a.dtype() {
        DType::Bool => all::<bool>(a, b, |(a, b)| a == b),
        DType::I64 => all::<i64>(a, b, |(a, b)| a == b),
        DType::F32 => all::<f32>(a, b, |(a, b)| a.to_bits() == b.to_bits()),
        DType::F64 => all::<f64>(a, b, |(a, b)| a.to_bits() == b.to_bits()),
        complex => unreachable!("{complex} is not real"),
    }
}

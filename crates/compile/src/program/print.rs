//! Programs as text: a node a line. The axes of a reader are `i`, `j`, `k` and so on.

use std::fmt;

use super::{Access, Callee, Elementwise, Fold, Kind, Node, Program};
use crate::ir::Binary;

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let index = |(dim, &start): (usize, &usize)| {
            let walks = self.along(dim).map(|(at, axis)| {
                let name = ('i'..).nth(at).unwrap_or('?');
                if axis.step == 1 { name.to_string() } else { format!("{}{name}", axis.step) }
            });
            let mut terms: Vec<String> = walks.collect();
            if start != 0 || terms.is_empty() {
                terms.push(start.to_string());
            }
            terms.join("+")
        };
        let indices: Vec<String> = self.start.iter().enumerate().map(index).collect();
        write!(f, "%{}", self.node)?;
        if indices.is_empty() { Ok(()) } else { write!(f, "[{}]", indices.join(", ")) }
    }
}

impl Elementwise {
    pub fn name(self) -> &'static str {
        match self {
            Self::Assume | Self::CheckedValue => "check",
            Self::Unmasked(Binary::StrongDiv) => "div",
            Self::Unmasked(_) => "mul",
            Self::Active => "active",
            _ => self.primitive().map_or("copy", |primitive| primitive.name()),
        }
    }
}

impl Fold {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum | Self::Dot | Self::IntegerSum => "sum",
            Self::Product => "prod",
            Self::Max | Self::IntegerMax => "amax",
            Self::Min | Self::Least | Self::IntegerMin => "amin",
            Self::Any => "any",
            Self::All => "all",
        }
    }
}

impl Node {
    /// What it does, in a word or two.
    pub fn name(&self) -> &'static str {
        match self.kind {
            _ if self.is_product() => "matrix product",
            Kind::Input(_) => "input",
            Kind::Scalar(_) | Kind::Constant(_) => "constant",
            Kind::Positions => "positions",
            Kind::Undef => "undef",
            Kind::Map(function) => function.name(),
            Kind::Reduce { .. } if self.args.len() == 2 => "dot",
            Kind::Reduce { fold, .. } => fold.name(),
            Kind::Concat(_) => "concat",
            Kind::Gather => "gather",
            Kind::Update(_) if self.is_indexed() => "scatter",
            Kind::Update(_) | Kind::Product => "update",
            Kind::Call(_) => "call",
            Kind::Result(_) => "result",
        }
    }
}

impl Program {
    fn print(&self, f: &mut fmt::Formatter, indent: &str) -> fmt::Result {
        let list = |accesses: &[Access]| accesses.iter().map(Access::to_string).collect::<Vec<_>>().join(", ");
        for (id, node) in self.nodes.iter().enumerate() {
            let detail = match (&node.kind, self.callee(node)) {
                (Kind::Input(at) | Kind::Result(at), _) => format!(" {at}"),
                (Kind::Scalar(value), _) => format!(" {value:?}"),
                (Kind::Update(write), _) => {
                    format!(" {} {}", Access { node: id, ..write.place.clone() }, if write.add { "+=" } else { "=" })
                }
                (_, Some(Callee::Primitive(primitive, _))) => format!(" {}", primitive.name()),
                (_, Some(Callee::Effect { name, .. })) => format!(" {name}"),
                (_, Some(Callee::Region(region))) => format!(" {}", region.name()),
                _ => String::new(),
            };
            let ty =
                if self.callee(node).is_some() { String::new() } else { format!(": {}{:?}", node.dtype, node.shape) };
            let line = format!("{indent}%{id}{ty} = {}{detail} {}", node.name(), list(&node.args));
            writeln!(f, "{}", line.trim_end())?;
            let inner = format!("{indent}    ");
            self.callee(node).into_iter().flat_map(Callee::bodies).try_for_each(|body| body.print(f, &inner))?;
        }
        writeln!(f, "{indent}return {}", list(&self.outputs))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.print(f, "")
    }
}

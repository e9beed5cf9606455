//! Graphs as text, and as Graphviz's DOT.

use std::fmt::{self, Write};

use super::{Control, Graph, Node, Scan, Var};
use crate::ir::Symbols;

impl Graph {
    /// A name for each variable: a constant scalar's value, or else a letter for its kind and a number.
    fn names(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.types.len()];
        let results = self.nodes.iter().flat_map(|node| &node.results);
        for (at, &var) in self.inputs.iter().enumerate() {
            names[var] = format!("x{at}");
        }
        for (at, &var) in results.enumerate() {
            names[var] = format!("v{at}");
        }
        let mut arrays = 0..;
        for (var, constant) in &self.constants {
            names[*var] = match constant.on_host() {
                Some(array) if constant.ndim() == 0 => format!("{:?}", array.first()),
                _ => format!("c{}", arrays.next().unwrap_or_default()),
            };
        }
        names
    }

    fn print(&self, f: &mut fmt::Formatter, title: &str, depth: usize) -> fmt::Result {
        let (names, indent) = (self.names(), "    ".repeat(depth));
        let uses = |vars: &[Var]| vars.iter().map(|&var| &*names[var]).collect::<Vec<_>>().join(", ");
        let definitions = |vars: &[Var]| {
            vars.iter().map(|&var| format!("{}: {}", names[var], self.types[var])).collect::<Vec<_>>().join(", ")
        };
        writeln!(f, "{indent}{title}({}):", definitions(&self.inputs))?;
        for (var, _) in self.constants.iter().filter(|(var, _)| names[*var].starts_with('c')) {
            writeln!(f, "{indent}    {} = constant", definitions(&[*var]))?;
        }
        for node in &self.nodes {
            let equals = if node.results.is_empty() { "" } else { " = " };
            write!(f, "{indent}    {}{equals}{}({})", definitions(&node.results), node.label(), uses(&node.operands))?;
            match node.location().filter(|_| f.alternate()) {
                Some(location) => writeln!(f, "  // {location}")?,
                None => writeln!(f)?,
            }
            for (role, body) in node.op.control().into_iter().flat_map(Control::bodies) {
                body.print(f, role, depth + 2)?;
                writeln!(f)?;
            }
        }
        write!(f, "{indent}    return {}", uses(&self.outputs))
    }

    /// The graph in Graphviz's DOT language, with each nested body as a cluster.
    pub fn to_dot(&self) -> String {
        let _symbols = self.symbols.as_ref().map(Symbols::enter);
        let mut dot = String::from("digraph {\n  node [shape=box];\n");
        self.write_dot(&mut dot, "g").expect("writing to a string cannot fail");
        dot + "}\n"
    }

    fn write_dot(&self, dot: &mut String, prefix: &str) -> fmt::Result {
        let names = self.names();
        let mut sources = vec![String::new(); self.types.len()];
        for var in self.inputs.iter().copied().chain(self.constants.iter().map(|&(var, _)| var)) {
            sources[var] = format!("{prefix}_v{var}");
            writeln!(dot, "  {} [label={:?}, shape=ellipse];", sources[var], names[var])?;
        }
        let labels = self.nodes.iter().map(Node::label).chain(["return".into()]);
        let operands = self.nodes.iter().map(|node| &node.operands[..]).chain([&self.outputs[..]]);
        for (at, (label, operands)) in labels.zip(operands).enumerate() {
            let id = format!("{prefix}_n{at}");
            writeln!(dot, "  {id} [label={label:?}];")?;
            for &var in operands {
                writeln!(dot, "  {} -> {id} [label=\"{}\"];", sources[var], self.types[var])?;
            }
            let Some(node) = self.nodes.get(at) else { break };
            for &var in &node.results {
                sources[var].clone_from(&id);
            }
            for (role, body) in node.op.control().into_iter().flat_map(Control::bodies) {
                writeln!(dot, "  subgraph cluster_{id}_{role} {{\n  label={role:?};")?;
                body.write_dot(dot, &format!("{id}_{role}"))?;
                writeln!(dot, "  }}\n  {id}_{role}_n{} -> {id} [style=dashed];", body.nodes.len())?;
            }
        }
        Ok(())
    }
}

impl Node {
    fn label(&self) -> String {
        match self.op.control() {
            Some(Control::Scan(Scan { length, reverse, .. })) => {
                format!("scan{{length={length}, reverse={reverse}}}")
            }
            _ => self.op.to_string(),
        }
    }
}

/// One operation a line. `{:#}` adds the line of the program that each came from.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let _symbols = self.symbols.as_ref().map(Symbols::enter);
        self.print(f, "graph", 0)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

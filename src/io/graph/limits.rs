//! The limits of a graph file. Saving and loading count alike, so that whatever saves also loads.

use std::sync::Arc;

use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Node};
use crate::ir::{Polynomial, Primitive, Size, Symbols, Type, element_count};

pub(super) const MAX_CONTENT_BYTES: u64 = 1 << 32;
/// For dimensions, views in a chain, and dynamic sizes.
const MAX_ENTRIES: usize = 64;
const MAX_TEXT_BYTES: usize = 4096;
const MAX_NESTING: usize = 32;

/// A few bytes can ask for much memory or arithmetic, by reusing a variable of a large type. So each part
/// of a graph is charged for, in units of about one dimension, against this total.
const MAX_WEIGHT: usize = 1 << 24;
/// Of a variable, a node, a body or a term of a dynamic size.
const ITEM_WEIGHT: usize = 4;

pub(super) fn check_entries(count: usize) -> Result<()> {
    ensure!(count <= MAX_ENTRIES, Format, "{count} dimensions, views or names are past the limit of {MAX_ENTRIES}");
    Ok(())
}

pub(super) fn check_text(text: &str) -> Result<()> {
    let bytes = text.len();
    ensure!(bytes <= MAX_TEXT_BYTES, Format, "a name of {bytes} bytes is past the limit of {MAX_TEXT_BYTES}");
    Ok(())
}

/// What saving or loading has used up.
pub(super) struct Budget {
    pub symbols: Arc<Symbols>,
    weight: usize,
}

impl Budget {
    pub fn new(symbols: Arc<Symbols>) -> Self {
        Self { symbols, weight: 0 }
    }

    fn charge(&mut self, weight: usize) -> Result<()> {
        self.weight = self.weight.saturating_add(weight);
        ensure!(
            self.weight <= MAX_WEIGHT,
            Format,
            "the graph is too large: its weight is past the limit of {MAX_WEIGHT}"
        );
        Ok(())
    }

    pub fn expression(&self, size: Size) -> Result<Polynomial> {
        let expression = self.symbols.expression(size);
        expression.ok_or_else(|| error!(Format, "it has a dynamic size of an enclosing trace; save that one"))
    }

    /// Multiplying out a shape takes a step for each dimension and each part of a dynamic size.
    fn weigh(&self, shape: &[Size]) -> Result<usize> {
        check_entries(shape.len())?;
        let mut parts = 1;
        for &size in shape.iter().filter(|size| size.get().is_none()) {
            parts += self.expression(size)?.terms().map(|(factors, _)| 1 + factors.len()).sum::<usize>();
        }
        Ok((1 + shape.len()) * parts)
    }

    pub fn charge_size(&mut self, size: Size) -> Result<()> {
        self.charge(if size.get().is_some() { 1 } else { ITEM_WEIGHT * self.weigh(&[size])? })
    }

    pub fn charge_body(&mut self, nesting: usize) -> Result<()> {
        ensure!(nesting <= MAX_NESTING, Format, "bodies are nested past the limit of {MAX_NESTING}");
        self.charge(4 * ITEM_WEIGHT)
    }

    pub fn charge_definition(&mut self, ty: &Type) -> Result<()> {
        self.charge(ITEM_WEIGHT + self.weigh(&ty.shape)?)?;
        element_count(&ty.shape).map(drop)
    }

    pub fn charge_use(&mut self, ty: &Type) -> Result<()> {
        self.charge(self.weigh(&ty.shape)?)
    }

    /// For the node itself, beside its operands and results. A write works out a shape for each of its views.
    pub fn charge_node(&mut self, node: &Node, types: &[Type]) -> Result<()> {
        if let (Some(Primitive::Update { path, .. }), Some(&base)) = (node.op.primitive(), node.operands.first()) {
            self.charge(path.len() * (ITEM_WEIGHT + self.weigh(&types[base].shape)?))?;
        }
        self.charge(ITEM_WEIGHT)
    }

    /// `run` learns each dynamic size from an input, so they must all be there, each on its own.
    pub fn check_signature(&self, graph: &Graph) -> Result<()> {
        let names = self.symbols.names();
        let mut is_given = vec![false; names.len()];
        for &size in graph.input_types().flat_map(|ty| &ty.shape).filter(|size| size.get().is_none()) {
            let terms: Vec<_> = self.expression(size)?.terms().collect();
            match &terms[..] {
                [(factors, 1)] if factors.len() == 1 => is_given[factors[0]] = true,
                _ => return Err(error!(Format, "an input has the size {size}, which is not one name")),
            }
        }
        let missing = is_given.iter().position(|is_given| !is_given);
        missing.map_or(Ok(()), |at| Err(error!(Format, "no input has the dynamic size `{}`", names[at])))
    }
}

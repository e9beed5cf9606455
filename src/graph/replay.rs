//! Running a graph: its operations are bound again, one by one, so any transform can act on them.

use super::{Graph, Node};
use crate::error::{Caller, Error, Result, Site, catch, ensure, error};
use crate::ir::{Size, Symbols, Type};
use crate::tensor::{LIBRARY, Op, OpKind, Tensor, Tensors, bind_all};

impl Graph {
    /// Runs the graph on the leaves of its arguments, and gives the leaves of its result.
    ///
    /// It works under any transform, like the function that it was traced from.
    ///
    /// # Errors
    /// If the inputs do not fit the signature, or an operation fails on their data.
    #[track_caller]
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (location, _caller) = (std::panic::Location::caller(), Caller::enter(LIBRARY));
        let misfit = |error: Error| error.within("running a graph").at(location);
        let inputs = self.wrappings[0].split_like(inputs).map_err(misfit)?;
        let inputs = catch(|| self.in_traced_precision(inputs))?;
        let values = self.match_signature(&inputs).map_err(misfit)?;
        let resized = self.symbols.as_ref().map(|symbols| self.resize(&|size| symbols.substitute(size, &values)));
        let resized = resized.transpose().map_err(misfit)?;
        catch(|| {
            let results = resized.as_ref().unwrap_or(self).replay(inputs).into_iter().enumerate();
            self.wrappings[1].join(
                results.map(|(at, result)| result.weak_if(self.weak_outputs.binary_search(&at).is_ok())).collect(),
            )
        })
    }

    /// A weak float takes the precision that its input was traced with.
    fn in_traced_precision(&self, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
        for (input, traced) in inputs.iter_mut().zip(self.input_types()).filter(|(input, _)| input.is_weak()) {
            *input = input.to_dtype(input.dtype_beside(&Tensor::of_type(traced.clone())));
        }
        inputs
    }

    /// Checks the inputs, and pairs each dynamic size with the value that they give it.
    fn match_signature(&self, inputs: &[Tensor]) -> Result<Vec<(Size, Size)>> {
        let _symbols = self.symbols.as_ref().map(Symbols::enter);
        let count = self.inputs.len();
        ensure!(inputs.len() == count, Shape, "it takes {count} inputs, but got {}", inputs.len());
        let mut values: Vec<(Size, Size)> = vec![];
        for (at, (expected, found)) in self.input_types().zip(inputs.iter().map(Tensor::ty)).enumerate() {
            ensure!(expected.dtype == found.dtype, DType, "input {at} is {found}, but must be {expected}");
            ensure!(expected.shape.len() == found.shape.len(), Shape, "input {at} is {found}, but must be {expected}");
            for (dim, (&size, &length)) in expected.shape.iter().zip(found.shape).enumerate() {
                let mismatch = match values.iter().find(|(symbol, _)| *symbol == size) {
                    Some(&(_, value)) => (value != length).then(|| format!("{size}, which is {value}")),
                    None if size.get().is_none() && self.symbols.is_some() => {
                        values.push((size, length));
                        None
                    }
                    None => (size != length).then(|| size.to_string()),
                };
                if let Some(size) = mismatch {
                    return Err(error!(Shape, "input {at} has size {length} in dimension {dim}, but must have {size}"));
                }
            }
        }
        Ok(values)
    }

    /// The same program with other sizes.
    pub(crate) fn resize(&self, resize: &dyn Fn(Size) -> Result<Size>) -> Result<Self> {
        let mut graph = Self { symbols: None, ..self.clone() };
        for size in graph.types.iter_mut().flat_map(|Type { shape, .. }| shape) {
            *size = resize(*size)?;
        }
        for node in &mut graph.nodes {
            match &mut node.op {
                Op(OpKind::Primitive(primitive)) => {
                    for size in primitive.sizes_mut() {
                        *size = resize(*size)?;
                    }
                }
                Op(OpKind::HigherOrder(operation)) => node.op = operation.clone().resize(resize)?,
            }
        }
        Ok(graph)
    }

    /// Runs on inputs that are known to fit. A value is handed over at its last use, so memory is freed
    /// as in the traced function, and writes stay in place.
    #[track_caller]
    pub(crate) fn replay(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        self.replay_with(inputs, |node, args| bind_all(&node.op, args))
    }

    /// As `replay`, where `run` gives the results of each node.
    #[track_caller]
    pub(crate) fn replay_with(
        &self,
        inputs: Vec<Tensor>,
        mut run: impl FnMut(&Node, Tensors) -> Tensors,
    ) -> Vec<Tensor> {
        let last_uses = self.last_uses.get_or_init(|| self.find_last_uses());
        let outer = Site::here();
        let mut values: Vec<Option<Tensor>> = vec![None; self.types.len()];
        for (var, value) in self.inputs.iter().copied().zip(inputs).chain(self.constants.iter().cloned()) {
            values[var] = Some(value);
        }
        let read = |values: &[Option<Tensor>], var: usize| values[var].clone().expect("it was defined earlier");
        for (at, node @ Node { operands, results, site, .. }) in self.nodes.iter().enumerate() {
            let args = operands.iter().map(|&var| read(&values, var)).collect();
            for &var in operands.iter().filter(|&&var| last_uses[var] == at) {
                values[var] = None;
            }
            let _site =
                site.map_or(outer, |site| Site { batch_dims: site.batch_dims + outer.batch_dims, ..site }).enter();
            for (&var, result) in results.iter().zip(run(node, args)) {
                values[var] = (last_uses[var] > at).then_some(result);
            }
        }
        self.outputs.iter().map(|&var| read(&values, var)).collect()
    }

    fn find_last_uses(&self) -> Vec<usize> {
        let mut last_uses = vec![0; self.types.len()];
        let operands = self.nodes.iter().map(|node| &node.operands[..]);
        for (at, vars) in operands.chain([&self.outputs[..]]).enumerate() {
            for &var in vars {
                last_uses[var] = at;
            }
        }
        last_uses
    }
}

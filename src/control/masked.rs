//! Writes that only some examples of a batch make.
//!
//! To choose between a large array and the same with a row written, example by example, would go over all of it. So a
//! guarded body gives only what it would write, and where. The write follows for all examples, and changes nothing in
//! those that did not take the body.

use crate::error::Site;
use crate::graph::{Graph, Node, Var};
use crate::interpreters;
use crate::ir::{Combine, Effects, Primitive, View};
use crate::tensor::{Batch, Tensor, bind};

/// How a body makes an output from one of its inputs.
pub(super) struct Writes {
    pub input: usize,
    /// Reshapes, and writes to small parts. Each takes the result of the one before as its first operand.
    nodes: Vec<Node>,
}

impl Writes {
    /// Unless the output is made in another way.
    pub fn of(body: &Graph, output: usize) -> Option<Self> {
        // A hook has to see the whole array inside the body.
        if body.effects().contains(Effects::OBSERVES) {
            return None;
        }
        let (mut var, mut nodes) = (body.outputs[output], vec![]);
        for node in body.nodes.iter().rev() {
            if node.results.contains(&var) {
                let is_reshape = matches!(node.op.primitive(), Some(Primitive::View(View::Reshape(_))));
                (is_reshape || body.writes_small_part(node)).then(|| nodes.insert(0, node.clone()))?;
                var = node.operands[0];
            }
        }
        Some(Self { input: body.inputs.iter().position(|&input| input == var)?, nodes })
    }

    /// The indices and the values.
    pub fn operands(&self) -> impl Iterator<Item = Var> {
        self.nodes.iter().flat_map(|node| node.operands[1..].iter().copied())
    }

    pub fn are_any(&self) -> bool {
        self.operands().next().is_some()
    }

    /// Makes them in each example of `base` that `takes` them. It takes its operands from the front of a list. All
    /// these have the batch.
    pub fn make(&self, batch: &Batch, takes: &Tensor, base: Tensor, operands: &mut Vec<Tensor>) -> Tensor {
        let args: Vec<Tensor> =
            [takes.clone(), base].into_iter().chain(operands.drain(..self.operands().count())).collect();
        let (batched, outer) = (vec![true; args.len()], Site::here());
        let of_example = &mut |args: Vec<Tensor>| {
            let mut args = args.into_iter();
            let mut next = || args.next().expect("each write has its operands");
            let takes = next();
            vec![self.nodes.iter().fold(next(), |base, node| {
                let _site =
                    node.site.map(|site| Site { batch_dims: site.batch_dims + outer.batch_dims, ..site }.enter());
                masked(node, &takes, base, node.operands[1..].iter().map(|_| next()).collect())
            })]
        };
        interpreters::vmap(batch, args, &batched, of_example).0.remove(0)
    }
}

/// A write that puts back what is there, or adds nothing, unless it is taken.
fn masked(node: &Node, takes: &Tensor, base: Tensor, mut operands: Vec<Tensor>) -> Tensor {
    if let [index, _] = &mut operands[..] {
        *index = takes.if_else(&*index, 0);
    }
    if let Some(value) = operands.pop() {
        let neutral = match node.op.primitive() {
            Some(&Primitive::Scatter { dim, combine: Combine::Set, .. }) => {
                bind(Primitive::Gather(dim), [base.clone(), operands[0].clone()])
            }
            Some(Primitive::Update { path, combine: Combine::Set, .. }) => {
                path.iter().fold(base.clone(), |part, view| bind(Primitive::View(view.clone()), [part]))
            }
            _ => Tensor::absent_of(value.ty()),
        };
        operands.push(takes.if_else(value, neutral));
    }
    operands.insert(0, base);
    node.op.bind(operands).remove(0)
}

impl Graph {
    /// The same body, where the outputs that have writes give way to the operands of those.
    pub(super) fn giving_writes<'a>(&self, writes: impl Iterator<Item = Option<&'a Writes>>) -> Self {
        let given = |(&output, writes): (&Var, Option<&Writes>)| {
            writes.map_or(vec![output], |writes| writes.operands().collect())
        };
        let outputs: Vec<Var> = self.outputs.iter().zip(writes).flat_map(given).collect();
        let mut body = Self { outputs, last_uses: Default::default(), answers: Default::default(), ..self.clone() };
        body.remove_unused_writes(self);
        body
    }

    /// Drops the writes and reshapes that only led to the outputs of the `original`.
    fn remove_unused_writes(&mut self, original: &Self) {
        let (mut is_read, mut was_output) =
            (self.marking(self.outputs.iter().copied()), self.marking(original.outputs.iter().copied()));
        for node in std::mem::take(&mut self.nodes).into_iter().rev() {
            if matches!(node.results[..], [result] if was_output[result] && !is_read[result]) {
                was_output[node.operands[0]] = true;
            } else {
                node.operands.iter().for_each(|&var| is_read[var] = true);
                self.nodes.push(node);
            }
        }
        self.nodes.reverse();
    }
}

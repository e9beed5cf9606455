//! Branches, loops and calls as data. Bodies capture nothing but plain constants, and never draw from
//! the thread's generator: what they need of either comes as operands.

use std::sync::Arc;

use super::Graph;
use crate::error::{Result, ensure};
use crate::ir::{DType, Size, Type, Types};
use crate::tensor::{Op, OpKind};

#[derive(Clone)]
pub(crate) enum Control {
    /// `(predicate, operands..)`. Each branch takes all of `operands`.
    Cond {
        then: Arc<Graph>,
        otherwise: Arc<Graph>,
    },
    Scan(Scan),
    While(While),
    /// The body, of which reverse mode keeps nothing but the operands.
    Checkpoint(Arc<Graph>),
    /// A custom function. Its forward gives its values, but never its derivatives. It alone may draw.
    Call {
        name: String,
        forward: Arc<Graph>,
    },
}

/// `(captures.., carries.., xs..) -> (carries.., ys..)`. The body has the same lists, with one entry of
/// each of `xs` and `ys` along dimension 0.
#[derive(Clone)]
pub(crate) struct Scan {
    pub body: Arc<Graph>,
    pub length: Size,
    pub captures: usize,
    pub carries: usize,
    /// Visits the entries last to first. `ys[i]` still belongs to `xs[i]`.
    pub reverse: bool,
}

/// `(captures.., carries..) -> carries..`: runs `step` while `test` gives true. Both take all operands.
///
/// With `back` it is the reverse pass of that loop, `(captures.., carries.., adjoints..) -> adjoints..`:
/// it runs the loop, keeps the carries that each step started from, and then, last step first, sets
/// `adjoints = back(captures.., carries.., adjoints..)`.
#[derive(Clone)]
pub(crate) struct While {
    pub test: Arc<Graph>,
    pub step: Arc<Graph>,
    pub back: Option<Arc<Graph>>,
    pub captures: usize,
}

impl Scan {
    /// The type of the values of all steps.
    pub fn stacked(&self, ty: &Type) -> Type {
        Type { dtype: ty.dtype, shape: [&[self.length], &ty.shape[..]].concat().into() }
    }
}

impl Control {
    pub fn name(&self) -> &str {
        match self {
            Self::Cond { .. } => "cond",
            Self::Scan(_) => "scan",
            Self::While(While { back: None, .. }) => "while_loop",
            Self::While(While { back: Some(_), .. }) => "while_vjp",
            Self::Checkpoint(_) => "checkpoint",
            Self::Call { name, .. } => name,
        }
    }

    /// Each body, with its role.
    pub fn bodies(&self) -> impl DoubleEndedIterator<Item = (&'static str, &Arc<Graph>)> {
        let bodies = match self {
            Self::Cond { then, otherwise } => [Some(("then", then)), Some(("otherwise", otherwise)), None],
            Self::Scan(Scan { body, .. }) | Self::Checkpoint(body) => [Some(("body", body)), None, None],
            Self::While(While { test, step, back, .. }) => {
                [Some(("test", test)), Some(("step", step)), back.as_ref().map(|back| ("back", back))]
            }
            Self::Call { forward, .. } => [Some(("forward", forward)), None, None],
        };
        bodies.into_iter().flatten()
    }

    /// The same form around other bodies.
    pub fn map_bodies(&self, mut map: impl FnMut(&Graph) -> Result<Graph>) -> Result<Self> {
        let mut mapped = self.clone();
        let bodies = match &mut mapped {
            Self::Cond { then, otherwise } => vec![then, otherwise],
            Self::Scan(Scan { body, .. }) | Self::Checkpoint(body) | Self::Call { forward: body, .. } => {
                vec![body]
            }
            Self::While(While { test, step, back, .. }) => [test, step].into_iter().chain(back).collect(),
        };
        for body in bodies {
            *body = Arc::new(map(body)?);
        }
        Ok(mapped)
    }

    pub fn resize(&self, resize: &dyn Fn(Size) -> Result<Size>) -> Result<Self> {
        let mut resized = self.map_bodies(|body| body.resize(resize))?;
        resized.bodies().try_for_each(|(_, body)| body.check_shapes())?;
        if let Self::Scan(scan) = &mut resized {
            scan.length = resize(scan.length)?;
        }
        Ok(resized)
    }

    /// The shape rule. It checks the bodies' signatures too, and never panics.
    pub fn infer(&self, operands: &[Type]) -> Result<Types> {
        let fits = |fits: bool| -> Result<()> {
            ensure!(fits, Shape, "{}: the operands {operands:?} do not fit its bodies", self.name());
            Ok(())
        };
        let maps = |body: &Graph, from: &[Type], to: &[Type]| body.input_types().eq(from) && body.output_types().eq(to);
        let results_of = |body: &Graph| body.output_types().cloned().collect::<Types>();
        let predicate = [Type::new(DType::Bool, &[])];
        match self {
            Self::Cond { then, otherwise } => {
                fits(operands.starts_with(&predicate))?;
                let results = results_of(then);
                fits([then, otherwise].iter().all(|branch| maps(branch, &operands[1..], &results)))?;
                Ok(results)
            }
            Self::Scan(scan @ Scan { body, captures, carries, .. }) => {
                let shared = captures.saturating_add(*carries);
                fits(shared <= body.inputs.len() && *carries <= body.outputs.len())?;
                let stack_from =
                    |first, (at, ty): (usize, &Type)| if at < first { ty.clone() } else { scan.stacked(ty) };
                let expected = body.input_types().enumerate().map(|entry| stack_from(shared, entry));
                let results: Types = body.output_types().enumerate().map(|entry| stack_from(*carries, entry)).collect();
                fits(expected.eq(operands.iter().cloned()) && results[..*carries] == operands[*captures..shared])?;
                results.iter().try_for_each(|ty| crate::ir::element_count(&ty.shape).map(drop))?;
                Ok(results)
            }
            Self::While(While { test, step, back, captures }) => {
                fits(*captures <= step.inputs.len() && step.inputs.len() <= operands.len())?;
                let (state, adjoints) = operands.split_at(step.inputs.len());
                let carries = &state[*captures..];
                fits(maps(test, state, &predicate) && maps(step, state, carries))?;
                fits(back.as_ref().map_or(adjoints.is_empty(), |back| maps(back, operands, adjoints)))?;
                Ok(if back.is_some() { adjoints } else { carries }.iter().cloned().collect())
            }
            Self::Checkpoint(body) | Self::Call { forward: body, .. } => {
                fits(body.input_types().eq(operands))?;
                Ok(results_of(body))
            }
        }
    }
}

impl Graph {
    /// Applies the shape rule of each primitive again. At other sizes an index may be out of range, and a body can go
    /// to the compiler without being bound, which trusts its types.
    fn check_shapes(&self) -> Result<()> {
        for node in &self.nodes {
            let Some(primitive) = node.op.primitive() else { continue };
            let operands: Vec<_> = node.operands.iter().map(|&var| self.types[var].by_ref()).collect();
            let results = primitive.infer(&operands)?;
            let fits = results.iter().eq(node.results.iter().map(|&var| &self.types[var]));
            ensure!(
                fits,
                Shape,
                "{}: at these sizes it gives {results:?}, which is not what was traced",
                primitive.name()
            );
        }
        Ok(())
    }

    /// Every operation, those of nested bodies too.
    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        let mut pending = vec![self.nodes.iter()];
        std::iter::from_fn(move || {
            loop {
                let Some(node) = pending.last_mut()?.next() else {
                    pending.pop();
                    continue;
                };
                let bodies = node.op.control().into_iter().flat_map(Control::bodies);
                pending.extend(bodies.rev().map(|(_, body)| body.nodes.iter()));
                return Some(&node.op);
            }
        })
    }
}

impl Op {
    /// The bodies of a branch, loop, checkpoint or traced custom function. Callbacks and hooks have none.
    pub(crate) fn control(&self) -> Option<&Control> {
        match &self.0 {
            OpKind::HigherOrder(operation) => operation.data()?.downcast_ref(),
            OpKind::Primitive(_) => None,
        }
    }

    /// The branch, loop or checkpoint that it is. A custom function is none, since its derivatives are not those of
    /// its body.
    pub(crate) fn construct(&self) -> Option<&Control> {
        self.control().filter(|control| !matches!(control, Control::Call { .. }))
    }
}

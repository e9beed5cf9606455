//! How a Jacobian and a Laplacian get through each kind of operation.

use std::sync::Arc;

use super::contract;
use super::jacobian::{Jacobian, is_tabulated, prefixed, resized};
use super::pattern::Pattern;
use crate::control::present;
use crate::interpreters;
use crate::ir::{Combine, Contraction, Primitive, Reduction, Size, Type};
use crate::taylor::control::{self, Listed};
use crate::taylor::level::{Expanded, Expansion};
use crate::taylor::linear::{Slope, constants, is_linear, total};
use crate::taylor::series::Taylor;
use crate::tensor::{Batch, Op, Randomness, Tensor};

#[derive(Clone, Copy)]
pub(super) struct Laplacian {
    /// How many numbers it differentiates by.
    pub inputs: Size,
}

#[derive(Clone)]
pub(super) struct Terms {
    pub jacobian: Jacobian,
    pub laplacian: Option<Tensor>,
}

/// For each operand that varies.
type Jacobians = Vec<Option<Jacobian>>;

/// The Jacobian of a result, and the sum Σᵢ f''[Jᵢ, Jᵢ].
type Pushed = (Jacobian, Option<Tensor>);

/// Whether the primitive is a function of real numbers, entry by entry.
fn is_elementwise(primitive: &Primitive, primals: &[Tensor]) -> bool {
    match primitive {
        Primitive::Select | Primitive::Cast(_) => true,
        Primitive::Unary(_) | Primitive::Binary(_) | Primitive::Derivative(..) => {
            primals.iter().all(|x| x.dtype().is_float())
        }
        _ => false,
    }
}

impl Expansion for Laplacian {
    type Terms = Terms;
    const NAME: &'static str = "laplacian";

    fn through(&self, op: &Op, primals: Vec<Tensor>, terms: Vec<Option<Terms>>) -> Expanded<Terms> {
        if let Some(control) = op.construct() {
            return control::through(self, control, (primals, terms));
        }
        let (Some(primitive), varies) = (op.primitive(), present(&terms)) else {
            return self.by_taylor(op, primals, terms);
        };
        let Some(slope) = Slope::of(primitive, &primals, &varies) else { return constants(op, primals) };
        let is_contraction = matches!(primitive, Primitive::Contract(_) | Primitive::StrongContract(..));
        if !(is_contraction || is_elementwise(primitive, &primals) || is_linear(primitive, &varies)) {
            return self.by_taylor(op, primals, terms);
        }

        let (result, slope) = slope.evaluate(primals.clone());
        let can_be_sparse = primals.iter().chain([&result]).all(|x| is_tabulated(x.sizes()));
        let (jacobians, laplacians): (Jacobians, Vec<_>) = terms
            .into_iter()
            .map(|terms| terms.map_or((None, None), |Terms { jacobian, laplacian }| (Some(jacobian), laplacian)))
            .map(|(jacobian, laplacian)| {
                (jacobian.map(|it| if can_be_sparse { it } else { self.dense(it) }), laplacian)
            })
            .unzip();
        let (jacobian, curvature) = match primitive {
            Primitive::Contract(labels) | Primitive::StrongContract(labels, _) => {
                self.contraction(labels, primitive.derivative_operands(), &primals, &jacobians)
            }
            _ if is_elementwise(primitive, &primals) => self.elementwise(op, &slope, &primals, jacobians),
            _ => (self.linear(primitive, &slope, &primals, jacobians), None),
        };
        let laplacian = total([slope.along(laplacians), curvature]).map(|sum| sum.expand(result.sizes()));
        (vec![result], vec![Some(Terms { jacobian, laplacian })])
    }
}

/// Applies `slope` to each slot. All operands have as many.
fn on_each_slot(slope: &Slope, slots: Vec<Option<Tensor>>) -> Tensor {
    let (varies, slots): (_, Vec<_>) = (present(&slots), slots.into_iter().flatten().collect());
    let (batch, batched) = (Batch::new(slots[0].size(0), Randomness::Same), vec![true; slots.len()]);
    let (mut results, batched) = interpreters::vmap(&batch, slots, &batched, &mut |tangents| {
        let mut tangents = tangents.into_iter();
        let tangents = varies.iter().map(|varies| varies.then(|| tangents.next()).flatten());
        vec![slope.along(tangents).expect("the result varies")]
    });
    results.remove(0).into_batch(batched[0], batch.size)
}

/// The second derivative of an elementwise operation by two of its operands, if it has one.
fn second_derivative(op: &Op, primals: &[Tensor], [first, second]: [usize; 2]) -> Option<Tensor> {
    let only = |by: usize| (0..primals.len()).map(|at| (at == by).then(|| primals[at].ones_like())).collect();
    let slope =
        &mut |args| interpreters::jvp(args, only(first), &mut |args| op.bind(args)).1.into_iter().flatten().collect();
    interpreters::jvp(primals.into(), only(second), slope).1.pop()?
}

impl Laplacian {
    fn dense(&self, jacobian: Jacobian) -> Jacobian {
        Jacobian::dense(jacobian.in_slots_of(None, self.inputs))
    }

    fn in_slots_of(&self, jacobians: &Jacobians, pattern: Option<&Arc<Pattern>>) -> Vec<Option<Tensor>> {
        jacobians.iter().map(|jacobian| Some(jacobian.as_ref()?.in_slots_of(pattern, self.inputs))).collect()
    }

    /// The second derivatives are the same for every input, so they multiply sums over the slots.
    fn elementwise(&self, op: &Op, slope: &Slope, primals: &[Tensor], jacobians: Jacobians) -> Pushed {
        let rank = primals.iter().map(Tensor::ndim).fold(0, usize::max);
        let jacobians: Jacobians = jacobians.into_iter().map(|jacobian| Some(jacobian?.at_rank(rank))).collect();
        let pattern = Jacobian::common_pattern(jacobians.iter().flatten(), self.inputs);
        let slots = self.in_slots_of(&jacobians, pattern.as_ref());

        let term = |pair @ [first, second]: [usize; 2]| {
            let (a, b) = (slots[first].as_ref()?, slots[second].as_ref()?);
            let (curvature, own) = (second_derivative(op, primals, pair)?, &jacobians[first].as_ref()?.slots);
            Some(match first == second {
                true => own.clone().strong_mul_both(own).sum_dim(0).strong_mul_both(curvature),
                false => a.clone().strong_mul_both(b).sum_dim(0).strong_mul_both(curvature.strong_mul(2.0)),
            })
        };
        let is_curved = !op.primitive().is_some_and(|primitive| is_linear(primitive, &present(&slots)));
        let pairs = (0..slots.len()).flat_map(|second| (0..=second).map(move |first| [first, second]));
        let curvature = total(pairs.filter(|_| is_curved).map(term));
        (Jacobian { slots: on_each_slot(slope, slots), pattern }, curvature)
    }

    /// `inner` lists the operands that are derivatives already.
    fn contraction(&self, labels: &Contraction, inner: &[usize], primals: &[Tensor], jacobians: &Jacobians) -> Pushed {
        let by = |at: usize, own| {
            contract::jacobian(labels, at, own, (&primals[1 - at], inner.contains(&(1 - at))), self.inputs)
        };
        match &jacobians[..] {
            [Some(a), Some(b)] => {
                let parts = [by(0, a), by(1, b)];
                let pattern = Jacobian::common_pattern(&parts, self.inputs);
                let [first, second] = parts.map(|part| part.in_slots_of(pattern.as_ref(), self.inputs));
                let curvature = contract::cross_term(labels, a, b, self.inputs).strong_mul(2.0);
                (Jacobian { slots: first + second, pattern }, Some(curvature))
            }
            [Some(a), _] => (by(0, a), None),
            [_, Some(b)] => (by(1, b), None),
            _ => unreachable!("an operand varies"),
        }
    }

    /// Sums, and whatever only moves entries, keep a Jacobian sparse.
    fn linear(&self, primitive: &Primitive, slope: &Slope, primals: &[Tensor], jacobians: Jacobians) -> Jacobian {
        use Primitive::*;
        let patterns: Vec<_> = jacobians.iter().map(|jacobian| jacobian.as_ref()?.pattern.as_deref()).collect();
        let pattern = match (primitive, &jacobians[0]) {
            _ if present(&patterns) != present(&jacobians) => None,
            (Reduce(Reduction::Sum, dims), Some(jacobian)) => return jacobian.summed(dims, self.inputs),
            // Whichever entry the index picks, it has the same inputs.
            (&Gather(dim), _) if patterns[0].is_some_and(|pattern| pattern.shape()[dim] == 1) => patterns[0].cloned(),
            (View(_) | Copy(_) | Cat(_) | Gather(_), _) => Pattern::moved(primitive, primals, &patterns),
            (Update { combine: Combine::Set, .. } | Scatter { combine: Combine::Set, .. }, _) => {
                Pattern::moved(primitive, primals, &patterns)
            }
            _ => None,
        };
        let slots = match &pattern {
            Some(pattern) => jacobians.into_iter().map(|it| Some(resized(it?.slots, pattern.width()))).collect(),
            None => self.in_slots_of(&jacobians, None),
        };
        Jacobian { slots: on_each_slot(slope, slots), pattern: pattern.map(Arc::new) }
    }

    /// Any operation: its second derivatives along one curve for each input add up to its Laplacian, if those of
    /// the operands do. The first curve takes all of theirs.
    fn by_taylor(&self, op: &Op, primals: Vec<Tensor>, terms: Vec<Option<Terms>>) -> Expanded<Terms> {
        let slots = terms.iter().flatten().map(|terms| terms.jacobian.in_slots_of(None, self.inputs));
        let args: Vec<_> = std::iter::once(Tensor::iota(self.inputs).equal(0)).chain(slots).collect();
        let (batch, batched) = (Batch::new(self.inputs, Randomness::Same), vec![true; args.len()]);
        let mut layout = vec![];
        let (mapped, batched) = interpreters::vmap(&batch, args, &batched, &mut |args| {
            let (is_first, mut slopes) = (args[0].clone(), args.into_iter().skip(1));
            let curves = terms.iter().map(|terms| {
                let bend = terms.as_ref()?.laplacian.clone().map(|laplacian| laplacian.only_where(&is_first));
                Some(vec![slopes.next(), bend])
            });
            let (results, series) = Taylor { order: 2 }.through(op, primals.clone(), curves.collect());
            layout = series.iter().map(|series| series.as_deref().map_or(vec![false; 2], present)).collect();
            results.into_iter().chain(series.into_iter().flatten().flatten().flatten()).collect()
        });

        let mut mapped = mapped.into_iter().zip(batched);
        // A custom function may mark as batched what is the same for every input.
        let results = mapped.by_ref().take(layout.len()).map(|(y, batched)| if batched { y.at(0) } else { y });
        let results: Vec<_> = results.collect();
        let mut derivatives = mapped.map(|(derivative, batched)| derivative.into_batch(batched, self.inputs));
        let terms = results.iter().zip(layout).map(|(result, is_present): (_, Vec<bool>)| {
            let [slopes, bends] = [0, 1].map(|at| is_present[at].then(|| derivatives.next()).flatten());
            (slopes.is_some() || bends.is_some()).then(|| Terms {
                jacobian: Jacobian::dense(
                    slopes.unwrap_or_else(|| Tensor::absent_of(self.term_types(&result.ty().owned())[0].by_ref())),
                ),
                laplacian: bends.map(|bends| bends.sum_dim(0)),
            })
        });
        let terms = terms.collect();
        (results, terms)
    }
}

impl Listed for Laplacian {
    fn term_types(&self, value: &Type) -> Vec<Type> {
        vec![Type { dtype: value.dtype, shape: prefixed(self.inputs, &value.shape) }, value.clone()]
    }

    fn to_list(&self, Terms { jacobian, laplacian }: Terms) -> Vec<Option<Tensor>> {
        vec![Some(self.dense(jacobian).slots), laplacian]
    }

    fn gather(&self, mut list: Vec<Tensor>) -> Terms {
        Terms { laplacian: list.pop(), jacobian: Jacobian::dense(list.remove(0)) }
    }
}

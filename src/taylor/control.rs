//! Branches, loops and checkpoints: the same construct around expanded bodies.
//!
//! Each operand, carry and result that varies is followed by its terms, so all lists keep their order.

use std::ops::Range;

use super::level::{Expanded, Expansion};
use crate::control::{fixed_point, operation, present};
use crate::error::{OrRaise, require};
use crate::function::Generator;
use crate::graph::{Control, Graph, Scan, While, either};
use crate::interpreters::Body;
use crate::ir::Type;
use crate::tensor::Tensor;

/// An expansion whose terms can be a list of tensors that depends only on the type of the value.
pub(super) trait Listed: Expansion {
    /// Each has the value's shape, perhaps after one more dimension.
    fn term_types(&self, value: &Type) -> Vec<Type>;
    /// `None` is a term that is absent.
    fn to_list(&self, terms: Self::Terms) -> Vec<Option<Tensor>>;
    fn gather(&self, list: Vec<Tensor>) -> Self::Terms;
}

pub(super) fn through<E: Listed>(expansion: &E, control: &Control, operands: Expanded<E::Terms>) -> Expanded<E::Terms> {
    let mut given = present(&operands.1);
    let wanted = fixed_point_of_results(control, &mut given);
    let (first_x, first_y) = match control {
        Control::Scan(scan) => (scan.captures + scan.carries, scan.carries),
        _ => (given.len(), wanted.len()),
    };
    let width = |ty: &Type, varies: bool| 1 + if varies { expansion.term_types(ty).len() } else { 0 };
    let count = |range: Range<usize>| range.map(|at| width(&operands.0[at].ty().owned(), given[at])).sum();

    let mut roles = control.bodies().map(|(role, _)| role);
    let expand = |body: &Graph| {
        let inputs = &given[usize::from(matches!(control, Control::Cond { .. }))..][..body.inputs.len()];
        let outputs = match (control, roles.next()) {
            (Control::While(_), Some("test")) => &[false],
            (Control::While(While { captures, .. }), Some("step")) => &inputs[*captures..],
            _ => &wanted[..],
        };
        Ok(expanded_body(expansion, body, inputs, outputs))
    };
    let mut expanded = control.map_bodies(expand).or_raise();
    match &mut expanded {
        Control::Scan(Scan { captures, carries, .. }) => {
            (*captures, *carries) = (count(0..*captures), count(*captures..first_x));
        }
        Control::While(While { captures, .. }) => *captures = count(0..*captures),
        _ => {}
    }
    let results = operation(expanded).bind(flatten(expansion, operands, &given, first_x));
    unflatten(expansion, results, &wanted, first_y)
}

/// Which results vary. It raises the flags of the carries that come to vary after some steps.
fn fixed_point_of_results(control: &Control, given: &mut [bool]) -> Vec<bool> {
    match control {
        Control::Cond { then, otherwise } => {
            either(&then.with_tangents(&given[1..]), &otherwise.with_tangents(&given[1..]))
        }
        Control::Checkpoint(body) => body.with_tangents(given),
        Control::Scan(Scan { body, captures, carries, .. }) => {
            fixed_point(given, *captures..captures + carries, 0, |given| body.with_tangents(given))
        }
        Control::While(While { step, back, captures, .. }) => {
            let (state, all) = (step.inputs.len(), given.len());
            let carries = fixed_point(&mut given[..state], *captures..state, 0, |given| step.with_tangents(given));
            back.as_ref().map_or(carries, |back| fixed_point(given, state..all, 0, |given| back.with_tangents(given)))
        }
        Control::Call { .. } => unreachable!("a custom function is no construct"),
    }
}

fn expanded_body<E: Listed>(expansion: &E, body: &Graph, inputs: &[bool], outputs: &[bool]) -> Graph {
    let types = body.input_types().zip(inputs).flat_map(|(ty, &varies)| {
        std::iter::once(ty.clone()).chain(if varies { expansion.term_types(ty) } else { vec![] })
    });
    let Body { graph, captures } = Body::trace(types.collect(), &mut |args| {
        let (primals, terms) = unflatten(expansion, args, inputs, inputs.len());
        flatten(expansion, expansion.run(primals, terms, &mut |args| body.replay(args)), outputs, outputs.len())
    });
    require!(
        captures.is_empty() && Generator::draws_of(&graph) == 0,
        Transform,
        "{}: in a loop or branch, a custom function's rule cannot draw random numbers or capture a tensor of a \
         running transform; pass it a `Key`, or the tensor, as an input",
        E::NAME
    );
    graph
}

/// A loop goes along dimension 0 of what is `stacked`, so a term's own dimension changes places with that.
fn steps_swapped(term: Tensor, value: &Tensor, is_stacked: bool) -> Tensor {
    if is_stacked && term.ndim() > value.ndim() { term.transpose(0, 1) } else { term }
}

/// Each value, and then its terms if they are `wanted`.
fn flatten<E: Listed>(
    expansion: &E,
    (values, terms): Expanded<E::Terms>,
    wanted: &[bool],
    first_stacked: usize,
) -> Vec<Tensor> {
    let mut flat = vec![];
    for (at, (value, terms)) in values.into_iter().zip(terms).enumerate() {
        flat.push(value.clone());
        if wanted[at] {
            let mut given = terms.map(|terms| expansion.to_list(terms)).into_iter().flatten();
            for ty in expansion.term_types(&value.ty().owned()) {
                let term = given.next().flatten().unwrap_or_else(|| Tensor::absent_of(ty.by_ref()));
                flat.push(steps_swapped(term, &value, at >= first_stacked));
            }
        }
    }
    flat
}

fn unflatten<E: Listed>(expansion: &E, flat: Vec<Tensor>, varies: &[bool], first_stacked: usize) -> Expanded<E::Terms> {
    let mut flat = flat.into_iter();
    let expanded = varies.iter().enumerate().map(|(at, varies)| {
        let value = flat.next().expect("there is a value for each flag");
        let terms = varies.then(|| {
            let list = flat.by_ref().take(expansion.term_types(&value.ty().owned()).len());
            expansion.gather(list.map(|term| steps_swapped(term, &value, at >= first_stacked)).collect())
        });
        (value, terms)
    });
    expanded.unzip()
}

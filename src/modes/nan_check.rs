//! Finding where a NaN is born.

use super::{Mode, without_modes};
use crate::error::{Result, Site, catch, error};
use crate::function::callback;
use crate::ir::Primitive;
use crate::tensor::{Op, Tensor};

/// Raises `ErrorKind::Value` at the first operation that makes a NaN, backward passes included.
///
/// The error names the operation, the line of the forward program, and under `vmap` the example. An
/// operation that only passes a NaN on is not blamed, but one is even if an `if_else` then discards its NaN.
///
/// ```
/// # use gradstack::{modes::{NanCheck, with_mode}, prelude::*};
/// let error = catch(|| with_mode(NanCheck, || vmap(Tensor::log).call(&tensor![1.0, -1.0]))).unwrap_err();
/// assert!(error.to_string().starts_with("`log` made a NaN in example 1"));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct NanCheck;

impl Mode for NanCheck {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        let results = op.apply(args)?;
        if args.iter().any(|arg| arg.dtype().is_differentiable()) && !op.is_view() {
            let floats = results.iter().filter(|result| result.dtype().is_differentiable());
            without_modes(|| floats.into_iter().try_for_each(|result| check(op, args, result)))?;
        }
        Ok(results)
    }
}

fn check(op: &Op, args: &[Tensor], result: &Tensor) -> Result<()> {
    let is_elementwise =
        matches!(op.primitive(), Some(Primitive::Unary(_) | Primitive::Binary(_) | Primitive::Derivative(..)));
    let inherited = |arg: &Tensor| if is_elementwise { arg.isnan() } else { arg.isnan().any() };
    let born = args
        .iter()
        .filter(|arg| arg.dtype().is_differentiable())
        .fold(result.isnan(), |born, arg| born & !inherited(arg));
    let (name, site) = (op.name().to_owned(), Site::here());
    match born.has_data() {
        true => report(&name, site, &born),
        // Under `trace`, the check becomes a part of the graph.
        false if crate::is_tracing() => catch(|| callback(&born, &(), move |born| report(&name, site, born))),
        false => Ok(()),
    }
}

fn report(name: &str, site: Site, born: &Tensor) -> Result<()> {
    let Some(first) = born.to_vec::<bool>().iter().position(|&born| born) else { return Ok(()) };
    let shape = born.shape();
    let index = |dim: usize| first / shape[dim + 1..].iter().product::<usize>() % shape[dim];
    let mut example: Vec<_> = (0..site.batch_dims.min(shape.len())).map(index).collect();
    for outermost in example.iter_mut().take(1) {
        *outermost += site.first_example;
    }
    let example = match &example[..] {
        [] => String::new(),
        [only] => format!(" in example {only}"),
        nested => format!(" in example {nested:?}"),
    };
    let pass = if site.backward { ", in the backward pass" } else { "" };
    let whole = site.operation.filter(|&whole| whole != name).map(|whole| format!(", as a step of {whole}"));
    Err(error!(Value, "`{name}` made a NaN{example}{pass}{}", whole.unwrap_or_default()).at(site.location))
}

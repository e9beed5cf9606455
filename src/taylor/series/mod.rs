//! Taylor mode: each value that varies carries its derivatives along a curve, up to one order.

mod compositions;
mod curves;
mod leibniz;
mod slopes;

use super::control::{self, Listed};
use super::level::{Expanded, Expansion};
use super::linear::{Slope, constants, is_linear};
use crate::control::present;
use crate::interpreters::Flat;
use crate::ir::Type;
use crate::tensor::{Op, Payload, Repr, Tensor, Tracer};
use curves::Series;

#[derive(Clone, Copy)]
pub(super) struct Taylor {
    pub order: usize,
}

/// Runs `f`, and gives its results with their derivatives. Each series has `order` of them, from the first.
pub(crate) fn taylor(order: usize, primals: Vec<Tensor>, series: Vec<Option<Series>>, f: Flat) -> Expanded<Series> {
    Taylor { order }.run(primals, series.into_iter().map(|series| unless_flat(series?)).collect(), f)
}

/// The order to which the running Taylor modes that hold `x` differentiate it, all together.
pub(crate) fn taylor_order(x: &Tensor) -> usize {
    let order_of = |layer: &Tensor| match layer.repr() {
        Repr::Tracer(Tracer { payload: Payload::Expanded(_, terms), level, .. }) if level.is_alive() => {
            terms.downcast_ref::<Series>().map_or(0, Vec::len)
        }
        _ => 0,
    };
    x.layers().map(order_of).sum()
}

fn unless_flat(series: Series) -> Option<Series> {
    series.iter().any(Option::is_some).then_some(series)
}

impl Expansion for Taylor {
    type Terms = Series;
    const NAME: &'static str = "taylor";

    fn through(&self, op: &Op, primals: Vec<Tensor>, mut series: Vec<Option<Series>>) -> Expanded<Series> {
        if let Some(control) = op.construct() {
            return control::through(self, control, (primals, series));
        }
        if let Some(composition) = compositions::of(op, &primals, self.order) {
            let (_, series) = self.run(primals.clone(), series, &mut |args| vec![composition(&args, self.order)]);
            return (op.bind(primals), series);
        }
        if let Some(primitive) = op.primitive() {
            let varies = present(&series);
            let Some(slope) = Slope::of(primitive, &primals, &varies) else { return constants(op, primals) };
            if is_linear(primitive, &varies) {
                let (result, slope) = slope.evaluate(primals);
                let derivative = |at: usize| slope.along(series.iter_mut().map(|series| series.as_mut()?[at].take()));
                return (vec![result], vec![unless_flat((0..self.order).map(derivative).collect())]);
            }
        }
        let at_once = &|order, op: &Op, primals, series| Self { order }.through(op, primals, series).1;
        let (results, series) = curves::solve(self.order, op, (primals, series), at_once);
        (results, series.into_iter().map(|series| unless_flat(series?)).collect())
    }
}

impl Listed for Taylor {
    fn term_types(&self, value: &Type) -> Vec<Type> {
        vec![value.clone(); self.order]
    }

    fn to_list(&self, series: Series) -> Series {
        series
    }

    fn gather(&self, list: Vec<Tensor>) -> Series {
        list.into_iter().map(Some).collect()
    }
}

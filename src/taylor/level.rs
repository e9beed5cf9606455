//! The interpreter that all expansions share.

use std::sync::Arc;

use crate::error::require;
use crate::interpreters::Flat;
use crate::tensor::{Interpreter, Level, Op, Payload, Takes, Tensor, Tensors};

/// Values, with the terms of those that vary.
pub(super) type Expanded<T> = (Vec<Tensor>, Vec<Option<T>>);

pub(super) trait Expansion: Clone + Send + Sync + 'static {
    /// What it keeps beside a value that varies.
    type Terms: Clone + Send + Sync + 'static;
    const NAME: &'static str;

    /// Binds `op`, of whose operands at least one varies.
    fn through(&self, op: &Op, primals: Vec<Tensor>, terms: Vec<Option<Self::Terms>>) -> Expanded<Self::Terms>;

    /// Runs `f` under a level that takes each of its operations `through`.
    fn run(&self, primals: Vec<Tensor>, terms: Vec<Option<Self::Terms>>, f: Flat) -> Expanded<Self::Terms> {
        Level::scope(Expanding(self.clone()), |level, _| split(level, f(pair(level, (primals, terms)))))
    }
}

struct Expanding<E>(E);

fn pair<T: Send + Sync + 'static>(level: &Arc<Level>, (primals, terms): Expanded<T>) -> Vec<Tensor> {
    let tracers = primals.into_iter().zip(terms).map(|(primal, terms)| match terms {
        Some(terms) => level.wrap(primal.ty().owned(), Payload::Expanded(primal, Arc::new(terms))),
        None => primal,
    });
    tracers.collect()
}

fn split<T: Clone + Send + Sync + 'static>(level: &Level, tensors: Vec<Tensor>) -> Expanded<T> {
    let opened = tensors.into_iter().map(|tensor| match level.unwrap(tensor) {
        Ok(Payload::Expanded(primal, terms)) => {
            (primal, Some(Arc::unwrap_or_clone(terms.downcast().expect("a level has one kind of terms"))))
        }
        Ok(_) => unreachable!("a level has one kind of payload"),
        Err(constant) => (constant, None),
    });
    opened.unzip()
}

impl<E: Expansion> Interpreter for Expanding<E> {
    fn name(&self) -> &'static str {
        E::NAME
    }

    fn records(&self) -> bool {
        true
    }

    fn takes(&self, op: &Op) -> Takes {
        if op.effects().is_collective() { Takes::Yes } else { Takes::No }
    }

    fn process(&self, level: &Arc<Level>, op: &Op, args: Tensors) -> Tensors {
        // Which terms there are differs between processes, and so would the messages.
        require!(!op.effects().is_collective(), Transform, "{}: it cannot follow a collective; nest `jvp`", E::NAME);
        let (primals, terms) = split(level, args.into_vec());
        pair(level, self.0.through(op, primals, terms)).into()
    }
}

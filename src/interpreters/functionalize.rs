//! Turns writes into pure operations, and on request views into copies.
//!
//! Tensors are values, so a write has no alias to update, and this level needs no tracers.

use std::sync::Arc;

use crate::ir::Primitive;
use crate::tensor::{Interpreter, Level, Op, OpKind, Takes, Tensors, bind_all};

struct Functionalize {
    remove_views: bool,
}

pub(crate) fn functionalize<T>(remove_views: bool, f: impl FnOnce() -> T) -> T {
    Level::scope(Functionalize { remove_views }, |_, _| f())
}

impl Interpreter for Functionalize {
    fn name(&self) -> &'static str {
        "functionalize"
    }

    fn takes(&self, op: &Op) -> Takes {
        let rewrites = op.is_mutation() || (self.remove_views && op.is_view()) || op.primitive().is_none();
        if rewrites { Takes::Yes } else { Takes::No }
    }

    fn process(&self, _: &Arc<Level>, op: &Op, args: Tensors) -> Tensors {
        let pure = match &op.0 {
            OpKind::Primitive(Primitive::View(view)) => Primitive::Copy(view.clone()).into(),
            OpKind::Primitive(write) => write.to_pure().into(),
            OpKind::HigherOrder(operation) => operation.clone().functionalize(self.remove_views),
        };
        bind_all(&pure, args)
    }
}

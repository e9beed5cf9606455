//! Collectives under `linearize`, whose trace records only what depends on a tangent.
//!
//! That may differ between processes: one would send at once what another sends when the linear map is called.

use std::sync::Arc;

use crate::tensor::{Interpreter, Level, Op, Takes, Tensors};

struct Defer {
    trace: Arc<Level>,
}

/// Runs `f`, and has `trace` record all its collectives, whatever their operands.
pub(super) fn deferring_collectives<T>(trace: &Arc<Level>, f: impl FnOnce() -> T) -> T {
    Level::scope(Defer { trace: trace.clone() }, |_, _| f())
}

impl Interpreter for Defer {
    fn name(&self) -> &'static str {
        "linearize"
    }

    fn takes(&self, op: &Op) -> Takes {
        if op.effects().is_collective() { Takes::Yes } else { Takes::No }
    }

    fn process(&self, _: &Arc<Level>, op: &Op, args: Tensors) -> Tensors {
        self.trace.interpreter.process(&self.trace, op, args)
    }
}

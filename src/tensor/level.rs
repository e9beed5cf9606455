//! The stack of levels. Each call of a transform pushes one, and tensors that it acts on become its tracers.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Op, Repr, Tensor, Tensors};
use crate::ir::{Type, TypeRef};

/// What a transform does with an operation.
pub(crate) trait Interpreter: Send + Sync + 'static {
    /// The transform's name, for messages.
    fn name(&self) -> &'static str;

    /// Whether the function that runs under it has no values to read.
    fn is_tracing(&self) -> bool {
        false
    }

    /// Whether it must see the operations inside a compiled function, as when it writes them to a graph.
    fn records(&self) -> bool {
        false
    }

    /// Whether it must see the callbacks inside a compiled function.
    fn sees_callbacks(&self) -> bool {
        false
    }

    /// Whether it wants this operation although it owns none of the operands.
    fn takes(&self, _op: &Op) -> Takes {
        Takes::No
    }

    /// Unwraps, binds again, and wraps. `level` and all above it are off the stack meanwhile.
    #[track_caller]
    fn process(&self, level: &Arc<Level>, op: &Op, args: Tensors) -> Tensors;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    No,
    Yes,
    /// It stands in for the kernels, so wrapper tensors, and perhaps modes, must run above it.
    Records {
        after_modes: bool,
    },
}

/// One running call of a transform. Levels are compared by address.
pub(crate) struct Level<I: ?Sized = dyn Interpreter> {
    pub(super) below: Option<Arc<Level>>,
    alive: AtomicBool,
    pub interpreter: I,
}

pub(crate) struct Tracer {
    pub level: Arc<Level>,
    pub ty: Type,
    pub payload: Payload,
}

#[derive(Clone)]
pub(crate) enum Payload {
    /// A primal, and its slot on a tape.
    Taped(Tensor, usize),
    /// A primal and its tangent.
    Dual(Tensor, Tensor),
    /// A primal, and the higher derivatives that its level keeps of it.
    Expanded(Tensor, Arc<dyn Any + Send + Sync>),
    /// All examples, along dimension 0.
    Batched(Tensor),
    /// A variable of a graph.
    Var(usize),
}

thread_local!(static TOP: Cell<Option<Arc<Level>>> = const { Cell::new(None) });

/// Keeps the stack as it was, to put it back on drop.
pub(super) struct SavedStack(pub Option<Arc<Level>>);

impl SavedStack {
    /// Empties the stack.
    #[inline]
    pub fn take() -> Self {
        Self(TOP.take())
    }

    #[inline]
    pub fn expose(top: Option<&Arc<Level>>) {
        if let Some(level) = top {
            TOP.set(Some(level.clone()));
        }
    }
}

impl Drop for SavedStack {
    #[inline]
    fn drop(&mut self) {
        TOP.set(self.0.take());
    }
}

impl<I: Interpreter> Level<I> {
    /// Runs `f` under a new level, which ends when `f` returns or unwinds.
    pub fn scope<T>(interpreter: I, f: impl FnOnce(&Arc<Level>, &I) -> T) -> T {
        struct End<'a>(&'a AtomicBool);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.0.store(false, Relaxed);
            }
        }
        let outer = SavedStack::take();
        let typed = Arc::new(Self { below: outer.0.clone(), alive: AtomicBool::new(true), interpreter });
        let level: Arc<Level> = typed.clone();
        let _end = End(&typed.alive);
        SavedStack::expose(Some(&level));
        f(&level, &typed.interpreter)
    }
}

impl Level {
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.alive.load(Relaxed)
    }

    /// Whether any level that this thread can reach passes the test.
    #[inline]
    pub fn any(test: impl Fn(&dyn Interpreter) -> bool) -> bool {
        TOP.with(|top| {
            let stack = top.take();
            let found = std::iter::successors(stack.as_ref(), |level| level.below.as_ref())
                .any(|level| test(&level.interpreter));
            top.set(stack);
            found
        })
    }

    /// What this level keeps in `tensor`, if it owns it.
    #[inline]
    pub fn payload<'a>(&self, tensor: &'a Tensor) -> Option<&'a Payload> {
        match tensor.repr() {
            Repr::Tracer(tracer) if std::ptr::addr_eq(&*tracer.level, self) => Some(&tracer.payload),
            _ => None,
        }
    }

    #[inline]
    pub fn owns(&self, tensor: &Tensor) -> bool {
        self.payload(tensor).is_some()
    }

    /// Takes off `tensor` what could hide a tracer of this level: the tracers of ended levels, or a wrapper.
    #[inline(always)]
    pub fn uncover(&self, tensor: &mut Tensor) {
        tensor.shed_ended_levels();
        if tensor.wraps_tensor_of(self) {
            *tensor = tensor.clone().into_dense();
        }
    }

    /// Opens the tracer, or gives back a tensor that this level does not own. The tracer is dropped, so that
    /// a kernel can reuse what it held.
    #[inline(always)]
    pub fn unwrap(&self, mut tensor: Tensor) -> Result<Payload, Tensor> {
        self.uncover(&mut tensor);
        self.payload(&tensor).cloned().ok_or(tensor)
    }

    #[inline]
    pub fn wrap(self: &Arc<Self>, ty: Type, payload: Payload) -> Tensor {
        let payload = match payload {
            Payload::Taped(primal, slot) => Payload::Taped(primal.strong(), slot),
            Payload::Dual(primal, tangent) => Payload::Dual(primal.strong(), tangent.strong()),
            Payload::Expanded(primal, terms) => Payload::Expanded(primal.strong(), terms),
            Payload::Batched(examples) => Payload::Batched(examples.strong()),
            Payload::Var(var) => Payload::Var(var),
        };
        Tensor::new(Repr::Tracer(Tracer { level: self.clone(), ty, payload }))
    }
}

impl Tensor {
    #[inline]
    pub(super) fn has_ended_derivative_level(&self) -> Option<&Tensor> {
        match self.repr() {
            Repr::Tracer(Tracer {
                level,
                payload: Payload::Taped(primal, _) | Payload::Dual(primal, _) | Payload::Expanded(primal, _),
                ..
            }) => (!level.is_alive()).then_some(primal),
            _ => None,
        }
    }

    /// A tensor whose `grad` or `jvp` has returned is the value that it wraps.
    #[inline]
    pub(super) fn shed_ended_levels(&mut self) {
        while let Some(primal) = self.has_ended_derivative_level() {
            *self = primal.clone().weak_if(self.is_weak());
        }
    }

    pub(crate) fn without_ended_levels(mut self) -> Self {
        self.shed_ended_levels();
        self
    }

    /// This tensor, then the one that it wraps, and so on down.
    pub(crate) fn layers(&self) -> impl Iterator<Item = &Tensor> {
        std::iter::successors(Some(self), |tensor| match tensor.repr() {
            Repr::Tracer(Tracer {
                payload: Payload::Taped(x, _) | Payload::Dual(x, _) | Payload::Expanded(x, _) | Payload::Batched(x),
                ..
            }) => Some(x),
            _ => None,
        })
    }

    /// Whether a running `grad` or `jvp` tracks this tensor.
    pub(crate) fn is_differentiated(&self) -> bool {
        self.layers().any(|layer| match layer.repr() {
            Repr::Tracer(Tracer {
                level,
                payload: Payload::Taped(..) | Payload::Dual(..) | Payload::Expanded(..),
                ..
            }) => level.is_alive(),
            Repr::Wrapper(_, wrapper) => wrapper.inner().iter().any(Self::is_differentiated),
            _ => false,
        })
    }

    /// The same place on a tape, if this tensor has one, for a value that is known to be equal.
    pub(crate) fn with_primal(&self, primal: Tensor) -> Self {
        match self.repr() {
            Repr::Tracer(Tracer { level, ty, payload: Payload::Taped(_, slot) }) => {
                level.wrap(ty.clone(), Payload::Taped(primal, *slot))
            }
            _ => primal,
        }
    }

    /// The type of one example of a batch.
    pub(crate) fn example_ty(&self) -> TypeRef<'_> {
        TypeRef { dtype: self.dtype(), shape: &self.sizes()[1..] }
    }
}

//! `Tensor`, the stack of levels, `bind`, and the traits that upper floors implement.

mod bind;
mod composite;
mod device;
mod generator;
mod hook;
mod level;
mod mode;
mod op;
mod operands;
mod print;
mod read;
mod steal_guard;
mod weak;
mod wrapper;

pub use device::Device;
pub use generator::Randomness;
pub use mode::Mode;
pub use op::{Aliasing, Op};

pub(crate) use crate::error::lock;
pub(crate) use bind::{bind, bind_all};
pub(crate) use composite::{Composite, Cost, Formula, RunCompiled, composite, composite_costing, composite_of_list};
pub(crate) use device::{TracedDevice, device_of};
pub(crate) use generator::{GeneratorState, seed_generator};
pub(crate) use hook::{GradientHook, Gradients, HookDependencies, Registration, Stage, Version};
pub(crate) use level::{Interpreter, Level, Payload, Takes, Tracer};
pub(crate) use mode::ModeStack;
pub(crate) use op::{Batch, HigherOrder, OpKind, PullBack, Pullback, Repeatable, Reversed, TakeSum};
pub(crate) use operands::{listed, result_types};
pub(crate) use steal_guard::StealGuard;
pub(crate) use wrapper::{Wrapped, Wrapping};

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, LazyLock};

use gradstack_compile::gpu::DeviceArray;
use smallvec::SmallVec;

use crate::cpu::Array;
use crate::error::raise;
use crate::ir::{self, DType, Element, Scalar, Size, Type, TypeRef};
use crate::lru::{Footprint, Tally};

/// An n-dimensional array of `bool`, `i64`, floats or complex numbers, and the one type that transforms act on.
///
/// A tensor is a value: clones are O(1), and a write copies first if the storage is shared.
/// Misusing an operation panics at the caller's line; [`catch`](crate::catch) gives the error instead.
///
/// ```
/// use gradstack::prelude::*;
///
/// let x = tensor![[1.0, 2.0], [3.0, 4.0]];
/// assert_eq!((&x * 2.0 + tensor![0.0, 1.0]).sum_dim(0), tensor![8.0, 14.0]);
/// ```
#[derive(Clone)]
pub struct Tensor {
    repr: Arc<Repr>,
    is_weak: bool,
}

// An error or panic leaves every tensor as it was.
impl UnwindSafe for Tensor {}
impl RefUnwindSafe for Tensor {}

/// Operands or results.
pub(crate) type Tensors = SmallVec<[Tensor; 3]>;

pub(crate) enum Repr {
    Dense(Array),
    Device(DeviceArray),
    /// A type without data.
    Fake(Type),
    /// Belongs to a level of the stack.
    Tracer(Tracer),
    /// A user's own type.
    Wrapper(Type, Box<dyn Wrapped>),
}

/// The folders of the sources whose lines are never the user's.
pub(crate) const LIBRARY: &[&str] = &[crate::SOURCES, gradstack_core::SOURCES, gradstack_compile::SOURCES];

/// Only the data of a plain tensor counts.
impl Footprint for Tensor {
    fn add_to(&self, tally: &mut Tally) {
        match self.repr() {
            Repr::Dense(array) => array.add_to(tally),
            Repr::Device(array) => array.add_to(tally),
            _ => {}
        }
    }
}

/// The type of each tensor.
pub(crate) fn types_of(tensors: &[Tensor]) -> Vec<Type> {
    tensors.iter().map(|tensor| tensor.ty().owned()).collect()
}

/// Told from other zeros by its address.
static SYMBOLIC_ZERO: LazyLock<Tensor> = LazyLock::new(|| Tensor::scalar(0.0));

impl Tensor {
    #[inline]
    pub(crate) fn new(repr: Repr) -> Self {
        Self { repr: Arc::new(repr), is_weak: false }
    }

    #[inline]
    pub(crate) fn from_array(array: Array) -> Self {
        Self::new(Repr::Dense(array))
    }

    #[inline]
    pub(crate) fn from_scalar(value: Scalar) -> Self {
        Self::from_array(Array::scalar(value))
    }

    /// A tensor of this type without data.
    pub(crate) fn of_type(ty: Type) -> Self {
        Self::new(Repr::Fake(ty))
    }

    /// A tensor without dimensions.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_scalar(value.into_scalar())
    }

    /// A scalar zero that also means "no derivative", whatever the shape expected.
    ///
    /// The rules of a [`Function`](crate::Function) return it for an input or output that gets nothing.
    pub fn symbolic_zero() -> Self {
        SYMBOLIC_ZERO.clone()
    }

    /// Whether this is [`Tensor::symbolic_zero`] itself. A computed zero never is.
    pub fn is_symbolic_zero(&self) -> bool {
        self.address() == SYMBOLIC_ZERO.address()
    }

    #[inline]
    pub(crate) fn repr(&self) -> &Repr {
        &self.repr
    }

    /// Equal for clones, and unique among living tensors.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.repr).addr()
    }

    /// Whether this is a plain tensor that a kernel can read, wherever its data lies.
    #[inline]
    pub(crate) fn has_data(&self) -> bool {
        match self.repr() {
            Repr::Dense(_) | Repr::Device(_) => true,
            Repr::Fake(_) | Repr::Tracer(_) | Repr::Wrapper(..) => false,
        }
    }

    /// The data of a plain tensor, if that lies in the host's memory.
    #[inline]
    pub(crate) fn on_host(&self) -> Option<&Array> {
        match self.repr() {
            Repr::Dense(array) => Some(array),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn ty(&self) -> TypeRef<'_> {
        match self.repr() {
            Repr::Dense(array) => TypeRef { dtype: array.dtype(), shape: ir::sizes(array.shape()) },
            Repr::Device(array) => TypeRef { dtype: array.dtype(), shape: ir::sizes(array.shape()) },
            Repr::Fake(ty) | Repr::Tracer(Tracer { ty, .. }) | Repr::Wrapper(ty, _) => ty.by_ref(),
        }
    }

    /// The shape, with any dynamic sizes. Library code uses this, not `shape`.
    #[inline]
    pub(crate) fn sizes(&self) -> &[Size] {
        self.ty().shape
    }

    /// The shape that the calling function sees: no batch dimension of an enclosing `vmap`.
    ///
    /// # Panics
    /// If a size is dynamic: use [`size`](Self::size) then.
    #[track_caller]
    pub fn shape(&self) -> &[usize] {
        let Some(lengths) = ir::known(self.sizes()) else {
            raise!(Transform, "shape: {} has a dynamic size; use `size(dim)`, which can be symbolic", self.ty());
        };
        lengths
    }

    /// The number of dimensions.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.sizes().len()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.ty().dtype
    }
}

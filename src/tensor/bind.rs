//! `bind`: the one way in which an operation runs.
//!
//! It goes to the highest level that owns an operand or takes all comers. With no level left, modes
//! run, then wrapper tensors, then a kernel on the device of the operands.

use std::borrow::Cow;
use std::sync::Arc;

use gradstack_compile::gpu::Gpu;
use gradstack_compile::thresholds::MAX_WRITTEN_COMPLEX_ORDER;
use smallvec::SmallVec;

use super::composite::{Composite, Cost, RunCompiled, WithAttributes};
use super::device::device_of;
use super::level::SavedStack;
use super::operands::{listed, result_types};
use super::{
    Aliasing, HigherOrder, Level, ModeStack, Op, OpKind, Payload, Repr, Takes, Tensor, Tensors, Tracer, generator,
};
use crate::cpu::{self, Array};
use crate::error::{Error, OrRaise, Result, Site, catch, ensure, error};
use crate::ir::{Binary, DeviceId, Family, Linalg, Primitive, Scalar, Type, Unary, known};

/// Binds a primitive that has one result.
#[inline]
#[track_caller]
pub(crate) fn bind(primitive: Primitive, args: impl IntoIterator<Item = Tensor>) -> Tensor {
    let mut args = args.into_iter().fuse();
    match [args.next(), args.next(), args.next()] {
        [Some(first), second, None] => bind_pair(primitive, first, second),
        leading => bind_list(primitive, listed(leading.into_iter().flatten().chain(args))),
    }
}

/// One or two operands travel in registers.
#[track_caller]
fn bind_pair(primitive: Primitive, first: Tensor, second: Option<Tensor>) -> Tensor {
    if let Some(result) = run_directly(&primitive, &first, second.as_ref()) {
        return result;
    }
    let mut args = Tensors::new();
    args.push(first);
    if let Some(second) = second {
        args.push(second);
    }
    bind_list(primitive, args)
}

#[inline]
#[track_caller]
fn bind_list(primitive: Primitive, args: Tensors) -> Tensor {
    dispatch(&primitive.into(), args).pop().expect("the primitive has a result")
}

/// Operands come by value, so that a kernel can reuse a buffer that it alone owns.
#[inline]
#[track_caller]
pub(crate) fn bind_all(op: &Op, args: Tensors) -> Tensors {
    if let (Some(primitive), [first, rest @ ..]) = (op.primitive(), &args[..])
        && rest.len() < 2
        && let Some(result) = run_directly(primitive, first, rest.first())
    {
        return listed([result]);
    }
    dispatch(op, args)
}

/// The result of a small elementwise operation on plain tensors. Only a trace or a mode would want one.
fn run_directly(primitive: &Primitive, first: &Tensor, second: Option<&Tensor>) -> Option<Tensor> {
    let (a, b) = match (primitive, second) {
        (Primitive::Unary(_), None) => (first.on_host()?, first.on_host()?),
        (Primitive::Binary(_), Some(second)) => (first.on_host()?, second.on_host()?),
        _ => return None,
    };
    if first.is_weak() || second.is_some_and(Tensor::is_weak) {
        return None;
    }
    if !ModeStack::is_empty() || Level::any(|interpreter| interpreter.is_tracing()) {
        return None;
    }
    cpu::run_small(primitive, a, b, Tensor::from_array)
}

#[track_caller]
fn dispatch(op: &Op, mut args: Tensors) -> Tensors {
    let _site = Site::here().enter();
    if args.iter().any(Tensor::is_weak) {
        return dispatch_weak(op, args);
    }
    let mut has_wrapper = false;
    for arg in &mut args {
        arg.shed_ended_levels();
        has_wrapper |= arg.wrapped().is_some();
    }

    let stack = SavedStack::take();
    for level in std::iter::successors(stack.0.as_ref(), |level| level.below.as_ref()) {
        let takes = level.interpreter.takes(op);
        if takes == (Takes::Records { after_modes: true }) && is_for_modes(op) {
            SavedStack::expose(Some(level));
            return ModeStack::dispatch(op, &args);
        }
        if has_wrapper && (matches!(takes, Takes::Records { .. }) || args.iter().any(|x| x.wraps_tensor_of(level))) {
            SavedStack::expose(Some(level));
            return dispatch_to_wrappers(op, args);
        }
        if takes != Takes::No || args.iter().any(|arg| level.owns(arg)) {
            SavedStack::expose(level.below.as_ref());
            return level.interpreter.process(level, op, args);
        }
    }

    for arg in &args {
        if let Repr::Tracer(tracer) = arg.repr() {
            tracer.out_of_reach().in_operation(op.name()).raise();
        }
    }
    match &op.0 {
        _ if is_for_modes(op) => ModeStack::dispatch(op, &args),
        OpKind::Primitive(_) if has_wrapper => dispatch_to_wrappers(op, args),
        OpKind::Primitive(primitive) => run_kernel(primitive, args).or_raise(),
        OpKind::HigherOrder(operation) => evaluate(&**operation, args),
    }
}

fn evaluate(operation: &dyn HigherOrder, args: Tensors) -> Tensors {
    let device = device_of(&args).map_err(|error| error.in_operation(operation.name())).or_raise();
    let results = operation.evaluate(args.into_vec());
    if device == DeviceId::Cpu || operation.places_results() {
        return results.into();
    }
    results.into_iter().map(|result| result.transferred(device).or_raise()).collect()
}

/// Weak operands of a primitive take the precision of the others. If none has one, the results are weak.
///
/// The code of a higher-order operation was traced for the dtypes that its operands have, so they keep those.
#[inline(never)]
fn dispatch_weak(op: &Op, args: Tensors) -> Tensors {
    let is_primitive = op.primitive().is_some();
    let precise = args.iter().find(|arg| is_primitive && arg.has_precision()).cloned();
    let promote = |arg: Tensor| {
        let dtype = precise.as_ref().map_or(arg.dtype(), |precise| arg.dtype_beside(precise));
        if dtype == arg.dtype() { arg.strong() } else { bind(Primitive::Cast(dtype), [arg.strong()]) }
    };
    let args = listed(args.into_iter().map(promote));
    let are_results_weak = is_primitive && precise.is_none();
    // A kernel reuses only a buffer that it alone holds.
    drop(precise);
    listed(bind_all(op, args).into_iter().map(|result| result.weak_if(are_results_weak)))
}

/// Offers a primitive to each wrapper among the operands, and failing that runs it on their dense forms.
#[cold]
fn dispatch_to_wrappers(op: &Op, args: Tensors) -> Tensors {
    if let Some(primitive) = op.primitive() {
        result_types(primitive, &args).or_raise();
        for wrapper in args.iter().filter_map(Tensor::wrapped) {
            let handled = wrapper
                .dispatch(op, &args)
                .and_then(|given| given.map(|given| op.check_results(&args, given)).transpose());
            if let Some(results) =
                handled.map_err(|error| error.within(format_args!("the wrapper {}", wrapper.name()))).or_raise()
            {
                return results;
            }
        }
    }
    let results = bind_all(op, args.iter().cloned().map(Tensor::into_dense).collect());
    let (Aliasing::View { operand } | Aliasing::Write { operand }) = op.aliasing() else { return results };
    let rewrapped = args[operand].wrapped().and_then(|wrapper| wrapper.rewrap(&results[0]));
    rewrapped.map_or(results, |result| op.check_results(&args, vec![result]).or_raise())
}

/// Modes see the primitives inside a higher-order operation, not the operation itself.
#[inline]
fn is_for_modes(op: &Op) -> bool {
    !ModeStack::is_empty() && op.primitive().is_some()
}

impl Op {
    #[track_caller]
    pub(crate) fn bind(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        bind_all(self, args.into()).into_vec()
    }

    /// Applies the operation. From inside a mode, this goes on to the next one down.
    ///
    /// # Errors
    /// If the operands do not fit the operation, or its kernel fails.
    #[track_caller]
    pub fn apply(&self, args: &[Tensor]) -> Result<Vec<Tensor>> {
        let _site = Site::here().enter();
        catch(|| self.bind(args.into()))
    }
}

fn run_kernel(primitive: &Primitive, mut args: Tensors) -> Result<Tensors> {
    let types = result_types(primitive, &args)?;
    if args.iter().any(|arg| !arg.has_data()) {
        return Ok(types.into_iter().map(Tensor::of_type).collect());
    }
    let is_dynamic = match primitive {
        Primitive::SizeOf(size) | Primitive::Reserve(size) => size.get().is_none(),
        _ => types.iter().any(|ty| known(&ty.shape).is_none()),
    };
    ensure!(!is_dynamic, Escaped, "{}: a dynamic size was used outside its trace", primitive.name());
    if let Primitive::Reserve(draws) = primitive {
        return Ok(generator::reserve(draws.get().unwrap_or_default()));
    }
    if matches!(primitive, Primitive::ToDevice(_)) || args.iter().any(|arg| arg.on_host().is_none()) {
        return run_on_device(primitive, args, &types).map_err(|error| error.in_operation(primitive.name_in_errors()));
    }
    if let Some(results) = cost_if_better_compiled(primitive, &args).and_then(|cost| run_alone(primitive, &args, cost))
    {
        return Ok(results);
    }
    let mut arrays: SmallVec<[Cow<Array>; 3]> = listed(args.iter_mut().filter_map(Tensor::lend_array));
    let results =
        cpu::run(primitive, &mut arrays, &types).map_err(|error| error.in_operation(primitive.name_in_errors()))?;
    Ok(listed(results.into_iter().map(Tensor::from_array)))
}

/// For the primitives whose kernels take several passes, or whose best loops depend on the shape. Compiled code reads
/// only row-major arrays, and writes over none.
#[inline]
fn cost_if_better_compiled(primitive: &Primitive, args: &[Tensor]) -> Option<Cost> {
    let array = |at: usize| &args[at].on_host().expect("the operands are on the host").parts()[0];
    let count = |at: usize| array(at).layout().count();
    let are_batches_up_to = |order: usize| {
        (0..args.len()).all(|at| matches!(*array(at).shape(), [_, .., rows, columns] if rows.max(columns) <= order))
    };
    let cost = match primitive {
        Primitive::Unary(Unary::Neg | Unary::AsDerivative | Unary::AsValue) => return None,
        Primitive::Binary(Binary::Add | Binary::Sub) => return None,
        Primitive::Unary(_) | Primitive::Binary(_) if args[0].dtype().is_complex() => Cost::PASSES,
        Primitive::Derivative(Family::Polygamma, 2..) | Primitive::SearchSorted { .. } => Cost::LOOPS,
        Primitive::Reduce(..) | Primitive::Cumulative(..) | Primitive::Gather(_) => Cost::PRIMITIVE,
        Primitive::Scatter { .. } if count(1) >= count(0) / 4 => Cost::PRIMITIVE,
        Primitive::Contract(_) if args[0].dtype().is_differentiable() && are_batches_up_to(16) => Cost::PASSES,
        Primitive::Linalg(Linalg::Det | Linalg::Cofactor)
            if args[0].dtype().is_complex() && are_batches_up_to(MAX_WRITTEN_COMPLEX_ORDER) =>
        {
            Cost::LOOPS
        }
        _ => return None,
    };
    (0..args.len()).all(|at| array(at).layout().is_row_major()).then_some(cost)
}

#[inline(never)]
fn run_alone(primitive: &Primitive, args: &[Tensor], cost: Cost) -> Option<Tensors> {
    let steps = |args: &[&Tensor], primitive: &Primitive| {
        bind_all(&primitive.clone().into(), args.iter().copied().cloned().collect())
    };
    let operands: SmallVec<[&Tensor; 3]> = args.iter().collect();
    Composite { formula: &WithAttributes(primitive.to_pure(), steps), operands: &operands, cost }.run_compiled()
}

#[inline(never)]
fn run_on_device(primitive: &Primitive, args: Tensors, types: &[Type]) -> Result<Tensors> {
    if let &Primitive::ToDevice(device) = primitive {
        return args.into_iter().map(|arg| arg.transferred(device)).collect();
    }
    let gpu = Gpu::open(device_of(&args)?)?;
    let operands = args.iter().map(|arg| arg.on_gpu(gpu)).collect::<Result<Vec<_>>>()?;
    Ok(gpu.apply(primitive, &operands, types)?.into_iter().map(Tensor::from_device_array).collect())
}

impl Tensor {
    /// The array, moved out if nothing else holds this tensor.
    #[inline]
    fn lend_array(&mut self) -> Option<Cow<'_, Array>> {
        if Arc::strong_count(&self.repr) == 1
            && let Some(Repr::Dense(array)) = Arc::get_mut(&mut self.repr)
        {
            return Some(Cow::Owned(std::mem::replace(array, Array::scalar(Scalar::Bool(false)))));
        }
        self.on_host().map(Cow::Borrowed)
    }

    /// Replaces this tensor by the result of `primitive` on it and `rest`, in place where it can.
    ///
    /// If that fails, this tensor stays as it was, provided that the caller has ruled out the
    /// failures that depend on data, such as an index that is out of range.
    #[track_caller]
    pub(crate) fn overwrite(&mut self, primitive: Primitive, rest: impl IntoIterator<Item = Tensor>) {
        let mut args: Tensors = std::iter::once(self.clone()).chain(rest).collect();
        result_types(&primitive, &args).or_raise();
        args[0] = Tensor::symbolic_zero();
        let cannot_fail = ModeStack::is_empty() && args.iter().chain([&*self]).all(Tensor::is_usable_here);
        let needs_no_copy = self.layers().last().and_then(Tensor::on_host).is_some_and(Array::is_exclusive);
        if cannot_fail && needs_no_copy {
            std::mem::swap(self, &mut args[0]);
        } else {
            args[0] = self.clone();
        }
        *self = bind(primitive, args);
    }

    /// Whether an operation on this tensor would reach a kernel or a graph, and run no user's code.
    fn is_usable_here(&self) -> bool {
        self.layers().all(|layer| match layer.repr() {
            Repr::Tracer(tracer) => {
                layer.has_ended_derivative_level().is_some()
                    || Level::any(|interpreter| std::ptr::addr_eq(interpreter, &tracer.level.interpreter))
            }
            Repr::Wrapper(..) => false,
            Repr::Dense(_) | Repr::Device(_) | Repr::Fake(_) => true,
        })
    }
}

impl Tracer {
    /// Why this tensor cannot be used where its level is not on the stack.
    pub(crate) fn out_of_reach(&self) -> Error {
        let (ty, transform) = (&self.ty, self.level.interpreter.name());
        match self.payload {
            Payload::Batched(_) | Payload::Var(_) if !self.level.is_alive() => error!(
                Escaped,
                "a tensor {ty} was used after the `{transform}` that made it had returned; \
                 return it from the function instead of storing it"
            ),
            _ => error!(
                Transform,
                "a tensor {ty} of a running `{transform}` was captured where that transform cannot follow it, \
                 by a custom function, callback or hook, or by another thread; pass it as an input instead"
            ),
        }
    }
}

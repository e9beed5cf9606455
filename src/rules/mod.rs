//! Each primitive's jvp, vjp and batching rule, side by side, a file for each family.
//!
//! Rules are made of tensor operations, so they nest under any transform. A tangent or cotangent that
//! is `None` is absent as a whole. Single entries may be absent too, so a rule never multiplies or negates
//! one with the ordinary operators: see `ops::derivatives`. A batch dimension is always dimension 0.

mod complex;
mod contract;
mod cotangent;
mod elementwise;
mod fourier;
mod indexing;
mod linalg;
mod power;
mod primals;
mod reduce;
mod scan;
mod terms;
#[cfg(test)]
mod tests;
mod view;

pub(crate) use cotangent::{Accumulator, Contribution};
pub(crate) use primals::Primals;
pub(crate) use terms::{Contributions, Tangents};

use smallvec::{SmallVec, smallvec};

use crate::ir::{Cumulative, Linalg, Primitive, Reduction, Size, Unary, View};
use crate::tensor::{Tensor, Tensors, bind, bind_all};
use complex::Cotangents;
use primals::Reads;
use terms::add_terms;

/// A flag for each operand.
pub(crate) type Flags = SmallVec<[bool; 8]>;

/// The pattern of the primitives whose results never have a derivative.
macro_rules! without_derivative {
    () => {
        Full(..)
            | Iota(_)
            | Eye(..)
            | Basis(..)
            | IsAbsent
            | SizeOf(_)
            | Reserve(_)
            | Compare(_)
            | Detach
            | Active
            | Argsort { .. }
            | ArgSelect { .. }
            | CumulativeArg { .. }
            | SearchSorted { .. }
            | OnParts(_)
    };
}

/// What the derivative rules of `primitive` read, or `None` if its results have no derivative.
fn reads(primitive: &Primitive, tracked: &[bool]) -> Option<Reads> {
    use Primitive::*;
    Some(match primitive {
        without_derivative!() | Reduce(Reduction::ArgMax | Reduction::ArgMin, _) => {
            return None;
        }
        Cast(dtype) if !dtype.is_differentiable() => return None,
        Unary(function) => elementwise::unary_reads(*function)?,
        Binary(function) => elementwise::binary_reads(*function, tracked)?,
        Cast(_) | View(_) | Copy(_) | Update { .. } | Cat(_) => Reads::NOTHING,
        Reduce(Reduction::Sum, _) | Cumulative(self::Cumulative::Sum, _) => Reads::NOTHING,
        Select | ToDevice(_) | Derivative(..) | Reduce(Reduction::Prod, _) => Reads::operand(0),
        Gather(_) | Scatter { .. } => Reads::operand(1),
        Contract(_) | StrongContract(..) => Reads::other_factor(tracked),
        Reduce(Reduction::Max | Reduction::Min, _) | Cumulative(self::Cumulative::Prod, _) => {
            Reads::operand(0).and_results()
        }
        Recurrence(_) | StrongRecurrence(_) => Reads::operand(0).and_results(),
        Linalg(self::Linalg::Converged | self::Linalg::Symmetric) => return None,
        Linalg(_) | SegmentExtreme { .. } => Reads::EVERYTHING,
        Part(_) | Complex | Fourier(..) => Reads::NOTHING,
    })
}

impl Primals {
    /// Keeps what the rules will read of the operands. `None` if the results have no derivative.
    #[inline(always)]
    pub fn of(primitive: &Primitive, args: &[Tensor], tracked: &[bool]) -> Option<Self> {
        Some(Self::keeping(reads(primitive, tracked)?, args, tracked))
    }
}

/// The tangents of the results. At least one operand has a tangent.
pub(crate) fn jvp(primitive: &Primitive, primals: &Primals, mut tangents: Tangents) -> Tangents {
    use Primitive::*;
    let mut only = || tangents[0].take().expect("the one differentiable operand has a tangent");
    smallvec![Some(match primitive {
        Cast(dtype) => only().converted(*dtype),
        View(_) | Copy(_) | Part(_) | ToDevice(_) => bind(primitive.clone(), [only()]),
        Unary(self::Unary::Vanish) => elementwise::vanish_jvp(only()),
        Unary(_) | Derivative(..) | Binary(_) => elementwise::jvp(primitive, primals, tangents),
        Select => elementwise::select_jvp(primals, tangents),
        Update { .. } | Cat(_) | Gather(_) | Scatter { .. } | Complex => linear_jvp(primitive, primals, tangents),
        Reduce(reduction, dims) => reduce::jvp(*reduction, dims, primals, only()),
        SegmentExtreme { dim, .. } => indexing::extreme_jvp(*dim, primals, only()),
        Cumulative(kind, dim) => scan::cumulative_jvp(*kind, *dim, primals, only()),
        Recurrence(dim) | StrongRecurrence(dim) => scan::recurrence_jvp(primitive, *dim, primals, tangents),
        Contract(contraction) | StrongContract(contraction, _) =>
            contract::jvp(contraction, primitive.derivative_operands(), primals, tangents),
        Linalg(operation) => return linalg::jvp(*operation, primals, &tangents),
        Fourier(kind, dim) => return fourier::jvp(*kind, *dim, tangents),
        without_derivative!() => return smallvec![None],
    })]
}

/// A primitive that is linear in its float operands together is its own derivative.
fn linear_jvp(primitive: &Primitive, primals: &Primals, tangents: Tangents) -> Tensor {
    let args = tangents.into_iter().enumerate().map(|(at, tangent)| match tangent {
        Some(tangent) => tangent,
        None if primals.ty(at).dtype.is_differentiable() => primals.absent(at),
        None => primals.operand(at).clone(),
    });
    bind(primitive.to_pure(), args)
}

/// What the cotangents of the results, of which at least one is present, give to each tracked operand.
#[inline]
pub(crate) fn vjp(primitive: &Primitive, primals: &Primals, cotangents: Cotangents) -> Contributions {
    if primals.ty(0).dtype.is_complex() && complex::has_complex_slopes(primitive) {
        return complex::adjoint(cotangents, |conjugates| transpose(primitive, primals, conjugates));
    }
    transpose(primitive, primals, cotangents)
}

fn transpose(primitive: &Primitive, primals: &Primals, mut cotangents: Cotangents) -> Contributions {
    use Primitive::*;
    let mut only = || cotangents[0].take().expect("the one result has a cotangent");
    match primitive {
        Unary(self::Unary::Vanish) => smallvec![Some(elementwise::vanish_vjp(&only()).into())],
        Unary(_) | Derivative(..) | Binary(_) => elementwise::vjp(primitive, primals, only()),
        Select => elementwise::select_vjp(primals, only()),
        Cast(_) => smallvec![Some(only().converted(primals.ty(0).dtype).into())],
        ToDevice(_) => match primals.operand(0).known_device() {
            Some(origin) => smallvec![Some(bind(ToDevice(origin), [only()]).into())],
            None => smallvec![Some(only().into())],
        },
        View(view) | Copy(view) => smallvec![Some(view::vjp(view, primals, only()))],
        Update { path, combine, .. } => view::update_vjp(path, *combine, primals, only()),
        Cat(dim) => view::cat_vjp(*dim, primals, &only()),
        Gather(dim) => indexing::gather_vjp(*dim, primals, only()),
        Scatter { dim, combine, .. } => indexing::scatter_vjp(*dim, *combine, primals, only()),
        SegmentExtreme { dim, .. } => smallvec![Some(indexing::extreme_vjp(*dim, primals, only()).into()), None],
        Reduce(reduction, dims) => smallvec![Some(reduce::vjp(*reduction, dims, primals, only()).into())],
        Cumulative(kind, dim) => smallvec![Some(scan::cumulative_vjp(*kind, *dim, primals, &only()).into())],
        Recurrence(dim) | StrongRecurrence(dim) => scan::recurrence_vjp(primitive, *dim, primals, &only()),
        Contract(contraction) | StrongContract(contraction, _) => {
            contract::vjp(contraction, primitive.derivative_operands(), primals, &only())
        }
        Linalg(operation) => {
            let cotangents: Tangents = cotangents.into_iter().collect();
            linalg::vjp(*operation, primals, &cotangents).into_iter().map(|g| g.map(Into::into)).collect()
        }
        Part(part) => smallvec![Some(complex::part_vjp(*part, only()).into())],
        Complex => complex::joining_vjp(primals, &only()),
        Fourier(kind, dim) => fourier::vjp(*kind, *dim, primals, cotangents),
        without_derivative!() => smallvec![],
    }
}

/// Applies `primitive` to each of `size` examples. At least one operand is batched; every result is.
pub(crate) fn batch(primitive: &Primitive, size: Size, args: Tensors, batched: &[bool]) -> Tensors {
    use Primitive::*;
    let on_whole_batch = |primitive: Primitive, args: Tensors| {
        let args = args.into_iter().zip(batched).map(|(x, &batched)| x.into_batch(batched, size));
        bind_all(&primitive.into(), args.collect())
    };
    match *primitive {
        Unary(_) | Derivative(..) | Binary(_) | Compare(_) | IsAbsent | Select | Cast(_) | Detach | Active => {
            smallvec![elementwise::batch(primitive, args, batched)]
        }
        View(ref view) => smallvec![view::batch(view, View, size, args)],
        Copy(ref view) => smallvec![view::batch(view, Copy, size, args)],
        Update { ref path, combine, in_place } => {
            let path = view::batch_path(path, size, &args[0].sizes()[usize::from(batched[0])..]);
            on_whole_batch(Update { path, combine, in_place }, args)
        }
        Gather(dim) if !batched[0] => smallvec![indexing::gather_from_shared(dim, &args[0], &args[1])],
        Contract(ref labels) => smallvec![bind(Contract(contract::batch(labels, batched)), args)],
        StrongContract(ref labels, derivatives) => {
            smallvec![bind(StrongContract(contract::batch(labels, batched), derivatives), args)]
        }
        Linalg(operation) if linalg::is_solve(operation) && !batched[0] => {
            smallvec![args[0].solved(operation, &args[1])]
        }
        Cat(dim) => on_whole_batch(Cat(dim + 1), args),
        Gather(dim) => on_whole_batch(Gather(dim + 1), args),
        Scatter { dim, combine, in_place } => on_whole_batch(Scatter { dim: dim + 1, combine, in_place }, args),
        Reduce(reduction, ref dims) => {
            on_whole_batch(Reduce(reduction, dims.iter().map(|dim| dim + 1).collect()), args)
        }
        Cumulative(kind, dim) => on_whole_batch(Cumulative(kind, dim + 1), args),
        Recurrence(dim) => on_whole_batch(Recurrence(dim + 1), args),
        StrongRecurrence(dim) => on_whole_batch(StrongRecurrence(dim + 1), args),
        Argsort { dim, descending } => on_whole_batch(Argsort { dim: dim + 1, descending }, args),
        ArgSelect { dim, descending } => on_whole_batch(ArgSelect { dim: dim + 1, descending }, args),
        CumulativeArg { dim, largest } => on_whole_batch(CumulativeArg { dim: dim + 1, largest }, args),
        SegmentExtreme { dim, largest, count } => on_whole_batch(SegmentExtreme { dim: dim + 1, largest, count }, args),
        Fourier(kind, dim) => on_whole_batch(Fourier(kind, dim + 1), args),
        SearchSorted { .. } | Linalg(_) | ToDevice(_) | Part(_) | Complex => on_whole_batch(primitive.clone(), args),
        OnParts(_) => unreachable!("it is never bound"),
        Full(..) | Iota(_) | Eye(..) | Basis(..) | SizeOf(_) | Reserve(_) => {
            unreachable!("it has no operand to be batched")
        }
    }
}

impl Tensor {
    /// This tensor if it is `batched` already, or else `size` repeats of it.
    pub(crate) fn into_batch(self, batched: bool, size: Size) -> Self {
        if batched {
            return self;
        }
        let shape = view::prefixed(size, self.sizes());
        bind(Primitive::View(View::Expand(shape)), [self])
    }
}

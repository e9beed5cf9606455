//! Gather and scatter, each of which is the other's transpose, and the scatter that keeps an extreme.

use smallvec::smallvec;

use super::{Contribution, Contributions, Primals};
use crate::ir::{Combine, DType, Primitive, Shape, Size};
use crate::tensor::{Tensor, bind};

fn gather(dim: usize, x: &Tensor, index: &Tensor) -> Tensor {
    bind(Primitive::Gather(dim), [x.clone(), index.clone()])
}

fn scatter(dim: usize, base: Tensor, index: &Tensor, source: Tensor) -> Tensor {
    bind(Primitive::Scatter { dim, combine: Combine::Set, in_place: false }, [base, index.clone(), source])
}

pub(super) fn gather_vjp(dim: usize, primals: &Primals, cotangent: Tensor) -> Contributions {
    smallvec![Some(Contribution::Scattered { dim, index: primals.operand(1).clone(), value: cotangent })]
}

pub(super) fn scatter_vjp(dim: usize, combine: Combine, primals: &Primals, cotangent: Tensor) -> Contributions {
    let index = primals.operand(1);
    let by_source = primals.is_tracked(2).then(|| {
        let gathered = gather(dim, &cotangent, index);
        let may_collide = combine == Combine::Set && index.sizes()[dim] != 1;
        if may_collide { gathered.only_where(&survivors(dim, index, &primals.ty(0).shape)) } else { gathered }
    });
    let by_base = primals.is_tracked(0).then(|| match combine {
        Combine::Add => cotangent,
        Combine::Set => scatter(dim, cotangent, index, primals.absent(2)),
    });
    smallvec![by_base.map(Into::into), None, by_source.map(Into::into)]
}

/// Which entries of a scatter no later entry overwrites.
fn survivors(dim: usize, index: &Tensor, base: &[Size]) -> Tensor {
    let along: Shape = (dim..index.ndim()).map(|at| if at == dim { index.sizes()[dim] } else { Size::ONE }).collect();
    let positions = Tensor::iota(along[0]).reshape(&along[..]).expand(index.sizes());
    let last_writer = scatter(dim, Tensor::zeros(base, DType::I64), index, positions.clone());
    gather(dim, &last_writer, index).equal(positions)
}

/// The entries that attain the extreme of their segment. They share its derivative equally, and a NaN is the extreme.
struct Ties {
    /// In range. An entry that was dropped attains nothing.
    index: Tensor,
    attains: Tensor,
    /// How many there are in each segment.
    counts: Tensor,
}

impl Ties {
    /// `None` if there may be no segment to point to.
    fn of(dim: usize, primals: &Primals) -> Option<Self> {
        let (source, index, extremes) = (primals.operand(0), primals.operand(1), primals.result(0));
        let count = Some(extremes.sizes()[dim]).filter(|&count| count != 0)?;
        let is_kept = index.ge(0) & index.lt(count);
        let index = is_kept.if_else(index, 0);
        let attains = is_kept & (source.equal(gather(dim, extremes, &index)) | source.not_equal(source));
        let counts = extremes.zeros_like().scatter_add(dim, &index, &attains.to_dtype(source.dtype()));
        Some(Self { index, attains, counts: counts.maximum(1.0) })
    }
}

pub(super) fn extreme_jvp(dim: usize, primals: &Primals, tangent: Tensor) -> Tensor {
    let nothing = Tensor::absent_of(primals.result(0).ty());
    let Some(Ties { index, attains, counts }) = Ties::of(dim, primals) else { return nothing };
    nothing.scatter_add(dim, &index, &tangent.only_where(&attains)).strong_div(counts)
}

pub(super) fn extreme_vjp(dim: usize, primals: &Primals, cotangent: Tensor) -> Tensor {
    let Some(Ties { index, attains, counts }) = Ties::of(dim, primals) else { return primals.absent(0) };
    gather(dim, &cotangent.strong_div(counts), &index).only_where(&attains)
}

/// With `x` shared, all examples' indices are one long index. Repeating `x` instead would make its
/// cotangent as large as the batch.
pub(super) fn gather_from_shared(dim: usize, x: &Tensor, indices: &Tensor) -> Tensor {
    let indices = indices.movedim(0, dim);
    let mut merged = Shape::from_slice(indices.sizes());
    let batch = merged.remove(dim);
    merged[dim] = batch * merged[dim];
    gather(dim, x, &indices.reshape(&merged[..])).reshape(indices.sizes()).movedim(dim, 0)
}

//! Gather and scatter, each of which is the other's transpose.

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

/// With `x` shared, all examples' indices are one long index. Repeating `x` instead would make its
/// cotangent as large as the batch.
pub(super) fn gather_from_shared(dim: usize, x: &Tensor, indices: &Tensor) -> Tensor {
    let indices = indices.movedim(0, dim);
    let mut merged = Shape::from_slice(indices.sizes());
    let batch = merged.remove(dim);
    merged[dim] = batch * merged[dim];
    gather(dim, x, &indices.reshape(&merged[..])).reshape(indices.sizes()).movedim(dim, 0)
}

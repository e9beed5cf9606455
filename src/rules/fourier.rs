//! Fourier transforms. They are linear, and the adjoint of each is the one that goes the other way.

use super::complex::{Cotangents, filled};
use super::{Contributions, Primals, Tangents};
use crate::ir::{DType, Fourier, Primitive, Shape, Size};
use crate::ops::Keep;
use crate::tensor::{Tensor, Tensors, bind_all};

/// The transform of a derivative. A line of it is absent where all of that line was.
fn transformed(kind: Fourier, dim: usize, parts: Tensors) -> impl Iterator<Item = Tensor> {
    let are_absent = parts.iter().map(|part| part.is_absent().all_dim(Keep(dim)));
    let had_nothing = are_absent.reduce(|both, one| both & one).expect("there is a part");
    let results = bind_all(&Primitive::Fourier(kind, dim).into(), parts);
    results.into_iter().map(move |result| result.into_derivative_unless(&had_nothing))
}

/// How often each bin of half a spectrum counts in the whole: once if it is its own mirror image, or else twice.
fn multiplicities(length: Size, dim: usize, bins: &Tensor) -> Tensor {
    let mut along = Shape::from_elem(Size::ONE, bins.ndim() - dim);
    along[0] = bins.sizes()[dim];
    let frequencies = Tensor::iota(along[0]).reshape(along);
    let is_mirrored = frequencies.gt(0) & (frequencies * 2).lt(length);
    (is_mirrored.to_dtype(DType::I64) + 1).to_dtype(bins.dtype())
}

pub(super) fn jvp(kind: Fourier, dim: usize, tangents: Tangents) -> Tangents {
    transformed(kind, dim, filled(tangents)).map(Some).collect()
}

pub(super) fn vjp(kind: Fourier, dim: usize, primals: &Primals, cotangents: Cotangents) -> Contributions {
    let parts = filled(cotangents.into_iter().collect());
    let adjoint: Tensors = match kind {
        Fourier::Forward => transformed(Fourier::Backward, dim, parts).collect(),
        Fourier::Backward => transformed(Fourier::Forward, dim, parts).collect(),
        Fourier::FromReal => {
            let length = primals.ty(0).shape[dim];
            let shares = multiplicities(length, dim, &parts[0]).reciprocal();
            let kind = Fourier::ToReal(length.get().expect("the shape rule has halved it"));
            transformed(kind, dim, parts.into_iter().map(|g| g.strong_mul(&shares)).collect()).collect()
        }
        Fourier::ToReal(length) => {
            let bins: Tensors = transformed(Fourier::FromReal, dim, parts).collect();
            let counts = multiplicities(length.into(), dim, &bins[0]);
            bins.into_iter().map(|g| g.strong_mul(&counts)).collect()
        }
    };
    adjoint.into_iter().enumerate().map(|(at, g)| primals.is_tracked(at).then(|| g.into())).collect()
}

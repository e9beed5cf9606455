//! Views, writes through them, and `cat`. All are linear, so each needs only its transpose.

use smallvec::smallvec;

use super::cotangent::sum_to;
use super::{Contribution, Contributions, Primals};
use crate::error::OrRaise;
use crate::ir::{Combine, Dims, Primitive, Shape, Size, SliceDim, View};
use crate::tensor::{Tensor, Tensors, bind};

/// The part of `x` that a chain of views shows.
pub(super) fn read(path: &[View], x: Tensor) -> Tensor {
    path.iter().fold(x, |x, view| bind(Primitive::View(view.clone()), [x]))
}

pub(super) fn inverse_permutation(dims: &[usize]) -> Dims {
    let mut inverse = Dims::from_slice(dims);
    for (to, &from) in dims.iter().enumerate() {
        inverse[from] = to;
    }
    inverse
}

pub(super) fn vjp(view: &View, primals: &Primals, cotangent: Tensor) -> Contribution {
    let shape = &primals.ty(0).shape[..];
    match view {
        View::Reshape(_) => cotangent.reshape(shape).into(),
        View::Expand(_) => sum_to(cotangent, shape).into(),
        View::Permute(dims) => read(&[View::Permute(inverse_permutation(dims))], cotangent).into(),
        View::Slice(_) | View::Diagonal | View::Windows(_) => Contribution::Through(Box::new(view.clone()), cotangent),
    }
}

/// The value gets what the path shows of the cotangent. What it replaced gets nothing.
pub(super) fn update_vjp(path: &[View], combine: Combine, primals: &Primals, cotangent: Tensor) -> Contributions {
    let by_value = primals.is_tracked(1).then(|| read(path, cotangent.clone()).into());
    let erase = |g| bind(Primitive::Update { path: path.into(), combine, in_place: false }, [g, primals.absent(1)]);
    let by_base = match combine {
        _ if !primals.is_tracked(0) => None,
        Combine::Add => Some(cotangent),
        Combine::Set if path.is_empty() => None,
        Combine::Set => Some(erase(cotangent)),
    };
    smallvec![by_base.map(Into::into), by_value]
}

pub(super) fn cat_vjp(dim: usize, primals: &Primals, cotangent: &Tensor) -> Contributions {
    let mut end = Size::ZERO;
    let shares = (0..primals.count()).map(|at| {
        let (start, len) = (end, primals.ty(at).shape[dim]);
        end = start + len;
        primals.is_tracked(at).then(|| cotangent.narrow(dim, start, len).into())
    });
    shares.collect()
}

pub(super) fn prefixed(size: Size, shape: &[Size]) -> Shape {
    std::iter::once(size).chain(shape.iter().copied()).collect()
}

/// The views of a batch that show what `path` shows of each example of shape `example`.
pub(super) fn batch_path(path: &[View], size: Size, example: &[Size]) -> Vec<View> {
    let (mut batched, mut example) = (Vec::with_capacity(path.len()), Shape::from_slice(example));
    for view in path {
        if let View::Expand(to) = view
            && to.len() > example.len()
        {
            example.insert_many(0, std::iter::repeat_n(Size::ONE, to.len() - example.len()));
            batched.push(View::Reshape(prefixed(size, &example)));
        }
        batched.push(match view {
            View::Reshape(to) => View::Reshape(prefixed(size, to)),
            View::Expand(to) => View::Expand(prefixed(size, to)),
            View::Permute(dims) => View::Permute([0].into_iter().chain(dims.iter().map(|dim| dim + 1)).collect()),
            View::Slice(cuts) => View::Slice([SliceDim::All].into_iter().chain(cuts.iter().copied()).collect()),
            View::Diagonal | View::Windows(_) => view.clone(),
        });
        example = view.shape(&example).or_raise();
    }
    batched
}

/// `primitive` is `Primitive::View` or `Primitive::Copy`.
pub(super) fn batch(view: &View, primitive: fn(View) -> Primitive, size: Size, mut args: Tensors) -> Tensor {
    let x = args.remove(0);
    let path = batch_path(std::slice::from_ref(view), size, x.example_ty().shape);
    path.into_iter().fold(x, |x, view| bind(primitive(view), [x]))
}

//! Primitives on complex arrays, each of which is a pair of real ones.

use std::borrow::Cow;

use num_complex::Complex64;
use smallvec::{SmallVec, smallvec};

use super::array::Array;
use super::parallel::parallel_rows;
use super::scan::still_present;
use crate::error::Result;
use crate::ir::{Decomposition, Part, Primitive, Type, sizes};
use crate::math::number::with_float;
use crate::math::{is_absent, unless_absent};

type Arrays = SmallVec<[Array; 1]>;
type Run = fn(&Primitive, &mut [Cow<Array>], &[Type]) -> Result<Arrays>;

/// Follows the primitive's decomposition, with `run_real` for each step.
#[inline(never)]
pub(super) fn run(
    primitive: &Primitive,
    operands: &mut [Cow<Array>],
    results: &[Type],
    run_real: Run,
) -> Result<Arrays> {
    match (primitive, &*operands) {
        (&Primitive::Part(part), [z]) => return Ok(smallvec![z.parts()[usize::from(part == Part::Imag)].clone()]),
        (Primitive::Complex, [re, im]) => return Ok(smallvec![Array::from_parts([re, im].map(|x| Array::clone(x)))]),
        _ => {}
    }
    let types: SmallVec<[Type; 3]> = operands.iter().map(|x| Type::new(x.dtype(), sizes(x.shape()))).collect();
    let inputs = operands.iter_mut().flat_map(|operand| match operand {
        Cow::Owned(array) => array.take().into_parts(),
        Cow::Borrowed(array) => array.parts().into(),
    });
    let parts = Decomposition::of(primitive, &types, results).follow(inputs, |step, args, types| {
        run_real(step, &mut args.into_iter().map(Cow::Owned).collect::<SmallVec<[_; 3]>>(), types)
    })?;
    Ok(Array::joined(parts, results.iter().map(|ty| ty.dtype)).collect())
}

/// The parts of y, from those of a and b: `y[i] = a[i] y[i - 1] + b[i]` along `dim`. Without b it is the running
/// product of a. If it `is_strong`, b and y are derivatives.
pub(super) fn recurrence(parts: &[Cow<Array>], dim: usize, is_strong: bool) -> Result<Arrays> {
    let (dtype, shape) = (parts[0].dtype(), parts[0].shape());
    let numbers =
        |pair: &[Cow<Array>]| Array::from_parts([0, 1].map(|at| Array::clone(&pair[at]))).to_vec::<Complex64>();
    let (factors, has_terms) = (numbers(&parts[..2])?, parts.len() > 2);
    let mut y = numbers(&parts[parts.len() - 2..])?;

    let scale = |t: f64, slope: f64| unless_absent(is_absent(t), t * slope);
    let times = |t: Complex64, a: Complex64| match is_strong {
        true => Complex64::new(scale(t.re, a.re) + scale(t.im, -a.im), scale(t.re, a.im) + scale(t.im, a.re)),
        false => t * a,
    };
    let inner: usize = shape[dim + 1..].iter().product();
    let slab = shape[dim] * inner;
    parallel_rows(&mut y, slab, 8 * slab, &|outer, y| {
        for at in inner..slab {
            let carried = times(y[at - inner], factors[outer * slab + at]);
            y[at] = if has_terms { carried + y[at] } else { carried };
        }
    });
    if is_strong {
        let parts = bytemuck::cast_slice_mut::<_, f64>(&mut y);
        with_float!(dtype, T => parts.iter_mut().for_each(|part| *part = still_present::<T>(*part)));
    }
    Array::from_vec(y, shape).parts().iter().map(|part| part.converted(dtype)).collect()
}

//! The product of two strided matrices, on one thread.

use std::slice;

use faer::{Accum, MatMut, MatRef, Par};

use crate::cpu::simd::vectorized;
use crate::ir::DType;
use crate::math::number::Number;

/// Entry `[i, j]` lies `i * strides[0] + j * strides[1]` elements after `start`.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: *mut u8,
    pub strides: [isize; 2],
}

impl Matrix {
    pub fn new(start: *const u8, strides: [isize; 2]) -> Self {
        Self { start: start.cast_mut(), strides }
    }

    #[inline(always)]
    fn at<T>(self, i: usize, j: usize) -> *mut T {
        self.start.cast::<T>().wrapping_offset(i as isize * self.strides[0] + j as isize * self.strides[1])
    }
}

/// `c [m, n] = a [m, k] · b [k, n]`, or `c += a · b` if `adds`.
///
/// # Safety
/// The matrices have these sizes and this dtype. No entry of `c` is another's, or one of `a` or `b`.
pub unsafe fn matmul(dtype: DType, sizes: [usize; 3], c: Matrix, a: Matrix, b: Matrix, adds: bool) {
    // SAFETY: the caller vouches for it.
    unsafe {
        match dtype {
            DType::F32 => by_faer::<f32>(sizes, c, a, b, adds),
            DType::F64 => by_faer::<f64>(sizes, c, a, b, adds),
            DType::I64 => by_definition::<i64>(sizes, c, a, b, adds),
            DType::Bool => by_definition::<bool>(sizes, c, a, b, adds),
            DType::C64 | DType::C128 => unreachable!("kernels see the parts of a complex array"),
        }
    }
}

unsafe fn by_faer<T>([m, n, k]: [usize; 3], c: Matrix, a: Matrix, b: Matrix, adds: bool)
where
    T: Number + faer::traits::ComplexField,
{
    // `faer` finds its kernels for vectors by their strides, even those that are never taken.
    let strides =
        |x: Matrix, rows, columns| [(0, rows), (1, columns)].map(|(at, len)| if len == 1 { 1 } else { x.strides[at] });
    let ([c0, c1], [a0, a1], [b0, b1]) = (strides(c, m, n), strides(a, m, k), strides(b, k, n));
    // An inner product must not pass for a column-major matrix, which is taken one column at a time.
    let a0 = if (m, n) == (1, 1) { k as isize } else { a0 };
    // SAFETY: as for `matmul`.
    let (mut c, a, b) = unsafe {
        (
            MatMut::from_raw_parts_mut(c.at::<T>(0, 0), m, n, c0, c1),
            MatRef::from_raw_parts(a.at::<T>(0, 0), m, k, a0, a1),
            MatRef::from_raw_parts(b.at::<T>(0, 0), k, n, b0, b1),
        )
    };
    // Every sum starts from 0, so that the sign of a zero does not depend on the sizes. The kernels that `faer` has for
    // the smallest products start from their first term instead.
    let starts_from_term = k <= 2 || (m * n).saturating_mul(k) <= 16 * 16 * 16;
    if starts_from_term && !adds {
        c.fill(T::ZERO);
    }
    faer::linalg::matmul::matmul(
        c,
        if adds || starts_from_term { Accum::Add } else { Accum::Replace },
        a,
        b,
        T::ONE,
        Par::Seq,
    );
}

unsafe fn by_definition<T: Number>([m, n, k]: [usize; 3], c: Matrix, a: Matrix, b: Matrix, adds: bool) {
    for i in 0..m {
        // SAFETY: as for `matmul`.
        unsafe {
            (0..if adds { 0 } else { n }).for_each(|j| *c.at(i, j) = T::ZERO);
            if (b.strides[1], c.strides[1]) != (1, 1) {
                for j in 0..n {
                    *c.at(i, j) = (0..k).fold(*c.at(i, j), |sum, l| (*a.at::<T>(i, l)).times_plus(*b.at(l, j), sum));
                }
                continue;
            }
            let sums = slice::from_raw_parts_mut(c.at::<T>(i, 0), n);
            vectorized(
                #[inline(always)]
                || {
                    for l in 0..k {
                        let (factor, row) = (*a.at::<T>(i, l), slice::from_raw_parts(b.at::<T>(l, 0), n));
                        sums.iter_mut().zip(row).for_each(|(sum, &entry)| *sum = factor.times_plus(entry, *sum));
                    }
                },
            );
        }
    }
}

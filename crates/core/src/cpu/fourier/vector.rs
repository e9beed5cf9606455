//! Complex arithmetic in the lanes of vectors. Left to vectorise it, the compiler would pair the two parts instead.

use std::ops::{Add, Mul, Sub};

use num_complex::Complex64;
use pulp::Simd;

use super::lines::{LANES, Lanes};

/// A complex number of each line.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Entry {
    pub re: Lanes,
    pub im: Lanes,
}

/// As many of the lanes as fit one of the processor's vectors.
#[derive(Clone, Copy)]
pub(super) struct Piece<S> {
    simd: S,
    index: usize,
}

/// That piece of an entry.
#[derive(Clone, Copy)]
pub(super) struct Vector<S: Simd> {
    piece: Piece<S>,
    re: S::f64s,
    im: S::f64s,
}

impl<S: Simd> Piece<S> {
    #[inline(always)]
    pub fn all(simd: S) -> impl Iterator<Item = Self> {
        (0..LANES * size_of::<f64>() / size_of::<S::f64s>()).map(move |index| Self { simd, index })
    }

    #[inline(always)]
    pub fn of(self, Entry { re, im }: &Entry) -> Vector<S> {
        Vector { piece: self, re: S::as_simd_f64s(re).0[self.index], im: S::as_simd_f64s(im).0[self.index] }
    }
}

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn put(self, Entry { re, im }: &mut Entry) {
        S::as_mut_simd_f64s(re).0[self.piece.index] = self.re;
        S::as_mut_simd_f64s(im).0[self.piece.index] = self.im;
    }

    #[inline(always)]
    pub fn conj(self) -> Self {
        Self { im: self.piece.simd.neg_f64s(self.im), ..self }
    }

    /// Between two of these, a forward transform is a backward one.
    #[inline(always)]
    pub fn swapped(self) -> Self {
        Self { re: self.im, im: self.re, ..self }
    }

    #[inline(always)]
    pub fn over_i(self) -> Self {
        self.swapped().conj()
    }

    #[inline(always)]
    pub fn halved(self) -> Self {
        self.scaled(0.5)
    }

    #[inline(always)]
    fn scaled(self, factor: f64) -> Self {
        let (simd, factor) = (self.piece.simd, self.piece.simd.splat_f64s(factor));
        Self { re: simd.mul_f64s(self.re, factor), im: simd.mul_f64s(self.im, factor), ..self }
    }
}

impl<S: Simd> Add for Vector<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let simd = self.piece.simd;
        Self { re: simd.add_f64s(self.re, other.re), im: simd.add_f64s(self.im, other.im), ..self }
    }
}

impl<S: Simd> Sub for Vector<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let simd = self.piece.simd;
        Self { re: simd.sub_f64s(self.re, other.re), im: simd.sub_f64s(self.im, other.im), ..self }
    }
}

impl<S: Simd> Mul<Complex64> for Vector<S> {
    type Output = Self;

    #[inline(always)]
    #[expect(clippy::suspicious_arithmetic_impl, reason = "i z is -(z / i)")]
    fn mul(self, w: Complex64) -> Self {
        self.scaled(w.re) - self.scaled(w.im).over_i()
    }
}

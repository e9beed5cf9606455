//! Complex arithmetic in the lanes of vectors. Left to vectorise it, the compiler would pair the two parts instead.

use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};
use num_complex::Complex;
use pulp::Simd;
use rustfft::FftNum;

/// A precision in which transforms are computed.
pub(super) trait Float: FftNum + Pod {
    /// How many lines move together. Columns that lie side by side then use whole cache lines.
    const LANES: usize = size_of::<Lanes>() / size_of::<Self>();

    /// The processor's own vector.
    type Native<S: Simd>: Pod;

    fn rounded(number: f64) -> Self;
    fn splat<S: Simd>(simd: S, number: Self) -> Self::Native<S>;
    fn plus<S: Simd>(simd: S, a: Self::Native<S>, b: Self::Native<S>) -> Self::Native<S>;
    fn minus<S: Simd>(simd: S, a: Self::Native<S>, b: Self::Native<S>) -> Self::Native<S>;
    fn times<S: Simd>(simd: S, a: Self::Native<S>, b: Self::Native<S>) -> Self::Native<S>;
    fn negated<S: Simd>(simd: S, a: Self::Native<S>) -> Self::Native<S>;
}

macro_rules! float {
    ($T:ty, $Native:ident, $splat:ident, $neg:ident, $($method:ident $of_pulp:ident),*) => {
        impl Float for $T {
            type Native<S: Simd> = S::$Native;

            fn rounded(number: f64) -> Self {
                number as Self
            }

            #[inline(always)]
            fn splat<S: Simd>(simd: S, number: Self) -> S::$Native {
                simd.$splat(number)
            }

            #[inline(always)]
            fn negated<S: Simd>(simd: S, a: S::$Native) -> S::$Native {
                simd.$neg(a)
            }

            $(#[inline(always)]
            fn $method<S: Simd>(simd: S, a: S::$Native, b: S::$Native) -> S::$Native {
                simd.$of_pulp(a, b)
            })*
        }
    };
}
float!(f32, f32s, splat_f32s, neg_f32s, plus add_f32s, minus sub_f32s, times mul_f32s);
float!(f64, f64s, splat_f64s, neg_f64s, plus add_f64s, minus sub_f64s, times mul_f64s);

/// An element of each of several lines, in either precision.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Lanes([u8; 64]);

/// A complex number of each line: the real parts, and the imaginary ones.
pub(super) type Entry = [Lanes; 2];

/// As many of the lanes as fit one of the processor's vectors.
#[derive(Clone, Copy)]
pub(super) struct Piece<S> {
    simd: S,
    index: usize,
}

/// That piece of an entry.
#[derive(Clone, Copy)]
pub(super) struct Vector<T: Float, S: Simd> {
    piece: Piece<S>,
    re: T::Native<S>,
    im: T::Native<S>,
}

impl<S: Simd> Piece<S> {
    #[inline(always)]
    pub fn all<T: Float>(simd: S) -> impl Iterator<Item = Self> {
        (0..size_of::<Lanes>() / size_of::<T::Native<S>>()).map(move |index| Self { simd, index })
    }

    #[inline(always)]
    pub fn of<T: Float>(self, entry: &Entry) -> Vector<T, S> {
        let natives: &[T::Native<S>] = bytemuck::cast_slice(entry);
        Vector { piece: self, re: natives[self.index], im: natives[natives.len() / 2 + self.index] }
    }
}

impl<T: Float, S: Simd> Vector<T, S> {
    #[inline(always)]
    pub fn put(self, entry: &mut Entry) {
        let natives: &mut [T::Native<S>] = bytemuck::cast_slice_mut(entry);
        natives[self.piece.index] = self.re;
        natives[natives.len() / 2 + self.piece.index] = self.im;
    }

    #[inline(always)]
    pub fn conj(self) -> Self {
        Self { im: T::negated(self.piece.simd, self.im), ..self }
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
        self.scaled(T::rounded(0.5))
    }

    #[inline(always)]
    pub fn scaled(self, factor: T) -> Self {
        let (simd, factor) = (self.piece.simd, T::splat(self.piece.simd, factor));
        Self { re: T::times(simd, self.re, factor), im: T::times(simd, self.im, factor), ..self }
    }
}

impl<T: Float, S: Simd> Add for Vector<T, S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let simd = self.piece.simd;
        Self { re: T::plus(simd, self.re, other.re), im: T::plus(simd, self.im, other.im), ..self }
    }
}

impl<T: Float, S: Simd> Sub for Vector<T, S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let simd = self.piece.simd;
        Self { re: T::minus(simd, self.re, other.re), im: T::minus(simd, self.im, other.im), ..self }
    }
}

impl<T: Float, S: Simd> Mul<Complex<T>> for Vector<T, S> {
    type Output = Self;

    #[inline(always)]
    #[expect(clippy::suspicious_arithmetic_impl, reason = "i z is -(z / i)")]
    fn mul(self, w: Complex<T>) -> Self {
        self.scaled(w.re) - self.scaled(w.im).over_i()
    }
}

//! A matrix to work on. Small ones need no allocation, and a large one that cannot be had is an error.

use std::iter::Sum;
use std::ops::{Deref, DerefMut, Index, IndexMut, Neg};

use bytemuck::Pod;
use faer::dyn_stack::{MemBuffer, StackReq};
use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};
use num_complex::Complex64;
use num_traits::NumAssign;

use crate::cpu::parallel::{Address, parallel_for, parallel_ranges};
use crate::cpu::scratch::Scratch;
use crate::error::{Cause, Error, Result};

/// Up to this order, plain loops beat the blocked algorithms.
pub(super) const TINY: usize = 8;
/// So many entries need no allocation.
const INLINE: usize = 16;

/// A real or complex number.
pub(super) trait Entry:
    ComplexField<Real = f64> + NumAssign + Neg<Output = Self> + Sum + From<f64> + Pod + Send + Sync
{
    /// What pivots are chosen by.
    fn size(self) -> f64;
    /// The quotient, with no needless overflow.
    fn over(self, divisor: Self) -> Self;
    fn unscaled(self, divisor: f64) -> Self;
    fn times_real(self, factor: f64) -> Self;
    fn conjugate(self) -> Self;
    fn modulus(self) -> f64;
    /// The number of modulus 1 in its direction, also for 0.
    fn phase(self) -> Self;
    fn times_two_to(self, exponent: i32) -> Self;
    fn to_complex(self) -> Complex64;
}

impl Entry for f64 {
    fn size(self) -> f64 {
        self.abs()
    }

    fn over(self, divisor: Self) -> Self {
        self / divisor
    }

    fn unscaled(self, divisor: f64) -> Self {
        self / divisor
    }

    fn times_real(self, factor: f64) -> Self {
        self * factor
    }

    fn conjugate(self) -> Self {
        self
    }

    fn modulus(self) -> f64 {
        self.abs()
    }

    fn phase(self) -> Self {
        self.signum()
    }

    fn times_two_to(self, exponent: i32) -> Self {
        libm::scalbn(self, exponent)
    }

    fn to_complex(self) -> Complex64 {
        self.into()
    }
}

impl Entry for Complex64 {
    fn size(self) -> f64 {
        self.re.abs().max(self.im.abs())
    }

    fn over(self, divisor: Self) -> Self {
        if divisor.im == 0.0 {
            return self / divisor.re;
        }
        let scale = magnitude(divisor.size());
        (self / scale) / (divisor / scale)
    }

    fn unscaled(self, divisor: f64) -> Self {
        self / divisor
    }

    fn times_real(self, factor: f64) -> Self {
        self * factor
    }

    fn conjugate(self) -> Self {
        self.conj()
    }

    fn modulus(self) -> f64 {
        self.norm()
    }

    fn phase(self) -> Self {
        if self == Self::ZERO { Self::ONE } else { self / self.norm() }
    }

    fn times_two_to(self, exponent: i32) -> Self {
        Self::new(self.re.times_two_to(exponent), self.im.times_two_to(exponent))
    }

    fn to_complex(self) -> Complex64 {
        self
    }
}

pub(super) type Matrix = Dense<f64>;
pub(super) type ComplexMatrix = Dense<Complex64>;

/// Column-major, as the blocked algorithms like it.
pub(super) struct Dense<T> {
    entries: Entries<T>,
    rows: usize,
    columns: usize,
}

enum Entries<T> {
    Inline([T; INLINE], usize),
    Pooled(Scratch<T>),
}

impl<T> Deref for Entries<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Inline(entries, count) => &entries[..*count],
            Self::Pooled(entries) => entries,
        }
    }
}

impl<T> DerefMut for Entries<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Inline(entries, count) => &mut entries[..*count],
            Self::Pooled(entries) => entries,
        }
    }
}

impl<T: Entry> Dense<T> {
    #[inline]
    fn unfilled(rows: usize, columns: usize) -> Result<Self> {
        let entries = match rows * columns {
            count @ ..=INLINE => Entries::Inline([T::from(0.0); INLINE], count),
            count => Entries::Pooled(Scratch::new(count)?),
        };
        Ok(Self { entries, rows, columns })
    }

    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        let mut matrix = Self::unfilled(rows, columns)?;
        matrix.entries.fill(T::from(0.0));
        Ok(matrix)
    }

    pub fn from_fn(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> T + Sync) -> Result<Self> {
        let mut matrix = Self::unfilled(rows, columns)?;
        fill_columns(matrix.view_mut(), entry);
        Ok(matrix)
    }

    pub fn from_columns(rows: usize, columns: usize, column: impl Fn(usize) -> Vec<T>) -> Result<Self> {
        let mut matrix = Self::zeros(rows, columns)?;
        for (j, place) in matrix.entries.chunks_exact_mut(rows.max(1)).enumerate() {
            place.copy_from_slice(&column(j));
        }
        Ok(matrix)
    }

    pub fn identity(order: usize) -> Result<Self> {
        Self::from_fn(order, order, |i, j| f64::from(i == j).into())
    }

    pub fn copied(a: MatRef<T>) -> Result<Self> {
        Self::from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)])
    }

    pub fn scaled(a: MatRef<T>, factor: T) -> Result<Self> {
        Self::from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)] * factor)
    }

    /// A function of the entries at each place of matrices of one shape.
    pub fn zipped<const N: usize>(matrices: [&Self; N], entry: impl Fn([T; N]) -> T) -> Result<Self> {
        let mut zipped = Self::unfilled(matrices[0].rows, matrices[0].columns)?;
        let places = &mut zipped.entries[..];
        let sources = matrices.map(|matrix| &matrix.entries[..places.len()]);
        places.iter_mut().enumerate().for_each(|(at, place)| *place = entry(std::array::from_fn(|k| sources[k][at])));
        Ok(zipped)
    }

    pub fn product(a: MatRef<T>, b: MatRef<T>) -> Result<Self> {
        if a.nrows() <= TINY / 2 {
            let entry = |i, j| (0..a.ncols()).map(|k| a[(i, k)] * b[(k, j)]).sum();
            return Self::from_fn(a.nrows(), b.ncols(), entry);
        }
        let mut product = Self::zeros(a.nrows(), b.ncols())?;
        by_columns(product.view_mut(), &|first, part| {
            let factor = b.subcols(first, part.ncols());
            matmul(part, Accum::Replace, a, factor, T::from(1.0), Par::Seq);
        });
        Ok(product)
    }

    /// aᴴ b.
    pub fn product_with_adjoint(a: &Self, b: &Self) -> Result<Self> {
        Self::product(Self::from_fn(a.columns, a.rows, |i, j| a[(j, i)].conjugate())?.view(), b.view())
    }

    pub fn view(&self) -> MatRef<'_, T> {
        MatRef::from_column_major_slice(&self.entries, self.rows, self.columns)
    }

    pub fn view_mut(&mut self) -> MatMut<'_, T> {
        MatMut::from_column_major_slice_mut(&mut self.entries, self.rows, self.columns)
    }

    pub fn swap_rows(&mut self, a: usize, b: usize) {
        self.entries.chunks_exact_mut(self.rows).for_each(|column| column.swap(a, b));
    }

    pub fn swap_columns(&mut self, a: usize, b: usize) {
        (0..self.rows).for_each(|i| self.entries.swap(a * self.rows + i, b * self.rows + i));
    }

    /// Subtracts `factor` times column `source` from the later column `target`, from row `first` down.
    pub fn subtract_column(&mut self, target: usize, factor: T, source: usize, first: usize) {
        let (before, rest) = self.entries.split_at_mut(target * self.rows);
        let terms = &before[source * self.rows + first..];
        rest[first..self.rows].iter_mut().zip(terms).for_each(|(entry, term)| *entry -= factor * *term);
    }
}

impl<T> Index<(usize, usize)> for Dense<T> {
    type Output = T;

    #[inline]
    fn index(&self, (i, j): (usize, usize)) -> &T {
        &self.entries[j * self.rows + i]
    }
}

impl<T> IndexMut<(usize, usize)> for Dense<T> {
    #[inline]
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut T {
        &mut self.entries[j * self.rows + i]
    }
}

/// Sets each entry, a column after another. Its source may lie by rows, so that goes in squares that a cache holds.
#[inline]
pub(super) fn fill_columns<T>(target: MatMut<T>, entry: impl Fn(usize, usize) -> T + Sync) {
    const SIDE: usize = 32;
    let ((rows, columns), start) = (target.shape(), Address::new(target.as_ptr_mut()));
    let (down, across, squares_down) = (target.row_stride(), target.col_stride(), rows.div_ceil(SIDE));
    let fill_square = |top: usize, left: usize| {
        for j in left..columns.min(left + SIDE) {
            for i in top..rows.min(top + SIDE) {
                // SAFETY: the entry is one of `target`, which is borrowed exclusively, and its square goes to one task.
                unsafe { *start.at(i as isize * down + j as isize * across) = entry(i, j) };
            }
        }
    };
    if rows.max(columns) <= SIDE {
        return fill_square(0, 0);
    }
    parallel_ranges(squares_down * columns.div_ceil(SIDE), SIDE * SIDE, &|squares| {
        squares.for_each(|at| fill_square(at % squares_down * SIDE, at / squares_down * SIDE));
    });
}

/// `c -= a b`, on one thread.
pub(super) fn subtract_product<T: Entry>(c: MatMut<T>, a: MatRef<T>, b: MatRef<T>) {
    matmul(c, Accum::Add, a, b, T::from(-1.0), Par::Seq);
}

pub(super) fn is_finite<T: Entry>(a: MatRef<T>) -> bool {
    let mut all = true;
    faer::zip!(a).for_each(|faer::unzip!(entry)| all &= entry.to_complex().is_finite());
    all
}

/// A power of two near `size`.
pub(super) fn magnitude(size: f64) -> f64 {
    libm::scalbn(1.0, libm::frexp(size).1.clamp(-1000, 1000))
}

pub(super) fn largest<T: Entry>(a: MatRef<T>) -> f64 {
    // The bits of sizes order as they do, and a maximum of integers is quicker.
    let mut most = 0;
    faer::zip!(a).for_each(|faer::unzip!(entry)| most = most.max(entry.size().max(0.0).to_bits()));
    f64::from_bits(most)
}

/// `a` over a power of two near its largest entry, and that power. No sum of its squares overflows or vanishes.
pub(super) fn normalized<T: Entry>(a: MatRef<T>) -> Result<(Dense<T>, f64)> {
    let scale = magnitude(largest(a));
    let factor = 1.0 / scale;
    Ok((Dense::from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)].times_real(factor))?, scale))
}

pub(super) fn no_convergence() -> Error {
    Cause::NoConvergence { place: Vec::new() }.into()
}

pub(super) fn workspace(needs: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(needs).map_err(|_| Cause::OutOfMemory { count: needs.size_bytes(), size: 1 }.into())
}

/// Gives `task` blocks of columns, each with the index of its first, on threads if that pays. A column
/// costs about the square of its length. The blocks do not depend on the number of threads.
pub(super) fn by_columns<T: Sync>(matrix: MatMut<T>, task: &(dyn Fn(usize, MatMut<T>) + Sync)) {
    let rows = matrix.nrows();
    in_blocks_of_columns(matrix, rows * rows, task);
}

/// As `by_columns`, where a column takes so many multiplications.
pub(super) fn in_blocks_of_columns<T: Sync>(matrix: MatMut<T>, work: usize, task: &(dyn Fn(usize, MatMut<T>) + Sync)) {
    const WIDTH: usize = 96;
    const MIN_WIDTH: usize = 16;
    const MIN_WORK: usize = 1 << 19;
    let columns = matrix.ncols();
    // An even number, since two threads are the commonest few.
    let blocks = (columns / WIDTH).max(2).min(columns / MIN_WIDTH).min(columns.saturating_mul(work) / MIN_WORK) / 2 * 2;
    if blocks < 2 {
        return task(0, matrix);
    }
    let first = |block: usize| if block == blocks { columns } else { columns * block / blocks / 8 * 8 };
    parallel_for(blocks, &|block| {
        let part = matrix.as_ref().subcols(first(block), first(block + 1) - first(block));
        // SAFETY: `matrix` is borrowed exclusively, and the blocks do not overlap.
        task(first(block), unsafe { part.const_cast() });
    });
}

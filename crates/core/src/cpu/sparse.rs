//! Factorises sparse matrices with `faer`.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, OnceLock};

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::cholesky::{LltRef, SymbolicCholesky, factorize_symbolic_cholesky};
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu};
use faer::sparse::{FaerError, SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Conj, MatMut, Par, Side};
use rustc_hash::FxBuildHasher;

use crate::error::{Cause, Error, ErrorKind, Result, error, filled, lock};

/// From this condition number on, rounding alone may be what keeps a pivot from 0.
const SINGULAR_CONDITION: f64 = 1e15;

/// How many matrices of one pattern can take turns without being factored again.
const MAX_RECENT: usize = 4;

/// Given to each call, since `faer`'s global setting belongs to the program, and threads would change the last bits.
const SERIAL: Par = Par::Seq;

/// A square matrix in compressed rows.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub starts: &'a [usize],
    pub columns: &'a [usize],
    pub values: &'a [f64],
}

/// Replaces right-hand sides by solutions, of the matrix or, with the flag, of its transpose.
pub type Factors = Arc<dyn Fn(MatMut<f64>, bool) -> Result<()> + Send + Sync>;

/// What the solves with one pattern share.
#[derive(Default)]
pub struct Factorizer {
    cholesky: OnceLock<Result<Arc<SymbolicCholesky<usize>>, FaerError>>,
    lu: OnceLock<Result<Arc<SymbolicLu<usize>>, FaerError>>,
    /// The latest matrices, the newest last.
    recent: Mutex<Vec<Recent>>,
}

/// A matrix that was factored. A derivative solves with the newest again, and so may the next step in time. An older one
/// keeps its factors only if it has come back before, so a sequence of new matrices holds one set at a time.
struct Recent {
    hash: u64,
    has_come_back: bool,
    kept: Option<(Vec<f64>, Factors)>,
}

// A solve that fails leaves nothing half done.
impl std::panic::UnwindSafe for Factorizer {}
impl std::panic::RefUnwindSafe for Factorizer {}

fn singular() -> Error {
    Cause::Singular { place: vec![] }.into()
}

fn too_large(cause: FaerError) -> Error {
    error!(Memory, "the factors of the matrix are too large: {cause}")
}

fn workspace(needs: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(needs).map_err(|_| too_large(FaerError::OutOfMemory))
}

fn not_a_number() -> Factors {
    Arc::new(|mut x, _| {
        x.fill(f64::NAN);
        Ok(())
    })
}

impl Factorizer {
    /// A matrix with an entry that is not finite gives NaN, as a dense one does.
    pub fn factors(&self, a: Rows) -> Result<Factors> {
        if !a.values.iter().all(|value| value.is_finite()) {
            return Ok(not_a_number());
        }
        let hash = FxBuildHasher.hash_one(bytemuck::cast_slice::<f64, u8>(a.values));
        let mut recent = lock(&self.recent);
        let mut kept = recent.iter().filter(|known| known.hash == hash).filter_map(|known| known.kept.as_ref());
        if let Some((_, factors)) = kept.find(|(values, _)| values == a.values) {
            return Ok(factors.clone());
        }
        let has_come_back = recent.extract_if(.., |known| known.hash == hash).count() > 0;
        // The old factors go first, so that two sets need not fit into memory.
        recent.iter_mut().filter(|known| !known.has_come_back).for_each(|known| known.kept = None);
        let forgotten = (recent.len() + 1).saturating_sub(MAX_RECENT);
        recent.drain(..forgotten);
        drop(recent);

        let factors = self.by_cholesky(a)?.map_or_else(|| self.by_lu(a), Ok)?;
        if a.is_singular(&factors)? {
            return Err(singular());
        }
        lock(&self.recent).push(Recent { hash, has_come_back, kept: Some((a.values.into(), factors.clone())) });
        Ok(factors)
    }

    /// As `factors`, but a singular matrix gives NaN too.
    pub fn factors_or_nan(&self, a: Rows) -> Result<Factors> {
        self.factors(a).or_else(|error| if error.kind() == ErrorKind::Linalg { Ok(not_a_number()) } else { Err(error) })
    }

    /// `None` unless the matrix is symmetric and definite, of either sign.
    fn by_cholesky(&self, a: Rows) -> Result<Option<Factors>> {
        let Some(sign) = a.sign_of_diagonal().filter(|_| a.is_symmetric()) else { return Ok(None) };
        let (pattern, side) = (a.transposed_pattern(), Side::Lower);
        let analyse = || factorize_symbolic_cholesky(pattern, side, Default::default(), Default::default());
        let symbolic = self.cholesky.get_or_init(|| analyse().map(Arc::new)).clone().map_err(too_large)?;

        let values: Vec<_> = a.values.iter().map(|value| sign * value).collect();
        let (positive, mut lower) = (SparseColMatRef::new(pattern, &values), filled(0.0, symbolic.len_val())?);
        let mut memory = workspace(symbolic.factorize_numeric_llt_scratch::<f64>(SERIAL, Default::default()))?;
        let (stack, unchanged) = (MemStack::new(&mut memory), Default::default());
        if symbolic
            .factorize_numeric_llt(&mut lower, positive, side, unchanged, SERIAL, stack, Default::default())
            .is_err()
        {
            return Ok(None);
        }
        Ok(Some(Arc::new(move |mut x, _| {
            let mut memory = workspace(symbolic.solve_in_place_scratch::<f64>(x.ncols(), SERIAL))?;
            let stack = MemStack::new(&mut memory);
            LltRef::new(&symbolic, &lower).solve_in_place_with_conj(Conj::No, x.as_mut(), SERIAL, stack);
            faer::zip!(x).for_each(|faer::unzip!(entry)| *entry *= sign);
            Ok(())
        })))
    }

    fn by_lu(&self, a: Rows) -> Result<Factors> {
        let analyse = || factorize_symbolic_lu(a.transposed_pattern(), Default::default());
        let symbolic = self.lu.get_or_init(|| analyse().map(Arc::new)).clone().map_err(too_large)?;

        let (transpose, mut numeric) = (SparseColMatRef::new(a.transposed_pattern(), a.values), NumericLu::new());
        let mut memory = workspace(symbolic.factorize_numeric_lu_scratch::<f64>(SERIAL, Default::default()))?;
        let stack = MemStack::new(&mut memory);
        match symbolic.factorize_numeric_lu(&mut numeric, transpose, SERIAL, stack, Default::default()) {
            Ok(_) => {}
            Err(LuError::SymbolicSingular { .. }) => return Err(singular()),
            Err(LuError::Generic(cause)) => return Err(too_large(cause)),
        }
        Ok(Arc::new(move |x, is_transposed| {
            let mut memory = workspace(symbolic.solve_in_place_scratch::<f64>(x.ncols(), SERIAL))?;
            let (lu, stack) = (LuRef::new_unchecked(&symbolic, &numeric), MemStack::new(&mut memory));
            match is_transposed {
                true => lu.solve_in_place_with_conj(Conj::No, x, SERIAL, stack),
                false => lu.solve_transpose_in_place_with_conj(Conj::No, x, SERIAL, stack),
            }
            Ok(())
        }))
    }
}

impl<'a> Rows<'a> {
    fn order(self) -> usize {
        self.starts.len() - 1
    }

    /// `faer` takes compressed columns, which is what these rows are of the transpose.
    fn transposed_pattern(self) -> SymbolicSparseColMatRef<'a, usize> {
        SymbolicSparseColMatRef::new_checked(self.order(), self.order(), self.starts, None, self.columns)
    }

    fn row(self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        (self.starts[row]..self.starts[row + 1]).map(move |entry| (self.columns[entry], self.values[entry]))
    }

    fn get(self, row: usize, column: usize) -> Option<f64> {
        let start = self.starts[row];
        self.columns[start..self.starts[row + 1]].binary_search(&column).ok().map(|at| self.values[start + at])
    }

    fn is_symmetric(self) -> bool {
        (0..self.order()).all(|row| self.row(row).all(|(column, value)| self.get(column, row) == Some(value)))
    }

    /// The sign that the whole diagonal has, if there is one.
    fn sign_of_diagonal(self) -> Option<f64> {
        let has_sign = |sign: f64, at| self.get(at, at).is_some_and(|value| sign * value > 0.0);
        [1.0, -1.0].into_iter().find(|&sign| (0..self.order()).all(|at| has_sign(sign, at)))
    }

    /// `faer` shows no pivots, so this solves for a probe b, and sees how far |A| |x| exceeds it. A few steps of that
    /// approach the spectral radius of |A| |A⁻¹|: the condition number, whatever the scales of rows and columns.
    fn is_singular(self, factors: &Factors) -> Result<bool> {
        let magnitudes = |x: &[f64]| -> Vec<f64> {
            let of_row = |row| self.row(row).map(|(column, value)| (value * x[column]).abs()).sum();
            (0..self.order()).map(of_row).collect()
        };
        let mut scales = magnitudes(&vec![1.0 / self.order() as f64; self.order()]);
        for _ in 0..3 {
            // Irregular weights, so that no symmetry of the matrix hides a null vector.
            let weight = |at: usize| 0.25 + (at as f64 * std::f64::consts::GOLDEN_RATIO).fract();
            let mut x: Vec<_> = scales.iter().enumerate().map(|(at, scale)| scale * weight(at)).collect();
            factors(MatMut::from_column_major_slice_mut(&mut x, self.order(), 1), false)?;
            let sums = magnitudes(&x);
            if sums.iter().zip(&scales).all(|(sum, scale)| sum / scale < SINGULAR_CONDITION) {
                return Ok(false);
            }
            scales = sums.into_iter().map(|sum| sum / SINGULAR_CONDITION).collect();
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matrices_that_take_turns_keep_their_factors_and_passing_ones_do_not() {
        let factorizer = Factorizer::default();
        let factors =
            |entry: f64| factorizer.factors(Rows { starts: &[0, 1], columns: &[0], values: &[entry] }).unwrap();
        let [first, second, third] = [(); 3].map(|()| [1.0, 2.0].map(factors));
        assert!(second.iter().zip(&third).all(|(earlier, later)| Arc::ptr_eq(earlier, later)));
        assert!(first.iter().all(|passing| Arc::strong_count(passing) == 1));
    }
}

//! Transforms of any length, by `rustfft` and `realfft`, which take a line's parts interleaved.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};
use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};
use smallvec::SmallVec;

use super::lines::Lines;
use super::vector::Float;
use crate::cpu::parallel::try_parallel_ranges;
use crate::cpu::scratch::Scratch;
use crate::cpu::simd::vectorized;
use crate::error::Result;
use crate::ir::Fourier;
use crate::lru::{Footprint, Tally};

/// Longer lines go one at a time, to spare memory.
const MAX_IN_BLOCKS: usize = 1 << 14;

pub(super) enum Plan<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

/// An estimate, since `rustfft` does not tell. A plan has about a twiddle factor for each entry. A large prime factor
/// adds two tables: of its own length by Rader's algorithm, and together as long as the scratch by Bluestein's.
impl<T: Float> Footprint for Plan<T> {
    fn add_to(&self, tally: &mut Tally) {
        let length = match self {
            Self::Complex(plan) => plan.len(),
            Self::FromReal(plan) => plan.len(),
            Self::ToReal(plan) => plan.len(),
        };
        let tables = self.scratch_len().max(2 * without_small_factors(length));
        tally.add((length + tables) * size_of::<Complex<T>>());
    }
}

/// The product of the prime factors for which `rustfft` has no butterfly.
fn without_small_factors(mut length: usize) -> usize {
    for factor in 2..32 {
        while length > 1 && length.is_multiple_of(factor) {
            length /= factor;
        }
    }
    length
}

impl<T: Float> Plan<T> {
    pub fn new(kind: Fourier, length: usize) -> Self {
        match kind {
            Fourier::Forward => Self::Complex(FftPlanner::new().plan_fft_forward(length)),
            Fourier::Backward => Self::Complex(FftPlanner::new().plan_fft_inverse(length)),
            Fourier::FromReal => Self::FromReal(RealFftPlanner::new().plan_fft_forward(length)),
            Fourier::ToReal(_) => Self::ToReal(RealFftPlanner::new().plan_fft_inverse(length)),
        }
    }

    /// # Safety
    /// The arrays have `count` lines of the plan's lengths, and are in place. Nothing else uses the targets'.
    pub unsafe fn run(&self, sources: &[Lines<T>], targets: &[Lines<T>], count: usize) -> Result<()> {
        let [in_line, out_line] = [sources, targets].map(|parts| parts.len() * parts[0].len);
        let block = if in_line <= MAX_IN_BLOCKS { T::LANES.min(count) } else { 1 };
        try_parallel_ranges(count.div_ceil(block), block * (in_line + out_line), &|blocks| {
            let (mut input, mut output) = (Scratch::new(block * in_line)?, Scratch::new(block * out_line)?);
            let mut scratch = Scratch::new(self.scratch_len())?;
            for lines in blocks.map(|at| at * block..count.min((at + 1) * block)) {
                let (input, output) = (&mut input[..lines.len() * in_line], &mut output[..lines.len() * out_line]);
                // SAFETY: the lines exist, and each goes to one task.
                unsafe {
                    copy::<T, false>(sources, lines.clone(), input);
                    self.process(input, output, &mut scratch);
                    copy::<T, true>(targets, lines, output);
                }
            }
            Ok(())
        })
    }

    fn scratch_len(&self) -> usize {
        match self {
            Self::Complex(plan) => plan.get_outofplace_scratch_len(),
            Self::FromReal(plan) => plan.get_scratch_len(),
            Self::ToReal(plan) => plan.get_scratch_len(),
        }
    }

    /// Transforms whole lines, which lie one after another with their parts interleaved. It spoils the input.
    fn process(&self, input: &mut [T], output: &mut [T], scratch: &mut [Complex<T>]) {
        const FITS: &str = "the buffers have the plan's lengths, and the real bins are real";
        match self {
            Self::Complex(plan) => {
                plan.process_outofplace_with_scratch(cast_slice_mut(input), cast_slice_mut(output), scratch);
            }
            Self::FromReal(plan) => {
                let spectra = cast_slice_mut(output).chunks_exact_mut(plan.complex_len());
                for (line, bins) in input.chunks_exact_mut(plan.len()).zip(spectra) {
                    plan.process_with_scratch(line, bins, scratch).expect(FITS);
                }
            }
            Self::ToReal(plan) => {
                let spectra = cast_slice_mut::<_, Complex<T>>(input).chunks_exact_mut(plan.complex_len());
                for (bins, line) in spectra.zip(output.chunks_exact_mut(plan.len())) {
                    bins[0].im = T::zero();
                    if line.len().is_multiple_of(2) {
                        bins[line.len() / 2].im = T::zero();
                    }
                    plan.process_with_scratch(bins, line, scratch).expect(FITS);
                }
            }
        }
    }
}

/// Copies at most `T::LANES` lines from their `parts` into `buffer`, or back if it `STORES`.
///
/// # Safety
/// The lines exist, and their arrays are in place. No other thread uses those that are stored to.
unsafe fn copy<T: Float, const STORES: bool>(parts: &[Lines<T>], lines: Range<usize>, buffer: &mut [T]) {
    // SAFETY: the caller vouches for the lines.
    unsafe {
        match parts {
            [re, im] => copy_entries::<T, STORES, 2>([re, im], lines, buffer),
            _ => copy_entries::<T, STORES, 1>([&parts[0]], lines, buffer),
        }
    }
}

unsafe fn copy_entries<T: Float, const STORES: bool, const PARTS: usize>(
    parts: [&Lines<T>; PARTS],
    lines: Range<usize>,
    buffer: &mut [T],
) where
    [T; PARTS]: Pod,
{
    let (len, steps) = (parts[0].len, parts.map(|part| part.step));
    let firsts: SmallVec<[_; 16]> = lines.map(|line| parts.map(|part| part.first_of(line))).collect();
    let entries: &mut [[T; PARTS]] = cast_slice_mut(buffer);
    vectorized(
        #[inline(always)]
        || {
            let exchange = |entry: &mut [T; PARTS], firsts: [*mut T; PARTS], steps: [isize; PARTS], at: usize| {
                for part in 0..PARTS {
                    // SAFETY: `at` is less than the length of the line.
                    unsafe {
                        let place = firsts[part].offset(at as isize * steps[part]);
                        if STORES { *place = entry[part] } else { entry[part] = *place }
                    }
                }
            };
            if steps == [1; PARTS] {
                for (line, &firsts) in entries.chunks_exact_mut(len).zip(&firsts) {
                    line.iter_mut().enumerate().for_each(|(at, entry)| exchange(entry, firsts, [1; PARTS], at));
                }
            } else {
                for at in 0..len {
                    for (line, &firsts) in firsts.iter().enumerate() {
                        exchange(&mut entries[line * len + at], firsts, steps, at);
                    }
                }
            }
        },
    );
}

//! Fourier transforms along one dimension. Each line is worked on in f64, whatever its dtype.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice_mut};
use num_complex::Complex64;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};
use smallvec::SmallVec;

use super::array::Array;
use super::elementwise::converted;
use super::layout;
use super::parallel::{Address, parallel_ranges};
use super::simd::vectorized;
use super::tiles::{Axes, Axis, merged, offsets_at};
use crate::error::{Result, lock};
use crate::ir::{DType, Fourier, Type, known};

/// How many lines are copied together. Columns that lie side by side then use whole cache lines.
const BLOCK: usize = 8;
/// Longer lines go one at a time, to spare memory.
const LONGEST_IN_BLOCKS: usize = 1 << 14;
const KEPT_PLANS: usize = 32;

#[derive(Clone)]
enum Plan {
    Complex(Arc<dyn Fft<f64>>),
    FromReal(Arc<dyn RealToComplex<f64>>),
    ToReal(Arc<dyn ComplexToReal<f64>>),
}

/// The latest used comes last. A planner would keep every length that it has ever seen.
static PLANS: Mutex<Vec<((Fourier, usize), Plan)>> = Mutex::new(Vec::new());

impl Plan {
    /// For lines of `len` elements.
    fn cached(kind: Fourier, len: usize) -> Self {
        let mut plans = lock(&PLANS);
        let plan = match plans.iter().rposition(|(key, _)| *key == (kind, len)) {
            Some(at) => plans.remove(at).1,
            None => match kind {
                Fourier::Forward => Self::Complex(FftPlanner::new().plan_fft_forward(len)),
                Fourier::Backward => Self::Complex(FftPlanner::new().plan_fft_inverse(len)),
                Fourier::FromReal => Self::FromReal(RealFftPlanner::new().plan_fft_forward(len)),
                Fourier::ToReal(len) => Self::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
            },
        };
        if plans.len() == KEPT_PLANS {
            plans.remove(0);
        }
        plans.push(((kind, len), plan.clone()));
        plan
    }

    fn scratch_len(&self) -> usize {
        match self {
            Self::Complex(plan) => plan.get_outofplace_scratch_len(),
            Self::FromReal(plan) => plan.get_scratch_len(),
            Self::ToReal(plan) => plan.get_scratch_len(),
        }
    }

    /// Transforms whole lines, which lie one after another with their parts interleaved. It spoils the input.
    fn run(&self, input: &mut [f64], output: &mut [f64], scratch: &mut [Complex64]) {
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
                let spectra = cast_slice_mut::<_, Complex64>(input).chunks_exact_mut(plan.complex_len());
                for (bins, line) in spectra.zip(output.chunks_exact_mut(plan.len())) {
                    bins[0].im = 0.0;
                    if line.len().is_multiple_of(2) {
                        bins[line.len() / 2].im = 0.0;
                    }
                    plan.process_with_scratch(bins, line, scratch).expect(FITS);
                }
            }
        }
    }
}

/// The lines of an array of f64.
struct Lines {
    start: Address<f64>,
    len: usize,
    step: isize,
    across: Axes<1>,
}

impl Lines {
    fn new(start: *const u8, array: &Array, dim: usize) -> Self {
        let others = array.layout().dims().enumerate().filter(|&(at, _)| at != dim);
        Self {
            start: Address::new(start.cast()),
            len: array.shape()[dim],
            step: array.layout().strides[dim],
            across: merged(others.map(|(_, (len, stride))| Axis { len, strides: [stride] })),
        }
    }

    fn first_of(&self, line: usize) -> *mut f64 {
        self.start.at(offsets_at(&self.across, line)[0])
    }
}

/// Copies at most `BLOCK` lines from their `parts` into `buffer`, or back if it `STORES`.
///
/// # Safety
/// The lines exist, and their arrays are in place. No other thread uses those that are stored to.
unsafe fn copy<const STORES: bool>(parts: &[Lines], lines: Range<usize>, buffer: &mut [f64]) {
    // SAFETY: the caller vouches for the lines.
    unsafe {
        match parts {
            [re, im] => copy_entries::<STORES, 2>([re, im], lines, buffer),
            _ => copy_entries::<STORES, 1>([&parts[0]], lines, buffer),
        }
    }
}

unsafe fn copy_entries<const STORES: bool, const PARTS: usize>(
    parts: [&Lines; PARTS],
    lines: Range<usize>,
    buffer: &mut [f64],
) where
    [f64; PARTS]: Pod,
{
    let (len, steps) = (parts[0].len, parts.map(|part| part.step));
    let firsts: SmallVec<[_; BLOCK]> = lines.map(|line| parts.map(|part| part.first_of(line))).collect();
    let entries: &mut [[f64; PARTS]] = cast_slice_mut(buffer);
    vectorized(
        #[inline(always)]
        || {
            let exchange = |entry: &mut [f64; PARTS], firsts: [*mut f64; PARTS], steps: [isize; PARTS], at: usize| {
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

/// The results are row-major.
pub(super) fn run(kind: Fourier, dim: usize, operands: &[Cow<Array>], types: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    let shape = known(&types[0].shape).ok_or_else(layout::escaped_size)?;
    let mut results = types.iter().map(|_| Array::unfilled(DType::F64, shape)).collect::<Result<SmallVec<[_; 2]>>>()?;
    if !shape.contains(&0) {
        let operands = operands.iter().map(|x| converted(x, DType::F64)).collect::<Result<SmallVec<[_; 2]>>>()?;
        let sources: SmallVec<[_; 2]> = operands.iter().map(|x| Lines::new(x.as_ptr(), x, dim)).collect();
        let targets: SmallVec<[_; 2]> = results.iter_mut().map(|y| Lines::new(y.as_mut_ptr(), y, dim)).collect();
        let (plan, count) = (Plan::cached(kind, sources[0].len), shape.iter().product::<usize>() / shape[dim]);
        // SAFETY: each array has this many lines and stays in place, and the results are new.
        unsafe { transform(&plan, &sources, &targets, count) };
    }
    results.iter().map(|result| converted(result, types[0].dtype)).collect()
}

/// # Safety
/// As for `copy`, for the lines `0..count`.
unsafe fn transform(plan: &Plan, sources: &[Lines], targets: &[Lines], count: usize) {
    let [in_line, out_line] = [sources, targets].map(|parts| parts.len() * parts[0].len);
    let block = if in_line <= LONGEST_IN_BLOCKS { BLOCK.min(count) } else { 1 };
    parallel_ranges(count.div_ceil(block), block * (in_line + out_line), &|blocks| {
        let (mut input, mut output) = (vec![0.0; block * in_line], vec![0.0; block * out_line]);
        let mut scratch = vec![Complex64::ZERO; plan.scratch_len()];
        for lines in blocks.map(|at| at * block..count.min((at + 1) * block)) {
            let (input, output) = (&mut input[..lines.len() * in_line], &mut output[..lines.len() * out_line]);
            // SAFETY: the lines exist, and each goes to one task.
            unsafe {
                copy::<false>(sources, lines.clone(), input);
                plan.run(input, output, &mut scratch);
                copy::<true>(targets, lines, output);
            }
        }
    });
}

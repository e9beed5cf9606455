//! Transforms of several short lines at once, one in each lane of a vector, for lengths whose prime factors are small.
//!
//! `rustfft` takes one line at a time with its parts interleaved, and for short columns the copies to and from that
//! form cost more than the transform. Here the parts stay apart, and columns that lie side by side load as they are.

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

use bytemuck::Zeroable;
use num_complex::{Complex, Complex64};
use pulp::{Simd, WithSimd};

use super::lines::Lines;
use super::vector::{Entry, Float, Lanes, Piece};
use crate::cpu::parallel::try_parallel_ranges;
use crate::cpu::scratch::Scratch;
use crate::cpu::simd::instruction_set;
use crate::error::Result;
use crate::ir::Fourier;
use crate::lru::{Footprint, Tally};

/// A round for a prime takes about as many multiplications for each entry. Beyond this, a convolution is quicker.
const MAX_RADIX: usize = 127;

pub(super) struct Plan<T> {
    kind: Fourier,
    /// exp(-2πi k / n) for each k below n, the length of the signal.
    roots: Vec<Complex<T>>,
    /// The prime factors of the number of entries, ascending, which is the order of their rounds.
    radices: Vec<usize>,
    /// Each position with its digits in those radices reversed. A real signal is half as many complex numbers: its pairs.
    reversed: Vec<usize>,
}

impl<T> Footprint for Plan<T> {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(size_of_val(&self.roots[..]) + size_of_val(&self.reversed[..]));
    }
}

impl<T: Float> Plan<T> {
    /// Whether `count` signals of this length are best transformed here. Where the points of each are adjacent, `rustfft`
    /// is quicker once the work outgrows the first cache.
    pub fn suits(kind: Fourier, length: usize, count: usize, are_adjacent: bool) -> bool {
        let longest = if are_adjacent { 256 } else { 2048 };
        let has_pairs = matches!(kind, Fourier::Forward | Fourier::Backward) || length.is_multiple_of(2);
        count >= T::LANES / 2 && (3..=longest).contains(&length) && has_pairs && small_factors(length).is_some()
    }

    pub fn new(kind: Fourier, length: usize) -> Self {
        // Whole quarter turns are exact.
        let turns = [Complex64::ONE, -Complex64::I, -Complex64::ONE, Complex64::I];
        let root =
            |k: usize| turns[4 * k / length] * Complex64::cis(-FRAC_PI_2 * (4 * k % length) as f64 / length as f64);
        let roots = (0..length).map(root).map(|root| Complex::new(T::rounded(root.re), T::rounded(root.im)));
        let count = if matches!(kind, Fourier::Forward | Fourier::Backward) { length } else { length / 2 };
        let radices = small_factors(count).expect("the length suits");
        let move_digit = |(place, rest): (usize, usize), radix: &usize| (place * radix + rest % radix, rest / radix);
        let reversed = (0..count).map(|at| radices.iter().rfold((0, at), move_digit).0).collect();
        Self { kind, roots: roots.collect(), radices, reversed }
    }

    /// # Safety
    /// The arrays have `count` lines of the plan's lengths, and are in place. Nothing else uses the targets'.
    pub unsafe fn run(&self, sources: &[Lines<T>], targets: &[Lines<T>], count: usize) -> Result<()> {
        try_parallel_ranges(count.div_ceil(T::LANES), 32 * self.reversed.len(), &|blocks| {
            let mut scratch = Scratch::new(self.roots.len() + 1)?;
            for first in blocks.map(|block| block * T::LANES) {
                // SAFETY: the lines exist, and each goes to one task.
                unsafe { self.run_block(sources, targets, first..count.min(first + T::LANES), &mut scratch) };
            }
            Ok(())
        })
    }

    /// # Safety
    /// The lines exist, have the plan's lengths, and their arrays are in place. No other thread uses the targets'.
    unsafe fn run_block(&self, sources: &[Lines<T>], targets: &[Lines<T>], lines: Range<usize>, scratch: &mut [Entry]) {
        let (work, bins) = scratch.split_at_mut(self.reversed.len());
        let reversed = &self.reversed[..];
        // A backward transform is a forward one with the parts swapped.
        let swap = usize::from(self.kind == Fourier::Backward);
        let store_parts = |entries: &mut [Entry]| {
            for (part, target) in targets.iter().enumerate() {
                // SAFETY: the caller vouches for the lines.
                unsafe {
                    target.exchange::<true>(lines.clone(), entries.as_flattened_mut(), |at| 2 * at + (part ^ swap))
                };
            }
        };
        // SAFETY: as above.
        unsafe {
            match self.kind {
                Fourier::Forward | Fourier::Backward => {
                    for (part, source) in sources.iter().enumerate() {
                        let place = |at: usize| 2 * reversed[at] + (part ^ swap);
                        source.exchange::<false>(lines.clone(), work.as_flattened_mut(), place);
                    }
                    self.pass(Pass::Butterflies(work));
                    store_parts(work);
                }
                Fourier::FromReal => {
                    let place = |at: usize| 2 * reversed[at / 2] + at % 2;
                    sources[0].exchange::<false>(lines.clone(), work.as_flattened_mut(), place);
                    self.pass(Pass::Butterflies(work));
                    self.pass(Pass::Untangle { pairs: work, bins });
                    make_edges_real(bins);
                    store_parts(bins);
                }
                Fourier::ToReal(_) => {
                    for (part, source) in sources.iter().enumerate() {
                        source.exchange::<false>(lines.clone(), bins.as_flattened_mut(), |at| 2 * at + part);
                    }
                    make_edges_real(bins);
                    self.pass(Pass::Tangle { bins, pairs: work });
                    self.pass(Pass::Butterflies(work));
                    targets[0].exchange::<true>(lines.clone(), work.as_flattened_mut(), |at| at ^ 1);
                }
            }
        }
    }

    fn pass(&self, pass: Pass) {
        instruction_set().dispatch(Running(self, pass));
    }

    /// The forward transform, in place, of entries in reversed order. Each round joins several transforms to one.
    #[inline(always)]
    fn butterflies<S: Simd>(&self, piece: Piece<S>, entries: &mut [Entry]) {
        let (mut len, twos) = (1, entries.len().trailing_zeros());
        if twos % 2 == 1 {
            for [first, second] in entries.as_chunks_mut().0 {
                let (a, b) = (piece.of::<T>(first), piece.of::<T>(second));
                (a + b).put(first);
                (a - b).put(second);
            }
            len = 2;
        }
        while len < 1 << twos {
            let step = self.roots.len() / (4 * len);
            for block in entries.chunks_exact_mut(4 * len) {
                for k in 0..len {
                    let (a, mut b) = (piece.of::<T>(&block[k]), piece.of::<T>(&block[k + len]));
                    let (mut c, mut d) = (piece.of::<T>(&block[k + 2 * len]), piece.of::<T>(&block[k + 3 * len]));
                    if k > 0 {
                        b = b * self.roots[2 * k * step];
                        c = c * self.roots[k * step];
                        d = d * self.roots[3 * k * step];
                    }
                    let (sums, differences) = ([a + b, c + d], [a - b, (c - d).over_i()]);
                    (sums[0] + sums[1]).put(&mut block[k]);
                    (differences[0] + differences[1]).put(&mut block[k + len]);
                    (sums[0] - sums[1]).put(&mut block[k + 2 * len]);
                    (differences[0] - differences[1]).put(&mut block[k + 3 * len]);
                }
            }
            len *= 4;
        }
        for &radix in &self.radices[twos as usize..] {
            // The commonest get code of their own, which keeps a butterfly in registers.
            match radix {
                3 => self.odd_round::<S, 1>(piece, entries, len, 3),
                5 => self.odd_round::<S, 2>(piece, entries, len, 5),
                _ => self.odd_round::<S, { MAX_RADIX / 2 }>(piece, entries, len, radix),
            }
            len *= radix;
        }
    }

    /// Joins `radix` transforms of length `len` at a time. Terms j and `radix` - j have conjugate factors, so their sum
    /// takes the cosine and their difference the sine. There are at most `PAIRS` such pairs.
    #[inline(always)]
    fn odd_round<S: Simd, const PAIRS: usize>(&self, piece: Piece<S>, entries: &mut [Entry], len: usize, radix: usize) {
        let (turn, step) = (self.roots.len() / radix, self.roots.len() / (radix * len));
        let mut pairs = [[piece.of::<T>(&entries[0]); 2]; PAIRS];
        let pairs = &mut pairs[..radix / 2];
        for block in entries.chunks_exact_mut(radix * len) {
            for k in 0..len {
                let first = piece.of::<T>(&block[k]);
                let mut total = first;
                for (j, pair) in (1..).zip(&mut *pairs) {
                    let (mut a, mut b) = (piece.of::<T>(&block[k + j * len]), piece.of(&block[k + (radix - j) * len]));
                    if k > 0 {
                        (a, b) = (a * self.roots[j * k * step], b * self.roots[(radix - j) * k * step]);
                    }
                    *pair = [a + b, (b - a).over_i()];
                    total = total + pair[0];
                }
                total.put(&mut block[k]);
                for bin in 1..=radix / 2 {
                    let (root, mut angle) = (self.roots[bin * turn], bin);
                    let (mut even, mut odd) = (first + pairs[0][0].scaled(root.re), pairs[0][1].scaled(root.im));
                    for &[sum, difference] in &pairs[1..] {
                        angle = if angle + bin < radix { angle + bin } else { angle + bin - radix };
                        let root = self.roots[angle * turn];
                        (even, odd) = (even + sum.scaled(root.re), odd + difference.scaled(root.im));
                    }
                    (even + odd).put(&mut block[k + bin * len]);
                    (even - odd).put(&mut block[k + (radix - bin) * len]);
                }
            }
        }
    }

    /// The bins of a real signal, from the transform of its pairs. That holds those of its even and its odd entries.
    #[inline(always)]
    fn untangle<S: Simd>(&self, piece: Piece<S>, pairs: &[Entry], bins: &mut [Entry]) {
        let half = pairs.len();
        for k in 0..=half / 2 {
            let (a, b) = (
                piece.of::<T>(&pairs[k]).halved(),
                piece.of::<T>(&pairs[if k == 0 { 0 } else { half - k }]).conj().halved(),
            );
            let (even, odd) = (a + b, (a - b).over_i() * self.roots[k]);
            (even - odd).conj().put(&mut bins[half - k]);
            (even + odd).put(&mut bins[k]);
        }
    }

    /// The other way, with the parts swapped and the digits reversed, as a backward transform takes them.
    #[inline(always)]
    fn tangle<S: Simd>(&self, piece: Piece<S>, bins: &[Entry], pairs: &mut [Entry]) {
        let half = pairs.len();
        for k in 0..=half / 2 {
            let (a, b) = (piece.of::<T>(&bins[k]), piece.of::<T>(&bins[half - k]).conj());
            let (even, odd) = (a + b, (a - b).over_i() * self.roots[k].conj());
            (even + odd).conj().swapped().put(&mut pairs[self.reversed[if k == 0 { 0 } else { half - k }]]);
            (even - odd).swapped().put(&mut pairs[self.reversed[k]]);
        }
    }
}

/// The prime factors of a length, ascending, unless one is above `MAX_RADIX`.
fn small_factors(mut length: usize) -> Option<Vec<usize>> {
    let mut factors = vec![];
    for factor in 2..=MAX_RADIX {
        while length > 1 && length.is_multiple_of(factor) {
            factors.push(factor);
            length /= factor;
        }
    }
    (length == 1).then_some(factors)
}

/// The first and the last bin are their own mirror images.
fn make_edges_real(bins: &mut [Entry]) {
    for edge in [0, bins.len() - 1] {
        bins[edge][1] = Lanes::zeroed();
    }
}

enum Pass<'a> {
    Butterflies(&'a mut [Entry]),
    Untangle { pairs: &'a [Entry], bins: &'a mut [Entry] },
    Tangle { bins: &'a [Entry], pairs: &'a mut [Entry] },
}

struct Running<'a, T>(&'a Plan<T>, Pass<'a>);

impl<T: Float> WithSimd for Running<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self(plan, mut pass) = self;
        for piece in Piece::all::<T>(simd) {
            match &mut pass {
                Pass::Butterflies(entries) => plan.butterflies(piece, entries),
                Pass::Untangle { pairs, bins } => plan.untangle(piece, pairs, bins),
                Pass::Tangle { bins, pairs } => plan.tangle(piece, bins, pairs),
            }
        }
    }
}

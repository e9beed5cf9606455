//! Transforms of several short lines at once, one in each lane of a vector, for lengths that are powers of two.
//!
//! `rustfft` takes one line at a time with its parts interleaved, and for short columns the copies to and from that
//! form cost more than the transform. Here the parts stay apart, and columns that lie side by side load as they are.

use std::f64::consts::TAU;

use num_complex::Complex64;
use pulp::{Simd, WithSimd};

use super::lines::{LANES, Lines};
use super::vector::{Entry, Piece};
use crate::cpu::parallel::parallel_ranges;
use crate::cpu::simd::instruction_set;
use crate::ir::Fourier;
use crate::lru::{Footprint, Tally};

pub(super) struct Plan {
    kind: Fourier,
    /// exp(-2πi k / n) for each k below n, the length of the signal.
    roots: Vec<Complex64>,
    /// Each position with its bits reversed. A real signal is half as many complex numbers: its pairs.
    reversed: Vec<usize>,
}

impl Footprint for Plan {
    fn add_to(&self, tally: &mut Tally) {
        self.roots.add_to(tally);
        self.reversed.add_to(tally);
    }
}

impl Plan {
    /// Whether `count` signals of this length are best transformed here. Where the points of each are adjacent, `rustfft`
    /// is quicker but for the shortest.
    pub fn suits(length: usize, count: usize, are_adjacent: bool) -> bool {
        let longest = if are_adjacent { 8 } else { 1024 };
        length.is_power_of_two() && (4..=longest).contains(&length) && count >= LANES / 2
    }

    pub fn new(kind: Fourier, length: usize) -> Self {
        // Whole quarter turns are exact.
        let (quarter, turns) = (length / 4, [Complex64::ONE, -Complex64::I, -Complex64::ONE, Complex64::I]);
        let root = |k: usize| turns[k / quarter] * Complex64::cis(-TAU * (k % quarter) as f64 / length as f64);
        let count = if matches!(kind, Fourier::Forward | Fourier::Backward) { length } else { length / 2 };
        let reversed = (0..count).map(|at| at.reverse_bits() >> (usize::BITS - count.ilog2()));
        Self { kind, roots: (0..length).map(root).collect(), reversed: reversed.collect() }
    }

    /// # Safety
    /// The arrays have `count` lines of the plan's lengths, and are in place. Nothing else uses the targets'.
    pub unsafe fn run(&self, sources: &[Lines], targets: &[Lines], count: usize) {
        parallel_ranges(count.div_ceil(LANES), 8 * LANES * self.reversed.len(), &|blocks| {
            let mut scratch = vec![Entry::default(); self.roots.len() + 1];
            for block in blocks {
                let lines = std::array::from_fn(|lane| (block * LANES + lane).min(count - 1));
                // SAFETY: the lines exist, and each goes to one task.
                unsafe { self.run_block(sources, targets, lines, &mut scratch) };
            }
        });
    }

    /// Transforms these lines, of which some may be the same.
    ///
    /// # Safety
    /// The lines exist, have the plan's lengths, and their arrays are in place. No other thread uses the targets'.
    unsafe fn run_block(&self, sources: &[Lines], targets: &[Lines], lines: [usize; LANES], scratch: &mut [Entry]) {
        let (work, bins) = scratch.split_at_mut(self.reversed.len());
        let reversed = &self.reversed[..];
        // SAFETY: the caller vouches for the lines.
        unsafe {
            match self.kind {
                Fourier::Forward | Fourier::Backward => {
                    let (re, im) = if self.kind == Fourier::Forward { (0, 1) } else { (1, 0) };
                    sources[re].load(lines, |at, lanes| work[reversed[at]].re = lanes);
                    sources[im].load(lines, |at, lanes| work[reversed[at]].im = lanes);
                    self.pass(Pass::Butterflies(work));
                    targets[re].store(lines, |at| work[at].re);
                    targets[im].store(lines, |at| work[at].im);
                }
                Fourier::FromReal => {
                    sources[0].load(lines, |at, lanes| {
                        let pair = &mut work[reversed[at / 2]];
                        if at % 2 == 0 { pair.re = lanes } else { pair.im = lanes }
                    });
                    self.pass(Pass::Butterflies(work));
                    self.pass(Pass::Untangle { pairs: work, bins });
                    make_edges_real(bins);
                    targets[0].store(lines, |at| bins[at].re);
                    targets[1].store(lines, |at| bins[at].im);
                }
                Fourier::ToReal(_) => {
                    sources[0].load(lines, |at, lanes| bins[at].re = lanes);
                    sources[1].load(lines, |at, lanes| bins[at].im = lanes);
                    make_edges_real(bins);
                    self.pass(Pass::Tangle { bins, pairs: work });
                    self.pass(Pass::Butterflies(work));
                    targets[0].store(lines, |at| if at % 2 == 0 { work[at / 2].im } else { work[at / 2].re });
                }
            }
        }
    }

    fn pass(&self, pass: Pass) {
        instruction_set().dispatch(Running(self, pass));
    }

    /// The forward transform, in place, of entries in bit-reversed order. Each round joins four transforms to one.
    #[inline(always)]
    fn butterflies<S: Simd>(&self, piece: Piece<S>, entries: &mut [Entry]) {
        let mut len = 1;
        if entries.len().ilog2() % 2 == 1 {
            for [first, second] in entries.as_chunks_mut().0 {
                let (a, b) = (piece.of(first), piece.of(second));
                (a + b).put(first);
                (a - b).put(second);
            }
            len = 2;
        }
        while len < entries.len() {
            let step = self.roots.len() / (4 * len);
            for block in entries.chunks_exact_mut(4 * len) {
                for k in 0..len {
                    let (a, mut b) = (piece.of(&block[k]), piece.of(&block[k + len]));
                    let (mut c, mut d) = (piece.of(&block[k + 2 * len]), piece.of(&block[k + 3 * len]));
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
    }

    /// The bins of a real signal, from the transform of its pairs. That holds those of its even and its odd entries.
    #[inline(always)]
    fn untangle<S: Simd>(&self, piece: Piece<S>, pairs: &[Entry], bins: &mut [Entry]) {
        let half = pairs.len();
        for k in 0..=half / 2 {
            let (a, b) = (piece.of(&pairs[k]).halved(), piece.of(&pairs[(half - k) & (half - 1)]).conj().halved());
            let (even, odd) = (a + b, (a - b).over_i() * self.roots[k]);
            (even - odd).conj().put(&mut bins[half - k]);
            (even + odd).put(&mut bins[k]);
        }
    }

    /// The other way, with the parts swapped and the bits reversed, as a backward transform takes them.
    #[inline(always)]
    fn tangle<S: Simd>(&self, piece: Piece<S>, bins: &[Entry], pairs: &mut [Entry]) {
        let half = pairs.len();
        for k in 0..=half / 2 {
            let (a, b) = (piece.of(&bins[k]), piece.of(&bins[half - k]).conj());
            let (even, odd) = (a + b, (a - b).over_i() * self.roots[k].conj());
            (even + odd).conj().swapped().put(&mut pairs[self.reversed[(half - k) & (half - 1)]]);
            (even - odd).swapped().put(&mut pairs[self.reversed[k]]);
        }
    }
}

/// The first and the last bin are their own mirror images.
fn make_edges_real(bins: &mut [Entry]) {
    for edge in [0, bins.len() - 1] {
        bins[edge].im = [0.0; LANES];
    }
}

enum Pass<'a> {
    Butterflies(&'a mut [Entry]),
    Untangle { pairs: &'a [Entry], bins: &'a mut [Entry] },
    Tangle { bins: &'a [Entry], pairs: &'a mut [Entry] },
}

struct Running<'a>(&'a Plan, Pass<'a>);

impl WithSimd for Running<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self(plan, mut pass) = self;
        for piece in Piece::all(simd) {
            match &mut pass {
                Pass::Butterflies(entries) => plan.butterflies(piece, entries),
                Pass::Untangle { pairs, bins } => plan.untangle(piece, pairs, bins),
                Pass::Tangle { bins, pairs } => plan.tangle(piece, bins, pairs),
            }
        }
    }
}

//! Fourier transforms, convolutions and pooling.

use gradstack::{Conv, Fft, FftNorm, Pool, prelude::*};

use super::drawer::{Drawer, EXACT, ROUNDS, op};
use crate::data::{re, tame};

/// NaN throughout each line that is not finite. Which of its entries are ∞, NaN or numbers depends on the algorithm,
/// and a later step could turn that into different finite results.
fn whole_lines(spectrum: Tensor, dims: &[usize]) -> Tensor {
    spectrum.isfinite().all_dim(Keep(dims)).if_else(&spectrum, f64::NAN)
}

impl Drawer {
    pub fn fourier(&mut self, x: usize) -> Option<usize> {
        let (shape, length) = (self.shape_of(x), self.size());
        let (d, norm) =
            (self.rng.below(shape.len()), self.rng.pick(&[FftNorm::Backward, FftNorm::Forward, FftNorm::Ortho]));
        (!self.is_integer() && !shape.is_empty()).then_some(())?;
        let all: Vec<usize> = (0..shape.len()).collect();
        match self.rng.below(7) {
            0 => op!(self, ROUNDS, [x], d, norm => whole_lines(x.fft(Fft::along(d).norm(norm)), &[d])),
            1 => op!(self, ROUNDS, [x], d, length => whole_lines(x.ifft(Fft::along(d).length(length)), &[d])),
            2 => {
                op!(self, ROUNDS, [x], d, length, norm => whole_lines(re(x).rfft(Fft::along(d).length(length).norm(norm)), &[d]))
            }
            3 => op!(self, ROUNDS, [x], d, length => whole_lines(x.irfft(length, d), &[d])),
            4 => op!(self, ROUNDS, [x], all => whole_lines(x.fftn(Fft::along(..).norm(FftNorm::Ortho)), &all)),
            5 => op!(self, ROUNDS, [x], shape, all => tame(&whole_lines(re(x).rfftn(..), &all)).irfftn(&shape, ..)),
            _ => op!(self, ROUNDS, [x], d => whole_lines((x.fft(d) * x.flip(d).fft(d).conj()).ifft(d), &[d])),
        }
    }

    pub fn windows(&mut self, x: usize) -> Option<usize> {
        let (shape, outs) = (self.shape_of(x), self.rng.pick(&[1, 2, 5, 9, 17]));
        let [k, stride, padding, dilation] =
            [&[1, 2, 3, 5][..], &[1, 1, 2], &[0, 0, 1], &[1, 1, 2]].map(|from| self.rng.pick(from));
        let before = |back: usize| shape.len().checked_sub(back).map(|at| shape[at]);
        let pool = move || Pool::new([k, k]).stride([stride, 1]).padding([padding, 0]);
        match self.rng.below(7) {
            5 | 6 => {
                let d = (0..shape.len()).max_by_key(|&d| shape[d])?;
                op!(self, ROUNDS, [x], d, k, stride => tame(&x.unfold(d, k, stride)).sum_dim(-1))
            }
            0 | 1 => {
                let w = self.operand(&[outs, before(2)?, k])?;
                op!(self, ROUNDS, [x, w], stride, padding, dilation => {
                    x.conv1d(w, None, Conv::default().stride([stride]).padding([padding]).dilation([dilation]))
                })
            }
            2 => {
                let w = self.operand(&[outs, before(3)?, k, 2])?;
                op!(self, ROUNDS, [x, w], stride, padding => {
                    x.conv2d(w, None, Conv::default().stride([stride, 1]).padding([padding; 2]))
                })
            }
            3 => op!(self, ROUNDS, [x], k, stride, padding => x.unsqueeze(0).avg_pool2d(pool())),
            _ => op!(self, EXACT, [x], k, stride, padding => x.unsqueeze(0).max_pool2d(pool())),
        }
    }
}

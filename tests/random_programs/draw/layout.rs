//! Views of a tensor, and tensors that are assembled from parts: joins, margins, shifts and writes.

use gradstack::{ndarray::SliceInfoElem, prelude::*};

use super::drawer::{Drawer, EXACT, ROUNDS, op};
use crate::data::{Tensors, count, tame};
use crate::program::Flavour;

impl Drawer {
    fn cuts(&mut self, shape: &[usize]) -> Vec<SliceInfoElem> {
        let steps: &[isize] = if matches!(self.program.flavour, Flavour::Stencil | Flavour::Grids) {
            &[1, 1, 1, 1, 1, 2, -1]
        } else {
            &[1, 1, 1, 2, 3, -1, -2]
        };
        let cut = |&n: &usize| {
            let step = self.rng.pick(steps);
            let (start, end) = match self.rng.below(8) {
                0 if n > 0 => return SliceInfoElem::Index(self.rng.below(n) as isize),
                1 => (self.rng.below(n / 2 + 1) as isize, Some((n - self.rng.below(n / 2 + 1)) as isize)),
                2 | 3 => (n.min(1) as isize, None),
                4 if n > 0 => (0, Some(-1)),
                5 if n > 2 => (1, Some(-1)),
                _ => (0, None),
            };
            SliceInfoElem::Slice { start, end, step }
        };
        shape.iter().map(cut).collect()
    }

    pub fn view(&mut self, x: usize) -> Option<usize> {
        let mut shape = self.shape_of(x);
        let (d, e, rank) = (self.rng.below(shape.len()), self.rng.below(shape.len()), shape.len());
        let (size, step, offset) =
            (self.rng.pick(&[1, 2, 3, 5, 8, 17]), self.rng.pick(&[1, 1, 2, 3]), self.rng.below(3) as isize - 1);
        match self.rng.below(12) {
            0 | 1 => {
                let order = self.rng.shuffled((0..rank).collect());
                op!(self, EXACT, [x], order => x.permute(&order))
            }
            2..5 => {
                let cuts = self.cuts(&shape);
                op!(self, EXACT, [x], cuts => x.slice(&cuts))
            }
            5 => op!(self, EXACT, [x], d => x.flip(d)),
            6 => op!(self, EXACT, [x], offset, d, e => x.diagonal_at(offset, d, e)),
            7 | 8 => op!(self, EXACT, [x], d, size, step => x.unfold(d, size, step)),
            9 => {
                let d = self.rng.below(rank + 1);
                shape.insert(d, self.size());
                op!(self, EXACT, [x], d, shape => x.unsqueeze(d).expand(&shape))
            }
            10 => op!(self, EXACT, [x], d, e => x.flatten(d.min(e), d.max(e))),
            _ => {
                let (n, parts) = (count(&shape), self.rng.pick(&[2, 3, 4, 8]));
                let shape = self.rng.shuffled(if n % parts == 0 && n > 0 { vec![parts, n / parts] } else { shape });
                op!(self, EXACT, [x], shape => x.reshape(&shape))
            }
        }
    }

    pub fn assembly(&mut self, x: usize) -> Option<usize> {
        let mut shape = self.shape_of(x);
        let (d, k) = (self.rng.below(shape.len()), self.rng.below(7) as isize - 3);
        let margins: Vec<usize> = (0..2 * (d + 1)).map(|_| self.rng.pick(&[0, 1, 1, 2])).collect();
        match self.rng.below(25) {
            0 | 1 => {
                let widths: Vec<isize> = (0..2 * (d + 1)).map(|_| self.rng.pick(&[0, 0, 1, 1, 2, 7, -1])).collect();
                let value = self.rng.pick(&[0, 0, 1]);
                op!(self, EXACT, [x], widths, value => x.pad(&widths, value))
            }
            2 => {
                *shape.get_mut(d)? = self.size();
                let y = self.operand(&shape)?;
                op!(self, EXACT, [x, y], d => Tensor::cat(&[y.clone(), x.clone(), y.clone()], d))
            }
            3 => {
                let (y, d) = (self.operand(&shape)?, self.rng.below(shape.len() + 1));
                op!(self, EXACT, [x, y], d => Tensor::stack(&[x.clone(), y.clone()], d))
            }
            4 => op!(self, EXACT, [x], k, d => x.roll(k, d) + x),
            5 => op!(self, EXACT, [x], k => x.tril(k)),
            6 => op!(self, EXACT, [x] => x.diag_embed()),
            7 => op!(self, EXACT, [x], d => x.diff(d)),
            8 => {
                let times: Vec<usize> = shape.iter().map(|_| self.rng.pick(&[1, 1, 2, 3])).collect();
                op!(self, EXACT, [x], times => x.repeat(&times))
            }
            9 => op!(self, EXACT, [x], k => (0..x.ndim()).fold(x.clone(), |sum, d| sum + x.roll(k, d) * x.roll(-1, d))),
            10 => op!(self, EXACT, [x], k => (0..x.ndim()).fold(x.clone(), |y, d| y.roll(k + d as isize, d)) * x),
            11 => op!(self, EXACT, [x], margins => x.pad_circular(&margins)),
            12 => op!(self, EXACT, [x], margins => x.pad_reflect(&margins)),
            13 => op!(self, EXACT, [x], margins => x.pad_replicate(&margins)),
            14 => op!(self, EXACT, [x], d => {
                let (n, padded) = (x.size(d), x.movedim(d, -1).pad([1, 1], 0).movedim(-1, d));
                padded.narrow(d, 0, n) * padded.narrow(d, 2, n) + x
            }),
            15 => {
                let (n, parts) = (*shape.get(d)?, self.rng.pick(&[2, 3, 15, 16, 17]));
                let sizes: Vec<usize> = (0..parts).map(|at| (at + 1) * n / parts - at * n / parts).collect();
                op!(self, EXACT, [x], d, sizes => Tensor::cat(&x.split(&sizes, d).into_iter().rev().collect::<Tensors>(), d) * x)
            }
            16 => op!(self, EXACT, [x] => x.fftshift(..)),
            17 => op!(self, ROUNDS, [x], d => tame(x) + x.flip(d)),
            18 => {
                let (y, d) = (self.operand(&shape)?, self.rng.below(shape.len() + 1));
                op!(self, ROUNDS, [x, y], d => Tensor::stack(&[x.clone(), tame(x), y.clone()], d))
            }
            19 => {
                let start = self.rng.below(*shape.get(d)?);
                let len = 1 + self.rng.below(shape[d] - start);
                op!(self, EXACT, [x], d, start, len => {
                    Tensor::cat(&[x.narrow(d, start, 1), x.clone(), -x.narrow(d, 0, len)], d).diff(d)
                })
            }
            20 => {
                shape.push(*shape.last()?);
                op!(self, EXACT, [x], k, shape => {
                    x.diag_embed().roll(k, -1) + x.unsqueeze(-1).expand(&shape).diagonal().unsqueeze(-2)
                })
            }
            _ => {
                let (cuts, how) = (self.cuts(&shape), self.rng.below(4));
                let y = self.partner(self.program.samples[x].slice(&cuts).shape().to_vec().as_slice())?;
                op!(self, EXACT, [x, y], cuts, how => written(x, &cuts, how, y))
            }
        }
    }
}

/// A copy of `x` after a write to a part of it.
fn written(x: &Tensor, cuts: &[SliceInfoElem], how: usize, y: &Tensor) -> Tensor {
    let mut x = x.clone();
    match how {
        0 => x.slice_mut(cuts).assign(y),
        1 => x.slice_mut(cuts).mul_(y),
        2 => x.slice_mut(cuts).add_(y),
        _ => {
            let part = x.slice(cuts);
            x.slice_mut(cuts).assign(part.flip(..) + y);
        }
    }
    x
}

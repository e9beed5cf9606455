//! Random chains of views, joins, writes, reductions and products, over shapes that meet every limit
//! of the compiler: values, gradients and batches of them.

use std::cell::Cell;

use gradstack::{ndarray::SliceInfoElem, prelude::*};

use super::{check, normal};

const SIZES: [usize; 14] = [1, 2, 2, 3, 3, 4, 5, 8, 9, 16, 17, 20, 33, 70];
const MOST_ELEMENTS: usize = 40_000;

/// SplitMix64.
#[derive(Clone, Copy)]
struct Dice(u64);

impl Dice {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (z ^ z >> 31) as usize % count
    }

    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())].clone()
    }

    /// A part of a dimension that is not empty, as its start and length.
    fn part(&mut self, size: usize) -> (usize, usize) {
        let start = self.below(size);
        (start, 1 + self.below(size - start))
    }
}

fn count(x: &Tensor) -> usize {
    x.shape().iter().product()
}

/// An earlier value in this shape: broadcast if that is possible, or else cut from its repeated elements.
fn fitted(dice: &mut Dice, values: &[Tensor], shape: &[usize]) -> Tensor {
    let (x, wanted) = (dice.pick(values), shape.iter().product::<usize>());
    catch(|| x.expand(shape))
        .unwrap_or_else(|_| x.reshape([-1]).repeat([wanted.div_ceil(count(&x))]).narrow(0, 0, wanted).reshape(shape))
}

fn step(dice: &mut Dice, values: &[Tensor]) -> Tensor {
    let x = dice.pick(&values[values.len().saturating_sub(3)..]);
    let x = if x.ndim() == 0 { x.unsqueeze(0) } else { x };
    let (dim, other) = (dice.below(x.ndim()), dice.below(x.ndim()));
    let size = x.shape()[dim];
    let (start, len) = dice.part(size);
    match dice.below(22) {
        0 => x.sin() * fitted(dice, values, x.shape()),
        1 => x.tanh() + x.flip(dim),
        2 => x.gt(x.mean_dim(Keep(dim)) + 0.0123).if_else(&x, fitted(dice, values, x.shape())),
        3 => x.transpose(dim, other),
        4 => x.narrow(dim, start, len),
        5 => x.select(dim, start) - x.select(dim, len - 1).cos(),
        6 => x.flatten(dim.min(other), dim.max(other)),
        7 => x.reshape(x.transpose(dim, other).shape()),
        8 => x.mean_dim(dim),
        9 => x.softmax(dim),
        10 => x.amax_dim(dim) + x.mean(),
        11 => Tensor::cat(&[x.narrow(dim, start, len).cos(), x.clone()], dim),
        12 => Tensor::stack(&[x.clone(), x.sin(), fitted(dice, values, x.shape())], dim),
        13 => x.unfold(dim, len.min(4), 1 + start % 3),
        14 => x.unsqueeze(-1) * fitted(dice, values, &[dice.clone().pick(&SIZES)]),
        15 => x.movedim(dim, -1).matmul(&fitted(dice, values, &[size, dice.clone().pick(&SIZES)])) / size,
        16 => x.unsqueeze(0).t().matmul(&x.unsqueeze(0).cos()) / count(&x),
        17 => {
            x.diag_embed().roll(start as isize, -1)
                + x.unsqueeze(-1).expand([x.shape(), &x.shape()[x.ndim() - 1..]].concat()).diagonal().unsqueeze(-2)
        }
        18 => x.index_select(dim, &tensor![start as i64, 0, len as i64 - 1]),
        19 => scan(&x.at(0), &x, |carry, row| ((carry * row).sin() + 0.5, carry - row.mean())).1,
        which => {
            let (mut written, value) = (x.clone(), fitted(dice, values, x.narrow(dim, start, len).shape()));
            let cut = |at: usize| if at == dim { (start..start + len).into() } else { (..).into() };
            let mut part = written.slice_mut((0..x.ndim()).map(cut).collect::<Vec<SliceInfoElem>>());
            if which == 20 {
                part.assign(value)
            } else {
                part.add_(value)
            };
            written
        }
    }
}

/// The last value, and one from the middle.
fn run(mut dice: Dice, x: &Tensor) -> Vec<Tensor> {
    let mut values = vec![x.clone()];
    for _ in 0..2 + dice.below(8) {
        let fits = Cell::new(false);
        let preview = |values: &Vec<Tensor>| {
            let next = step(&mut { dice }, values);
            fits.set(count(&next) <= MOST_ELEMENTS && next.ndim() <= 5);
        };
        trace(preview).call(&values);
        if fits.get() {
            values.push(step(&mut dice, &values));
        }
        dice.below(2);
    }
    vec![values[values.len() - 1].clone(), dice.pick(&values)]
}

fn check_seed(seed: u64) {
    let mut dice = Dice(seed);
    let mut shape: Vec<usize> = (0..2 + dice.below(3)).map(|_| dice.pick(&SIZES)).collect();
    while shape.iter().product::<usize>() > MOST_ELEMENTS {
        shape.pop();
    }
    let (x, is_mapped) = (normal(seed, &shape, DType::F64), shape[0] <= 20 && dice.below(2) == 0);
    let both = |x: &Tensor| (run(dice, x), grad(|x: &Tensor| run(dice, x)[0].sin().sum()).call(x));
    check(&[x], &|x| if is_mapped { vmap(both).call(&x[0]) } else { both(&x[0]) }.leaves());
}

#[test]
fn compiled_programs_agree_with_eager_ones() {
    let fails = |&seed: &u64| std::panic::catch_unwind(|| check_seed(seed)).is_err();
    assert_eq!((0..600).filter(fails).take(10).collect::<Vec<_>>(), [0; 0], "these seeds fail");
}

//! Random chains of views, joins, writes, indexing, reductions, products, branches and loops, over shapes that
//! meet every limit of the compiler: values, gradients and batches of them. A failing one is shrunk.

use std::cell::Cell;

use gradstack::{ndarray::SliceInfoElem, prelude::*};
use quickcheck::{Arbitrary, Gen, QuickCheck};

use super::{check, normal};

const SIZES: [usize; 14] = [1, 2, 2, 3, 3, 4, 5, 8, 9, 16, 17, 20, 33, 70];
const MOST_ELEMENTS: usize = 40_000;

/// SplitMix64.
#[derive(Clone, Copy, Debug)]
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

/// This many indices below `size`, which follow from the data so that they are not compiled in.
fn indices(x: &Tensor, len: usize, size: usize) -> Tensor {
    let offset = x.detach().reshape([-1]).at(0).gt(0.25).to_dtype(DType::I64);
    (Tensor::arange(0..len as i64) * 7 + offset).remainder(size as i64)
}

/// Halves its argument, and then adds to it, as often as the first entry asks for.
fn repeated(x: &Tensor, term: &Tensor) -> Tensor {
    let times = (x.detach().reshape([-1]).at(0) * 1.7 + 0.0123).abs().clamp(0.0, 3.5);
    while_loop(&(times, x.clone()), |(left, _)| left.gt(0.5), |(left, y)| (left - 1.0, (y * 0.5).sin() + term)).1
}

fn step(dice: &mut Dice, values: &[Tensor]) -> Tensor {
    let x = dice.pick(&values[values.len().saturating_sub(3)..]);
    let x = if x.ndim() == 0 { x.unsqueeze(0) } else { x };
    let (dim, other) = (dice.below(x.ndim()), dice.below(x.ndim()));
    let size = x.shape()[dim];
    let (start, len) = dice.part(size);
    match dice.below(32) {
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
        22 => x.index_select(dim, &indices(&x, dice.pick(&SIZES), size)),
        23 => {
            let index = indices(&x, dice.pick(&SIZES), size);
            x.index_add(dim, &index, &x.index_select(dim, &index.flip(0)).cos())
        }
        24 => {
            let index = x.detach().argmax_dim(Keep(dim));
            x.scatter(dim, &index, &x.gather(dim, &index).sin())
        }
        25 => x.cumsum(dim) / size,
        26 => x.roll(start as isize, dim) - x.roll(-1, other) * x.tanh(),
        27 => cond(&x.reshape([-1]).at(0).gt(0.0123), || x.sin() * x.mean(), || x.cos().flip(dim)),
        28 => repeated(&x, &fitted(dice, values, x.shape())),
        29 => {
            let shared = fitted(dice, values, &x.shape()[1..]);
            vmap(|row: &Tensor| cond(&row.mean().lt(0.0123), || repeated(row, &shared), || row * &shared)).call(&x)
        }
        30 => {
            let shared = fitted(dice, values, &x.shape()[1..]);
            vmap(|row: &Tensor| for_loop(3, row, |i, y| (y * &shared).sin() + y.mean() * i)).call(&x)
        }
        31 => Tensor::cat(&[x.narrow(dim, start, 1), x.clone(), x.narrow(dim, 0, len)], dim).diff(dim).tanh(),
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

/// A program, and the data that it runs on.
#[derive(Clone, Debug)]
pub struct Case {
    pub shape: Vec<usize>,
    /// The dice of each step, so that one can be left out without changing the others.
    steps: Vec<Dice>,
    is_mapped: bool,
    /// What stands in for a few entries of the input.
    special: Option<f64>,
}

impl Arbitrary for Case {
    fn arbitrary(source: &mut Gen) -> Self {
        let mut dice = Dice(u64::arbitrary(source));
        let mut shape: Vec<usize> = (0..2 + dice.below(3)).map(|_| dice.pick(&SIZES)).collect();
        while shape.iter().product::<usize>() > MOST_ELEMENTS {
            shape.pop();
        }
        // Now and then, enough for threads.
        if dice.below(25) == 0 {
            shape = vec![dice.pick(&[1000, 4099]), dice.pick(&[3, 9])];
        }
        let steps = (0..2 + dice.below(7)).map(|_| Dice(dice.below(usize::MAX) as u64)).collect();
        let special =
            (dice.below(5) == 0).then(|| dice.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 1e-310]));
        Self { is_mapped: shape[0] <= 33 && dice.below(2) == 0, shape, steps, special }
    }

    fn shrink(&self) -> Box<dyn Iterator<Item = Self>> {
        let without = |at: usize| Self { steps: [&self.steps[..at], &self.steps[at + 1..]].concat(), ..self.clone() };
        let mut simpler: Vec<Self> = (0..self.steps.len()).map(without).collect();
        simpler.extend(self.is_mapped.then(|| Self { is_mapped: false, ..self.clone() }));
        simpler.extend(self.special.map(|_| Self { special: None, ..self.clone() }));
        Box::new(simpler.into_iter())
    }
}

impl Case {
    /// The last value, and one from the middle.
    pub fn run(&self, x: &Tensor) -> Vec<Tensor> {
        let mut values = vec![x.clone()];
        for &dice in &self.steps {
            let fits = Cell::new(false);
            let preview = |values: &Vec<Tensor>| {
                let next = step(&mut { dice }, values);
                fits.set(count(&next) <= MOST_ELEMENTS && next.ndim() <= 5);
            };
            trace(preview).call(&values);
            if fits.get() {
                values.push(step(&mut { dice }, &values));
            }
        }
        vec![values[values.len() - 1].clone(), values[values.len() / 2].clone()]
    }

    fn agrees(self) {
        let mut x = normal(self.shape.iter().sum::<usize>() as u64, &self.shape, DType::F64);
        if let Some(special) = self.special {
            x = Tensor::arange(0..count(&x) as i64).remainder(37).equal(5).reshape(x.shape()).if_else(special, x);
        }
        let both = |x: &Tensor| (self.run(x), grad(|x: &Tensor| self.run(x)[0].sin().sum()).call(x));
        check(&[x], &|x| if self.is_mapped { vmap(both).call(&x[0]) } else { both(&x[0]) }.leaves());
    }
}

/// `GRADSTACK_PROGRAMS=10000` makes these long stress tests.
fn try_cases<T: Arbitrary + std::fmt::Debug>(seed: u64, property: fn(T)) {
    let cases = std::env::var("GRADSTACK_PROGRAMS").map_or(200, |cases| cases.parse().unwrap());
    QuickCheck::new().rng(Gen::from_size_and_seed(100, seed)).tests(cases).max_tests(cases).quickcheck(property);
}

#[test]
fn compiled_programs_agree_with_eager_ones() {
    try_cases(1, Case::agrees);
}

#[test]
fn more_compiled_programs_agree_with_eager_ones() {
    try_cases(2, Case::agrees);
}

/// Products of three factors and small matrices, at scales that another order of operations could not hold.
#[test]
fn extreme_scales_give_eager_codes_digits() {
    try_cases(3, |seed: u64| {
        let mut dice = Dice(seed);
        let (dtype, range) = dice.pick(&[(DType::F64, 330), (DType::F32, 36)]);
        let mut scaled = |shape: &[usize]| {
            let exponent = dice.pick(&[-3, -2, 0, 2, 3]) * range;
            (normal(dice.below(99) as u64, shape, DType::F64).abs() + 0.5) * 2_f64.powi(exponent)
        };
        let inputs = [scaled(&[20, 20]), scaled(&[20, 20]), scaled(&[20]), scaled(&[2]), scaled(&[2])]
            .map(|x| x.to_dtype(dtype));
        let f = |[a, b, v, p, q]: &[Tensor; 5]| {
            [
                a.matmul(b).matmul(v),
                (a.unsqueeze(2) * v).square().sum(),
                Tensor::cat(&[p.clone(), q.clone()], 0).diag().det(),
            ]
        };
        let least = if dtype == DType::F32 { 1e-30 } else { 1e-290 };
        for (found, expected) in jit(f).call(&inputs).iter().zip(f(&inputs)) {
            let [found, expected] = [found, &expected].map(|x| x.to_dtype(DType::F64).to_vec::<f64>());
            // Where the written order left the range, another may do better.
            let is_near = |(a, b): (&f64, &f64)| !b.is_finite() || b.abs() < least || (a / b - 1.0).abs() < 1e-4;
            assert!(found.iter().zip(&expected).all(is_near), "{found:?} is not {expected:?}");
        }
    });
}

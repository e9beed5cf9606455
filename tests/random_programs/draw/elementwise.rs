//! Functions of one or two operands, entry by entry.

use gradstack::prelude::*;

use super::drawer::{Drawer, EXACT, Lens, ROUNDS, op};
use crate::data::{half, re, tame};
use crate::program::Flavour;

impl Drawer {
    pub fn unary(&mut self, x: usize) -> Option<usize> {
        let n = self.rng.pick(&[2.0, 3.0, 5.0, 8.0, 9.0]);
        if self.program.is_hostile && self.rng.one_in(2) {
            return match self.rng.below(10) {
                0 | 1 => op!(self, EXACT, [x] => x.sqrt()),
                2 => op!(self, EXACT, [x] => x.log()),
                3 => op!(self, EXACT, [x] => x.reciprocal()),
                4 => op!(self, EXACT, [x] => x.isfinite().if_else(x, 0.5)),
                5 => op!(self, EXACT, [x] => x.abs().sqrt()),
                6 => op!(self, EXACT, [x] => x * -0.0),
                7 => op!(self, EXACT, [x] => x.pow(0.5)),
                8 => op!(self, EXACT, [x] => x.asin()),
                _ => op!(self, EXACT, [x] => -x),
            };
        }
        match self.rng.below(28) {
            0 => op!(self, ROUNDS, [x] => x.sin()),
            1 => op!(self, ROUNDS, [x] => tame(x)),
            2 => op!(self, ROUNDS, [x] => tame(x).exp()),
            3 => op!(self, EXACT, [x] => x.square()),
            4 => op!(self, EXACT, [x] => x.relu()),
            5 => op!(self, EXACT, [x] => -x.abs()),
            6 => op!(self, EXACT, [x] => tame(x).sigmoid()),
            7 => op!(self, EXACT, [x] => (tame(x).square() + 1.5).sqrt()),
            8 => op!(self, ROUNDS, [x], n => tame(x).pow(n)),
            9 => op!(self, EXACT, [x] => re(x).gt(0.3).if_else(x.log(), x * 0.5)),
            10 => op!(self, EXACT, [x] => x.clamp(-0.4, 0.6)),
            11 => op!(self, EXACT, [x] => (tame(x) * 0.5).atan()),
            12 => op!(self, EXACT, [x] => x.softplus()),
            13 => op!(self, EXACT, [x] => x.gelu()),
            14 => op!(self, EXACT, [x] => x.conj() * 0.5 + x),
            15 => op!(self, EXACT, [x] => (x.square() + 0.5).lgamma()),
            16 => op!(self, EXACT, [x] => x.log_ndtr()),
            17 => op!(self, EXACT, [x] => x.sinc()),
            18 => op!(self, EXACT, [x] => x.i0e() + x.bessel_j0()),
            19 => op!(self, EXACT, [x] => (x * 3.0).floor() * x),
            20 => op!(self, EXACT, [x] => x.remainder(0.37)),
            21 => op!(self, EXACT, [x] => (tame(x) + 2.0).log()),
            22 => op!(self, EXACT, [x] => (x + 3.0).angle() + (x + 3.0).sgn()),
            23 => op!(self, EXACT, [x] => x.erf()),
            24 => op!(self, ROUNDS, [x] => (tame(x) + 1.5).pow(-1.0)),
            25 => op!(self, EXACT, [x] => Tensor::polar(&re(x), &re(x).cos())),
            _ => op!(self, EXACT, [x] => 1.5 - x),
        }
    }

    pub fn binary(&mut self, x: usize) -> Option<usize> {
        let (y, z) = (self.partner(&self.shape_of(x))?, self.recent());
        let (x, y) = if self.rng.one_in(2) { (x, y) } else { (y, x) };
        let choice = if self.program.flavour == Flavour::Products { self.rng.below(11) } else { self.rng.below(20) };
        match choice {
            0..2 => op!(self, EXACT, [x, y] => x + y),
            2..7 => op!(self, EXACT, [x, y] => x * y),
            7 => op!(self, EXACT, [x, y] => x - y),
            8 if self.program.is_hostile => op!(self, EXACT, [x, y] => x / y),
            8 => op!(self, EXACT, [x, y] => x / (tame(y) + 1.5)),
            9 | 10 => op!(self, EXACT, [x, y] => x.unsqueeze(-1) * y.reshape([-1]).narrow(0, 0, y.size(-1))),
            11 | 12 => op!(self, EXACT, [x, y, z] => half(y).if_else(x, z)),
            13 => op!(self, EXACT, [x, y] => x * (half(x) ^ !half(y))),
            14 => op!(self, EXACT, [x, y] => x.logaddexp(y)),
            15 => op!(self, EXACT, [x, y] => x.maximum(y)),
            16 => op!(self, EXACT, [x, y] => x.hypot(y + 3.0) + x.atan2(y + 3.0)),
            17 => op!(self, ROUNDS, [x, y] => (tame(x) + 1.5).pow(tame(y))),
            18 => {
                op!(self, EXACT, [x, y] => Tensor::complex(&re(x), &re(y)).exp() / Tensor::complex(&re(y), &(re(x) + 3.0)))
            }
            _ => op!(self, EXACT, [x, y] => x.masked_fill(&half(y), 0.25)),
        }
    }

    pub fn integers(&mut self, x: usize) -> Option<usize> {
        let y = self.partner(&self.shape_of(x))?;
        let c = self.rng.pick(&[1, -1, 2, 3, -7, 8, 63, 64, 1000, 1 << 32, -(1 << 40) - 1, i64::MAX, i64::MIN]);
        self.lens = if self.is_integer() { Lens::Own } else { Lens::Integers };
        match self.rng.below(22) {
            0 => op!(self, EXACT, [x, y] => x + y),
            1 => op!(self, EXACT, [x, y] => x * y),
            2 => op!(self, EXACT, [x, y], c => x * c - y),
            3 => op!(self, EXACT, [x], c => x.remainder(c)),
            4 => op!(self, EXACT, [x], c => x.floor_divide(c)),
            5 => op!(self, EXACT, [x, y] => x.remainder(y.equal(0).if_else(5, y))),
            6 => op!(self, EXACT, [x, y] => x.floor_divide(y.equal(0).if_else(5, y))),
            7 => op!(self, EXACT, [x, y] => x.bitwise_xor(y)),
            8 => op!(self, EXACT, [x, y], c => x.bitwise_and(c).bitwise_or(y)),
            9 => op!(self, EXACT, [x, y] => x.bitwise_left_shift(y.remainder(70) - 3)),
            10 => op!(self, EXACT, [x, y] => x.bitwise_right_shift(y.remainder(70) - 3)),
            11 => op!(self, EXACT, [x], c => x.bitwise_right_shift(c) + x.bitwise_left_shift(c)),
            12 => op!(self, EXACT, [x, y] => x.maximum(y) - x.minimum(y) * 3),
            13 => op!(self, EXACT, [x] => -x.abs() + x.sign() + x.relu()),
            14 => op!(self, EXACT, [x, y] => x.lt(y).if_else(x, -y) + x.ge(y)),
            15 => op!(self, EXACT, [x, y] => x.pow(y.remainder(5))),
            16 => op!(self, EXACT, [x] => x.pow(3) + x.square()),
            17 => op!(self, EXACT, [x] => (x.to_dtype(DType::F64) * 1.5).to_dtype(DType::I64)),
            18 => op!(self, EXACT, [x] => x.remainder(1_i64 << 53).to_dtype(DType::F32).to_dtype(DType::I64)),
            19 => op!(self, EXACT, [x, y] => {
                ((half(x) + half(y)) * x.not_equal(y)) | (x.to_dtype(DType::Bool) & !half(x))
            }),
            20 => op!(self, EXACT, [x, y] => x.remainder(1000).to_dtype(DType::F32).lt(y) + x * 2),
            _ => op!(self, EXACT, [x], c => x.clamp(-5, c)),
        }
    }
}

//! Random numbers and tensors, and small functions that serve for every dtype.

use gradstack::prelude::*;

pub type Tensors = Vec<Tensor>;

/// SplitMix64.
pub struct Rng(pub u64);

impl Rng {
    /// One of the independent streams of a seed.
    pub fn of(seed: u64, stream: usize) -> Self {
        Self(Self(seed).next() ^ Self(!(stream as u64)).next())
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    pub fn below(&mut self, n: usize) -> usize {
        (self.next() % n.max(1) as u64) as usize
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.below(n) == 0
    }

    pub fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())].clone()
    }

    pub fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        (1..items.len()).for_each(|at| items.swap(at, self.below(at + 1)));
        items
    }

    /// Integers below 2¹⁵, or multiples of 2⁻¹⁴ in [-1, 1), which both float dtypes hold exactly.
    pub fn tensor(&mut self, shape: &[usize], dtype: DType, is_hostile: bool) -> Tensor {
        if dtype.is_complex() {
            let [re, im] = [(); 2].map(|()| self.tensor(shape, dtype.to_real(), is_hostile));
            return Tensor::complex(&re, &im);
        }
        let n = count(shape);
        if dtype == DType::I64 {
            let edges = [i64::MIN, i64::MAX, -1, 0, 1, 63, 64, 1 << 31, -(1 << 32), (1 << 53) + 1, -(1 << 51) - 1];
            let mut entry = || match is_hostile && self.one_in(2) {
                true if self.one_in(3) => self.next() as i64,
                true => self.pick(&edges),
                false => (self.next() >> 49) as i64,
            };
            return Tensor::from_vec((0..n).map(|_| entry()).collect(), shape).unwrap();
        }
        let rarity = self.pick(&[usize::MAX, usize::MAX, n + 2, n / 3 + 6]);
        let mut entry = || match is_hostile {
            true if self.one_in(rarity) => self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
            true => self.pick(&[0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 0.25, -0.75]),
            false => (self.next() >> 49) as f64 / 16384.0 - 1.0,
        };
        Tensor::from_vec((0..n).map(|_| entry()).collect::<Vec<f64>>(), shape).unwrap().to_dtype(dtype)
    }
}

pub fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// The entries, with the imaginary parts after the real ones.
pub fn numbers(x: &Tensor) -> Vec<f64> {
    match x.dtype() {
        DType::C64 | DType::C128 => [x.real().to_vec(), x.imag().to_vec()].concat(),
        _ => x.to_dtype(DType::F64).to_vec(),
    }
}

/// The bits of all entries, with all NaNs alike.
pub fn bits(xs: &Tensors) -> Vec<u64> {
    let of_float = |x: f64| if x.is_nan() { 1 } else { x.to_bits() };
    let of_tensor = |x: &Tensor| match x.dtype() {
        DType::I64 => x.to_vec::<i64>().into_iter().map(|x| x as u64).collect::<Vec<_>>(),
        _ => numbers(x).into_iter().map(of_float).collect(),
    };
    xs.iter().flat_map(of_tensor).collect()
}

/// The largest finite magnitude.
pub fn largest(x: &Tensor) -> f64 {
    numbers(x).into_iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most))
}

/// Indices below `n`.
pub fn indices(knob: &Tensor, n: usize) -> Tensor {
    knob.remainder(n.max(1))
}

/// Indices from `-n` up to `n`.
pub fn signed(knob: &Tensor, n: usize) -> Tensor {
    indices(knob, 2 * n) - n
}

pub fn re(x: &Tensor) -> Tensor {
    if x.dtype().is_complex() { x.real() } else { x.clone() }
}

/// A mask that is true for about half of the entries.
pub fn half(x: &Tensor) -> Tensor {
    if x.dtype() == DType::I64 { x.remainder(2).equal(1) } else { re(x).gt(0.1) }
}

/// A smooth function that stays bounded, where the dtype has any.
pub fn tame(x: &Tensor) -> Tensor {
    match x.dtype() {
        DType::I64 => x.clone(),
        dtype if dtype.is_complex() => x / ((x * x.conj()).real() + 1.0).sqrt(),
        _ => x.tanh(),
    }
}

/// Small integers that follow from `x`.
pub fn whole(x: &Tensor) -> Tensor {
    (re(x).nan_to_num(3.0, Some(5.0), Some(-7.0)) * 9.7).to_dtype(DType::I64)
}

pub fn floats(xs: &[Tensor]) -> Tensors {
    xs.iter().filter(|x| x.dtype().is_differentiable()).cloned().collect()
}

/// `xs`, with these in place of its floats.
pub fn with_floats(xs: &[Tensor], floats: &[Tensor]) -> Tensors {
    let mut floats = floats.iter();
    xs.iter().map(|x| if x.dtype().is_differentiable() { floats.next().unwrap() } else { x }.clone()).collect()
}

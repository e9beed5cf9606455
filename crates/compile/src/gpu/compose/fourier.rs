//! Fourier transforms of any length: Stockham's stages, and Bluestein's convolution for a large prime factor.

use super::value::Value;
use crate::coverage::Event;
use crate::error::Result;
use crate::ir::{Fourier, Scalar, Unary};
use crate::math::special::sin_cos_pi;

/// A stage is one pass over memory, which takes about as long as the arithmetic of this radix.
const WANTED_RADIX: usize = 8;

/// The real and the imaginary part.
#[derive(Clone)]
struct Complex([Value; 2]);

impl Complex {
    fn map(&self, f: impl Fn(&Value) -> Value) -> Self {
        Self(self.0.each_ref().map(f))
    }

    fn plus(self, Self([c, d]): Self) -> Self {
        let [a, b] = self.0;
        Self([a + c, b + d])
    }

    fn times(&self, Self([c, d]): &Self) -> Self {
        let [a, b] = &self.0;
        Self([a * c - b * d, a * d + b * c])
    }

    fn conj(&self) -> Self {
        Self([self.0[0].clone(), self.0[1].unary(Unary::Neg)])
    }

    fn last(&self) -> usize {
        self.0[0].last()
    }

    /// exp(-2πi turns(k) / period) for each k, with this shape as the last dimensions of one of its own rank.
    fn roots(&self, shape: &[usize], period: usize, turns: impl Fn(usize) -> u128) -> Result<Self> {
        let like = &self.0[0];
        let root = |k| sin_cos_pi(-2.0 * (turns(k) % period as u128) as f64 / period as f64);
        let (sines, cosines): (Vec<_>, Vec<_>) =
            (0..shape.iter().product()).map(root).map(|(sin, cos)| (Scalar::F64(sin), Scalar::F64(cos))).unzip();
        let shape = [&vec![1; self.last() + 1 - shape.len()], shape].concat();
        Ok(Self([like.table(&cosines, like.dtype(), &shape)?, like.table(&sines, like.dtype(), &shape)?]))
    }
}

pub fn transform(kind: Fourier, dim: usize, parts: &[Value]) -> Result<Vec<Value>> {
    let last = parts[0].last();
    let re = parts[0].moved(dim, last);
    let im = parts.get(1).map_or_else(|| re.number(0.0).expand(&re.shape()), |im| im.moved(dim, last));
    let (length, x) = (re.size(last), Complex([re, im]));
    let results = match kind {
        Fourier::Forward => forward(&x)?.0.to_vec(),
        Fourier::Backward => backward(&x)?.0.to_vec(),
        Fourier::FromReal => first_bins(&forward(&x)?, length).0.to_vec(),
        Fourier::ToReal(length) => backward(&hermitian(&x, length))?.0[..1].to_vec(),
    };
    Ok(results.iter().map(|part| part.moved(last, dim)).collect())
}

/// Swapping the parts going in and coming out reverses the direction.
fn backward(Complex([re, im]): &Complex) -> Result<Complex> {
    let Complex([im, re]) = forward(&Complex([im.clone(), re.clone()]))?;
    Ok(Complex([re, im]))
}

/// Those that decide the spectrum of a real signal. One that is its own mirror image is real.
fn first_bins(spectrum: &Complex, length: usize) -> Complex {
    let Complex([re, im]) = spectrum.map(|part| part.narrow(part.last(), 0, length / 2 + 1));
    let bin = re.positions(re.last());
    let is_real = bin.is_zero() | bin.number(((length - 1) / 2) as f64).lt(&bin);
    Complex([re, is_real.if_else(&im.number(0.0), &im)])
}

/// The whole spectrum of a real signal, from its first bins.
fn hermitian(bins: &Complex, length: usize) -> Complex {
    let (bins, last, mirrored) = (first_bins(bins, length), bins.last(), (length - 1) / 2);
    if mirrored == 0 {
        return bins;
    }
    let images = bins.map(|part| part.narrow(last, 1, mirrored).flip(last)).conj();
    Complex([0, 1].map(|part| Value::cat(&[bins.0[part].clone(), images.0[part].clone()], last)))
}

fn radices(mut length: usize, most: usize) -> Option<Vec<usize>> {
    let mut all = vec![];
    while length > 1 {
        let mut candidates = (2..=WANTED_RADIX.min(most)).rev().chain(WANTED_RADIX + 1..=most);
        let radix = candidates.find(|&radix| length.is_multiple_of(radix))?;
        all.push(radix);
        length /= radix;
    }
    Some(all)
}

/// Along the last dimension. Between two stages it holds `done` transforms of the length `left`, interleaved.
fn forward(x: &Complex) -> Result<Complex> {
    let (last, length) = (x.last(), x.0[0].size(x.last()));
    let max_radix = x.0[0].build(|builder| builder.thresholds.max_radix);
    let Some(radices) = radices(length, max_radix) else { return by_convolution(x) };
    Event::FourierStages.count();
    let (mut x, mut done) = (x.clone(), 1);
    for radix in radices {
        let left = length / (done * radix);
        let parts = x.map(|part| part.reshape_last(1, &[radix, left, 1, done]));
        // y[m, k, l] = w^(m k) Σ x[j, m, l] exp(-2πi j k / radix), where w is the root of the order radix × left.
        let term = |j: usize| -> Result<Complex> {
            let entry = parts.map(|part| part.at(last, j));
            Ok(if j == 0 { entry } else { entry.times(&entry.roots(&[radix, 1], radix, |k| (j * k) as u128)?) })
        };
        let mut y = (1..radix).try_fold(term(0)?, |sum, j| term(j).map(|term| sum.plus(term)))?;
        if left > 1 {
            y = y.times(&y.roots(&[left, radix, 1], radix * left, |at| (at / radix * (at % radix)) as u128)?);
        }
        (x, done) = (y.map(|part| part.reshape_last(3, &[length])), done * radix);
    }
    Ok(x)
}

/// As j k = (j² + k² - (k - j)²) / 2, the transform is a convolution with a chirp, between two products with it.
fn by_convolution(x: &Complex) -> Result<Complex> {
    Event::Bluestein.count();
    let (last, length) = (x.last(), x.0[0].size(x.last()));
    let padded = (2 * length - 1).next_power_of_two();
    let chirp = x.roots(&[length], 2 * length, |k| (k as u128).pow(2))?;
    let signal = x.times(&chirp).map(|part| part.pad([0, padded - length], 0.0));
    let filter = chirp.conj().map(|part| {
        let negative_lags = part.narrow(last, 1, length - 1).flip(last);
        Value::cat(&[part.pad([0, padded + 1 - 2 * length], 0.0), negative_lags], last)
    });
    let response = forward(&filter)?.map(|part| part / &part.number(padded as f64));
    let convolved = backward(&forward(&signal)?.times(&response))?;
    Ok(convolved.map(|part| part.narrow(last, 0, length)).times(&chirp))
}

//! The operations that only the complex corpus has, or that it treats in its own way.

use gradstack::prelude::*;
use gradstack::{Fft, FftNorm};

use crate::corpus::Case;

/// The outputs of the case's function, if it is one of these.
pub fn apply(case: &Case, x: &Tensor, rest: &[Tensor]) -> Option<Vec<Tensor>> {
    let dims = || if case.has("dims") { case.ints("dims") } else { (0..).take(x.ndim()).collect() };
    Some(vec![match case.op() {
        "real" => x.real(),
        "imag" => x.imag(),
        "conj" => x.conj(),
        "angle" => x.angle(),
        "sgn" => x.sgn(),
        "adjoint" => x.adjoint(),
        "complex" => Tensor::complex(x, &rest[0]),
        "polar" if !rest.is_empty() => Tensor::polar(x, &rest[0]),
        "vdot" => x.vdot(&rest[0]),
        "fftshift" => x.fftshift(dims()),
        "ifftshift" => x.ifftshift(dims()),
        "fft" | "ifft" | "rfft" | "irfft" => along_one(case, x),
        "fftn" | "ifftn" | "rfftn" | "irfftn" => along_several(case, x, dims()),
        "qr" | "svd" | "eigh" if case.has("post") && case.text("post") == "phase" => return Some(factors(case, x)),
        "eig" => return Some(factors(case, x)),
        _ => return None,
    }])
}

fn options(case: &Case, dims: &[isize]) -> Fft {
    Fft::along(dims).norm(match case.has("norm").then(|| case.text("norm")) {
        Some("forward") => FftNorm::Forward,
        Some("ortho") => FftNorm::Ortho,
        _ => FftNorm::Backward,
    })
}

fn along_one(case: &Case, x: &Tensor) -> Tensor {
    let (dim, length) = (case.int("dim"), case.has("n").then(|| case.int("n")));
    let with_length = length.into_iter().fold(options(case, &[dim]), Fft::length);
    match (case.op(), length) {
        ("fft", _) => x.fft(with_length),
        ("ifft", _) => x.ifft(with_length),
        ("rfft", _) => x.rfft(with_length),
        (_, Some(length)) => x.irfft(length, options(case, &[dim])),
        (_, None) => x.irfft((x.size(dim) - 1) * 2, options(case, &[dim])),
    }
}

fn along_several(case: &Case, x: &Tensor, dims: Vec<isize>) -> Tensor {
    let lengths = case.has("s").then(|| case.ints("s"));
    let with_lengths = lengths.iter().fold(options(case, &dims), Fft::lengths);
    match (case.op(), lengths) {
        ("fftn", _) => x.fftn(with_lengths),
        ("ifftn", _) => x.ifftn(with_lengths),
        ("rfftn", _) => x.rfftn(with_lengths),
        (_, Some(lengths)) => x.irfftn(lengths, options(case, &dims)),
        (_, None) => {
            let mut lengths: Vec<_> = dims.iter().map(|&dim| x.size(dim)).collect();
            lengths.last_mut().into_iter().for_each(|bins| *bins = (*bins - 1) * 2);
            x.irfftn(lengths, options(case, &dims))
        }
    }
}

/// The factors without their arbitrary phases.
fn factors(case: &Case, x: &Tensor) -> Vec<Tensor> {
    let phases = |columns: &Tensor| columns.narrow(-2, 0, 1).sgn();
    let fixed =
        |columns: &Tensor| if case.text("post") == "abs" { columns.abs() } else { columns * phases(columns).conj() };
    match case.op() {
        "qr" => {
            let (q, r) = x.qr();
            vec![fixed(&q), r * phases(&q).t()]
        }
        "svd" => {
            let (u, s, vh) = x.svd();
            vec![fixed(&u), s, vh * phases(&u).t()]
        }
        "eigh" => {
            let (values, vectors) = x.eigh();
            vec![values, fixed(&vectors)]
        }
        _ => {
            let (values, vectors) = x.eig();
            let order = (values.real() + values.imag() / 1000.0).argsort(-1, false);
            vec![values.gather(-1, &order), fixed(&vectors.gather(-1, &order.unsqueeze(-2).expand(vectors.shape())))]
        }
    }
}

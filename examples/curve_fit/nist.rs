//! The 27 certified problems of nonlinear regression in NIST's Statistical Reference Datasets.

use std::f64::consts::{PI, TAU};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gradstack::prelude::*;

use crate::levenberg_marquardt::fit;
use crate::nist_file::Problem;

/// How many digits NIST gives.
const CERTIFIED_DIGITS: f64 = 11.0;
const REQUIRED_DIGITS: f64 = 4.0;

/// The residuals of the problem `name`. `data` holds the response and then the predictors, a row each.
fn residuals(name: &str, b: &[Tensor], data: &Tensor) -> Option<Tensor> {
    let (y, x) = (&data.at(0), &data.at(1));
    let decay = |height: &Tensor, rate: &Tensor| height * (-rate * x).exp();
    let peak = |b: &[Tensor]| &b[0] * (-((x - &b[1]) / &b[2]).square()).exp();
    let wave = |period: &Tensor, b: &[Tensor]| &b[0] * (TAU * x / period).cos() + &b[1] * (TAU * x / period).sin();
    let polynomial = |b: &[Tensor]| b.iter().rfold(x.zeros_like(), |sum, b| sum * x + b);
    let rational = |(above, below)| polynomial(above) / (1.0 + x * polynomial(below));
    let model = match (name, b) {
        ("Bennett5", [b1, b2, b3]) => b1 * (b2 + x).pow(-1.0 / b3),
        ("BoxBOD" | "Misra1a", [b1, b2]) => b1 - decay(b1, b2),
        ("Chwirut1" | "Chwirut2", [b1, b2, b3]) => (-b1 * x).exp() / (b2 + b3 * x),
        ("DanWood", [b1, b2]) => b1 * x.pow(b2),
        ("ENSO", [b1, _, _, b4, _, _, b7, _, _]) => {
            b1 + wave(&Tensor::scalar(12.0), &b[1..]) + wave(b4, &b[4..]) + wave(b7, &b[7..])
        }
        ("Eckerle4", [b1, b2, b3]) => b1 / b2 * (-0.5 * ((x - b3) / b2).square()).exp(),
        ("Gauss1" | "Gauss2" | "Gauss3", [b1, b2, _, _, _, _, _, _]) => decay(b1, b2) + peak(&b[2..]) + peak(&b[5..]),
        ("Hahn1" | "Kirby2" | "Thurber", _) => rational(b.split_at(b.len().div_ceil(2))),
        ("Lanczos1" | "Lanczos2" | "Lanczos3", [b1, b2, b3, b4, b5, b6]) => {
            decay(b1, b2) + decay(b3, b4) + decay(b5, b6)
        }
        ("MGH09", [b1, b2, b3, b4]) => b1 * x * (x + b2) / (x * (x + b3) + b4),
        ("MGH10", [b1, b2, b3]) => b1 * (b2 / (x + b3)).exp(),
        ("MGH17", [b1, b2, b3, b4, b5]) => b1 + decay(b2, b4) + decay(b3, b5),
        ("Misra1b", [b1, b2]) => b1 * (1.0 - (1.0 + b2 * x / 2.0).pow(-2.0)),
        ("Misra1c", [b1, b2]) => b1 * (1.0 - (1.0 + 2.0 * b2 * x).pow(-0.5)),
        ("Misra1d", [b1, b2]) => b1 * b2 * x / (1.0 + b2 * x),
        ("Nelson", [b1, b2, b3]) => return Some(b1 - b2 * x * (-b3 * data.at(-1)).exp() - y.log()),
        ("Rat42", [b1, b2, b3]) => b1 / (1.0 + (b2 - b3 * x).exp()),
        ("Rat43", [b1, b2, b3, b4]) => b1 / (1.0 + (b2 - b3 * x).exp()).pow(1.0 / b4),
        ("Roszman1", [b1, b2, b3, b4]) => b1 - b2 * x - (b3 / (x - b4)).atan() / PI,
        _ => return None,
    };
    Some(model - y)
}

/// The number of leading digits in which the worst entry is right.
fn digits(found: &Tensor, certified: &Tensor) -> f64 {
    (-((found - certified) / certified).abs().amax().item::<f64>().log10()).clamp(0.0, CERTIFIED_DIGITS)
}

/// Fits the problem in one `.dat` file from both of its starts, and prints the digits of agreement.
pub fn certify(path: &Path) -> Result<()> {
    let Problem { name, starts, parameters, standard_errors, data } =
        Problem::parse(&String::from_utf8_lossy(&fs::read(path)?))?;
    let count = parameters.shape()[0];
    residuals(&name, &parameters.unbind(0), &data)
        .with_context(|| format!("there is no model for {name} with {count} parameters"))?;

    for (number, start) in (1..).zip(&starts) {
        let found = fit(&|b| residuals(&name, &b.unbind(0), &data).expect("the model exists"), start)?;
        let agreement = digits(&found.parameters, &parameters);
        println!(
            "{name:9} start {number}: {agreement:4.1} digits of the parameters, {:4.1} of their errors, {} steps",
            digits(&found.standard_errors, &standard_errors),
            found.steps
        );
        ensure!(agreement >= REQUIRED_DIGITS, "the fit missed the certified minimum");
    }
    Ok(())
}

//! Nonlinear least squares.

use anyhow::{Result, bail, ensure};
use gradstack::Triangular;
use gradstack::prelude::*;

const MAX_STEPS: usize = 10_000;
/// A step that moves no parameter by more than this fraction is the last.
const TOLERANCE: f64 = 1e-13;

pub struct Fit {
    pub parameters: Tensor,
    pub standard_errors: Tensor,
    pub steps: usize,
}

// ANCHOR: fit
/// Minimises the sum of the squares of `residuals`, a function from a vector to a longer vector.
pub fn fit(residuals: &dyn Fn(&Tensor) -> Tensor, start: &Tensor) -> Result<Fit> {
    let cost = |parameters: &Tensor| residuals(parameters).norm_squared();
    let jacobian = jacfwd(residuals);
    ensure!(cost(start).isfinite().item::<bool>(), "the residuals at the start are not finite");

    let propose = jit(|parameters: &Tensor, scale: &Tensor, damping: &Tensor| {
        // Measuring each parameter by the norm of its column makes units irrelevant. The measure falls only
        // slowly, or a parameter that is losing its effect would run away.
        let j = jacobian.call(parameters);
        let scale = j.norm_dim(0).maximum(0.9 * scale);
        let scale = scale.gt(0.0).if_else(&scale, 1.0);
        let system = Tensor::cat(&[j / &scale, (damping.sqrt() * scale.ones_like()).diag()], 0);
        let inverse = system.pinv().narrow(1, 0, system.size(0) - scale.size(0));
        // The step that minimises ‖r + J step‖² + damping ‖scale ∘ step‖².
        let step_against = |r: Tensor| -inverse.matmul(&r) / &scale;
        let step = step_against(residuals(parameters));

        // Geodesic acceleration: the second derivative along the step bends it to follow a curved valley.
        let slope = |parameters: &Tensor| jvp(residuals, parameters, &step).1;
        let bend = step_against(jvp(slope, parameters, &step).1);
        let trial = parameters + &step + 0.5 * &bend;
        let is_gentle = (bend * &scale).norm().le(0.5 * (&step * &scale).norm());
        let is_last = step.abs().le(TOLERANCE * parameters.abs()).all();
        (is_gentle & cost(&trial).lt(cost(parameters)), is_last, trial, scale)
    });

    let (mut parameters, mut scale, mut damping) = (start.clone(), start.zeros_like(), 100.0);
    for steps in 1..=MAX_STEPS {
        let (is_better, is_last, trial, new_scale) = propose.call(&parameters, &scale, &Tensor::scalar(damping));
        if is_last.item() {
            let standard_errors = standard_errors(&residuals(&parameters), &jacobian.call(&parameters))?;
            return Ok(Fit { parameters, standard_errors, steps });
        } else if is_better.item() {
            (parameters, scale, damping) = (trial, new_scale, damping / 3.0);
        } else {
            damping *= 2.0;
        }
    }
    bail!("no minimum within {MAX_STEPS} steps")
}
// ANCHOR_END: fit

// ANCHOR: errors
/// The root of the diagonal of σ² (JᵀJ)⁻¹, which is σ² R⁻¹ R⁻ᵀ for J = QR.
fn standard_errors(residuals: &Tensor, jacobian: &Tensor) -> Result<Tensor> {
    let (points, unknowns) = (jacobian.shape()[0], jacobian.shape()[1]);
    ensure!(points > unknowns, "{points} points are too few for {unknowns} parameters");
    let variance = residuals.norm_squared() / (points - unknowns);
    let (_, r) = jacobian.qr();
    let inverse = r.solve_triangular(&Tensor::eye(unknowns, DType::F64), Triangular::upper());
    ensure!(inverse.isfinite().all().item::<bool>(), "the data do not determine every parameter");
    Ok(variance.sqrt() * inverse.norm_dim(1))
}
// ANCHOR_END: errors

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn a_line_gets_the_textbook_estimates() -> Result<()> {
        let (x, y) = (tensor![-1.0, 0.0, 1.0], tensor![0.0, 3.0, 3.0]);
        let line = fit(&|b| b.at(0) + b.at(1) * &x - &y, &tensor![0.0, 0.0])?;
        assert_relative_eq!(line.parameters, tensor![2.0, 1.5], max_relative = 1e-7);
        // σ² = 1.5, over n = 3 for the intercept and over Σx² = 2 for the slope.
        assert_relative_eq!(line.standard_errors, tensor![0.5, 0.75].sqrt(), max_relative = 1e-7);
        Ok(())
    }

    #[test]
    fn a_parameter_without_effect_is_an_error() {
        let constant = fit(&|b| b.at(0) - tensor![1.0, 2.0, 4.0], &tensor![1.0, 1.0]);
        assert!(constant.is_err_and(|error| error.to_string().contains("do not determine")));
    }
}

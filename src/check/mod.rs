//! Testing a function's rules against their definitions: finite differences, and a loop.

mod accuracy;
mod batching;
mod derivatives;
mod subject;

use std::panic::Location;

use crate::error::{Result, catch, require};
use crate::interpreters::Template;
use crate::ir::{DType, Precision};
use crate::tensor::Tensor;
use crate::transforms::{Func, transform};
use crate::tree::{self, Nest, Tree};
use accuracy::Accuracy;
use derivatives::Mode;
use subject::Subject;

transform! {
    /// What [`check`] returns. Its `call` gives a `Result<()>`.
    Check<F, Args> { settings: Settings }
}

#[derive(Clone, Copy)]
struct Settings {
    order: usize,
    forward: bool,
    reverse: bool,
    vmap: bool,
    tolerance: Option<f64>,
    step: Option<f64>,
}

/// Tests `f` at the arguments of the `call`: every entry of its Jacobian, in both modes, against finite
/// differences, and its `vmap` against a loop. Run it on each [`Function`](crate::Function) that you write.
///
/// Choose `f64` arguments, which are small, away from kinks, and have no symmetry. Leaves that are frozen or not
/// floats are held still, and outputs that are so or are [`Aux`](crate::Aux) are not differentiated.
///
/// A mismatch is an error of kind `Value` that names the leaves, the entries and both values. Whatever `f` or
/// its rules raise, such as `MissingRule`, is returned too.
///
/// ```
/// use gradstack::{check, prelude::*};
///
/// let x = tensor![0.5, 1.5];
/// check(|x: &Tensor| x.sin() * x).order(2).call(&x)?;
///
/// let error = check(|x: &Tensor| x.detach() * x).call(&x).unwrap_err();
/// assert!(error.to_string().contains("of (output)[0] by (argument 0)[0] is 0.5"));
/// # Ok::<(), gradstack::Error>(())
/// ```
pub fn check<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Check<F, Args> {
    Check::new(f, Settings { order: 1, forward: true, reverse: true, vmap: true, tolerance: None, step: None })
}

impl<F, Args> Check<F, Args> {
    /// Tests derivatives up to this order, in each mix of modes. The default is 1, and 0 tests only `vmap`.
    pub fn order(mut self, order: usize) -> Self {
        self.settings.order = order;
        self
    }

    /// Leaves out forward mode, for a function without a `jvp` rule.
    pub fn without_forward(mut self) -> Self {
        self.settings.forward = false;
        self
    }

    /// Leaves out reverse mode, for a function without a `backward` rule.
    pub fn without_reverse(mut self) -> Self {
        self.settings.reverse = false;
        self
    }

    /// Leaves out `vmap`, for a function without such a rule, or one that reads its data.
    pub fn without_vmap(mut self) -> Self {
        self.settings.vmap = false;
        self
    }

    /// By how much values may differ: relative to their size, or absolutely below 1.
    /// The default is 1e-6, or 1e-3 with an `f32` among the leaves.
    #[track_caller]
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        require!(tolerance >= 0.0 && tolerance.is_finite(), Value, "check: {tolerance} is not a tolerance");
        self.settings.tolerance = Some(tolerance);
        self
    }

    /// The step of the central differences: relative to the entry, or absolute below 1.
    /// The default is 1e-6, or 1e-2 with an `f32` among the leaves.
    #[track_caller]
    pub fn step(mut self, step: f64) -> Self {
        require!(step > 0.0 && step.is_finite(), Value, "check: {step} is not a step");
        self.settings.step = Some(step);
        self
    }
}

impl<F: Func<Args, Output: Tree>, Args: Tree> Func<Args> for Check<F, Args> {
    type Output = Result<()>;

    fn invoke(&self, args: &Args) -> Result<()> {
        let location = Location::caller();
        let outcome = catch(|| {
            let output = Template::new();
            let f = |leaves| output.flatten(&self.f.invoke(&tree::with_leaves(args, leaves)));
            let values = f(args.leaves());
            let mut differentiated = Vec::new();
            output.get().nested_leaves(&mut differentiated);
            let inputs = subject::inputs(args.leaves(), tree::argument_paths(args), tree::frozen(args));
            let outputs =
                subject::outputs(values, tree::paths(output.get()), tree::frozen(output.get()), differentiated);
            let dtypes: Vec<_> = inputs.iter().map(|leaf| leaf.value.dtype()).collect();
            let on_parts = |parts| Tensor::split_complex(&f(Tensor::join_complex(parts, dtypes.iter().copied())));
            self.settings.run(&Subject::new(&on_parts, subject::in_parts(inputs), subject::in_parts(outputs)))
        });
        outcome.flatten().map_err(|error| error.within("check").at(location))
    }
}

impl Settings {
    fn accuracy(&self, subject: &Subject) -> Accuracy {
        let dtypes = subject.inputs.iter().chain(&subject.outputs).map(|leaf| leaf.value.dtype());
        let coarsest = dtypes.min_by_key(|dtype| dtype.precision()).unwrap_or(DType::F64);
        let (tolerance, step) = match coarsest.precision() {
            Precision::Single => (1e-3, 1e-2),
            Precision::Double => (1e-6, 1e-6),
        };
        let epsilon = coarsest.epsilon();
        Accuracy { tolerance: self.tolerance.unwrap_or(tolerance), step: self.step.unwrap_or(step), epsilon }
    }

    fn modes(&self) -> impl Iterator<Item = Mode> {
        [self.forward.then_some(Mode::Forward), self.reverse.then_some(Mode::Reverse)].into_iter().flatten()
    }

    fn run(&self, subject: &Subject) -> Result<()> {
        let accuracy = self.accuracy(subject);
        self.descend(subject, self.order, &accuracy)?;
        if self.vmap && self.order > 0 {
            // A `vmap` rule of the user's can have the right values and the wrong derivatives.
            batching::with_mapped(subject, &|mapped| derivatives::compare(mapped, self.modes(), &accuracy))?;
        }
        Ok(())
    }

    /// Each derivative is a function in its turn, with one order fewer to test.
    fn descend(&self, subject: &Subject, order: usize, accuracy: &Accuracy) -> Result<()> {
        if order > 0 {
            derivatives::compare(subject, self.modes(), accuracy)?;
        }
        if self.vmap {
            batching::compare(subject, accuracy)?;
        }
        let Some(lower) = order.checked_sub(1) else { return Ok(()) };
        let descend = |derivative: &Subject| self.descend(derivative, lower, accuracy);
        self.modes().try_for_each(|mode| derivatives::with_derivative(subject, mode, &descend))
    }
}

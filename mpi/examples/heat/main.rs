//! The gradient of a two-dimensional PDE's misfit by its coefficient, with the grid split into strips.

#[path = "../common/mod.rs"]
mod common;
mod model;

use clap::Parser;
use gradstack::prelude::*;
use gradstack_mpi::Communicator;
use model::{Halo, Strip, with_halo};

/// Differentiates a simulation of heat by the diffusivity at every point. Start it with mpirun or srun.
#[derive(Parser)]
struct Options {
    /// The number of points along each side of the plate
    #[arg(long, default_value_t = 256)]
    size: usize,
    /// The number of time steps
    #[arg(long, default_value_t = 200)]
    steps: usize,
}

/// The misfit and its gradient, for a first guess of m = 0.
fn first_misfit(strip: &Strip, halo: Halo) -> (Tensor, Tensor) {
    let measured = strip.measurements(halo);
    jit(|m: &Tensor| strip.misfit(m, &measured, halo)).call(&measured.zeros_like())
}

/// The whole misfit, and this rank's rows of the gradient.
fn in_strips(world: Communicator, &Options { size, steps }: &Options) -> (Tensor, Tensor) {
    let strip = Strip::new(size, common::share(size, world), steps);
    let (own_part, gradient) = first_misfit(&strip, &|u| with_halo(world, u));
    (world.all_sum(&own_part), gradient)
}

fn main() {
    let options = Options::parse();
    gradstack_mpi::run(|world| {
        if options.size < world.size() {
            return Err(format!("{} rows are too few for {} ranks; raise --size", options.size, world.size()));
        }
        let (misfit, gradient) = in_strips(world, &options);
        let norm = world.all_sum(&gradient.norm_squared()).sqrt();
        if world.rank() == 0 {
            println!("misfit: {misfit:.10e}\nnorm of its gradient: {norm:.10e}");
        }
        Ok(())
    });
}

#[cfg(test)]
#[path = "../../tests/launch/mod.rs"]
pub mod launch;

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: Options = Options { size: 23, steps: 30 };

    fn between_zeros(u: &Tensor) -> Tensor {
        u.pad([0, 0, 1, 1], 0.0)
    }

    fn whole_plate() -> Strip {
        Strip::new(SMALL.size, 0..SMALL.size, SMALL.steps)
    }

    #[test]
    fn strips_give_what_one_process_does() {
        launch::on_ranks(&[1, 2, 3, 4], |world| {
            let (misfit, gradient) = in_strips(world, &SMALL);
            let (expected_misfit, of_plate) = first_misfit(&whole_plate(), &between_zeros);
            let rows = common::share(SMALL.size, world);
            let difference = (gradient - of_plate.narrow(0, rows.start, rows.len())).abs().amax();
            assert!((difference / of_plate.abs().amax()).item::<f64>() < 1e-12);
            assert!((misfit / expected_misfit - 1.0).abs().item::<f64>() < 1e-12);
        });
    }

    #[test]
    fn the_gradient_agrees_with_differences() {
        let plate = whole_plate();
        let (measured, gradient) = (plate.measurements(&between_zeros), first_misfit(&plate, &between_zeros).1);
        let along = |step: f64| plate.misfit(&(step * &gradient / gradient.norm()), &measured, &between_zeros).0;
        let slope = (along(1e-4) - along(-1e-4)) / 2e-4;
        assert!((slope / gradient.norm() - 1.0).abs().item::<f64>() < 1e-6);
    }
}

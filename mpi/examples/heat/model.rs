//! Heat in a square plate whose edge is held at 0, and whose diffusivity varies: ∂u/∂t = exp(m) Δu.
//!
//! Each rank has a strip of whole rows.

use std::ops::Range;

use gradstack::prelude::*;
use gradstack_mpi::Communicator;

/// The time step over the square of the grid's spacing. The scheme is stable while `exp(m)` is below 2.5.
const STEP: f64 = 0.1;

/// Takes some rows of the plate to the same with one more above and one more below.
pub type Halo<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// A strip between the nearest rows of its neighbours. Beyond the first and the last rank there are zeros.
pub fn with_halo(world: Communicator, u: &Tensor) -> Tensor {
    let above = world.shift(&u.slice(s![-1.., ..]), 1);
    let below = world.shift(&u.slice(s![..1, ..]), -1);
    Tensor::cat(&[above, u.clone(), below], 0)
}

fn laplacian(u: &Tensor, halo: Halo) -> Tensor {
    let (tall, wide) = (halo(u), u.pad([1, 1], 0.0));
    let vertical = tall.slice(s![..-2, ..]) + tall.slice(s![2.., ..]);
    vertical + wide.slice(s![.., ..-2]) + wide.slice(s![.., 2..]) - 4.0 * u
}

/// Some rows of the plate.
pub struct Strip {
    start: Tensor,
    /// The `m` that the measurements come from.
    truth: Tensor,
    steps: usize,
}

impl Strip {
    pub fn new(size: usize, rows: Range<usize>, steps: usize) -> Self {
        let coordinates = Tensor::linspace(0.0, 1.0, size + 2).narrow(0, 1, size);
        let (x, y) = (&coordinates, coordinates.narrow(0, rows.start, rows.len()).unsqueeze(1));
        let start = (25.0 * x).sin() * (19.0 * &y).sin();
        let truth = 0.5 * (-20.0 * ((x - 0.4).square() + (y - 0.6).square())).exp();
        Self { start, truth, steps }
    }

    fn solve(&self, m: &Tensor, halo: Halo) -> Tensor {
        let rate = STEP * m.exp();
        for_loop(self.steps, &self.start, |_, u| u + &rate * laplacian(u, halo))
    }

    pub fn measurements(&self, halo: Halo) -> Tensor {
        self.solve(&self.truth, halo)
    }

    /// This strip's part of the squared error, and the gradient of all strips' parts by this strip's `m`.
    pub fn misfit(&self, m: &Tensor, measured: &Tensor, halo: Halo) -> (Tensor, Tensor) {
        let own_part = |m: &Tensor| (self.solve(m, halo) - measured).square().sum();
        let (gradient, misfit) = grad_and_value(own_part).call(m);
        (misfit, gradient)
    }
}

//! A rubber beam sags under its own weight. Newton's method finds its shape from the energy alone.

pub mod common;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;
use common::plot::{self, BLUE, GREY, ORANGE, Panel};
use gradstack::{prelude::*, sparse_hessian};

/// Bends a neo-Hookean cantilever, by finite elements.
#[derive(Parser)]
struct Options {
    /// Where to write the plot
    #[arg(long, default_value = "target/plots/elastic_beam.svg")]
    plot: PathBuf,
}

const LENGTH: f64 = 4.0;
const HEIGHT: f64 = 0.4;
/// The cells along the beam and across it. Each is two triangles.
const CELLS: [usize; 2] = [120, 12];
/// Lamé's constants.
const MU: f64 = 1.0;
const LAMBDA: f64 = 2.0;
/// The weight of a unit of area, at each stage of loading.
const LOADS: [f64; 4] = [0.001, 0.002, 0.003, 0.004];

struct Mesh {
    /// The place of each node at rest, column by column. The first column is clamped.
    nodes: Tensor,
    /// Three nodes for each triangle, anticlockwise.
    triangles: Tensor,
}

impl Mesh {
    fn new() -> Self {
        let axes = [Tensor::linspace(0.0, LENGTH, CELLS[0] + 1), Tensor::linspace(0.0, HEIGHT, CELLS[1] + 1)];
        let nodes = Tensor::stack(&Tensor::meshgrid(&axes), -1).reshape([-1, 2]);
        let numbers = Tensor::arange(0..nodes.shape()[0] as i64).reshape([CELLS[0] + 1, CELLS[1] + 1]);
        let corner = |right: usize, up: usize| numbers.narrow(0, right, CELLS[0]).narrow(1, up, CELLS[1]);
        let corners = [corner(0, 0), corner(1, 0), corner(1, 1), corner(0, 0), corner(1, 1), corner(0, 1)];
        Self { nodes, triangles: Tensor::stack(&corners, -1).reshape([-1]) }
    }

    fn at_rest(&self) -> Tensor {
        self.nodes.narrow(0, CELLS[1] + 1, CELLS[0] * (CELLS[1] + 1)).zeros_like()
    }

    // ANCHOR: energy
    /// The place of each node, when those that are not clamped have `moved`.
    fn places(&self, moved: &Tensor) -> Tensor {
        &self.nodes + moved.pad([0, 0, CELLS[1] as isize + 1, 0], 0.0)
    }

    fn energy(&self, moved: &Tensor, load: &Tensor) -> Tensor {
        let corners = |places: &Tensor| places.index_select(0, &self.triangles).reshape([-1, 3, 2]);
        let of_triangle = |rest: &Tensor, now: &Tensor| {
            let edges = |corners: &Tensor| corners.slice(s![1.., ..]) - corners.at(0);
            let stretch = edges(rest).inv().matmul(&edges(now));
            let swelling = stretch.det().log();
            let elastic = MU / 2.0 * (stretch.square().sum() - 2.0) - MU * &swelling + LAMBDA / 2.0 * swelling.square();
            edges(rest).det() / 2.0 * (elastic + load * now.select(1, 1).mean())
        };
        vmap(of_triangle).call(&corners(&self.nodes), &corners(&self.places(moved))).sum()
    }
    // ANCHOR_END: energy
}

// ANCHOR: newton
/// The displacements under each load in turn, and the force that was out of balance before each step.
fn settle(mesh: &Mesh, loads: &[f64]) -> Result<Vec<(Tensor, Vec<f64>)>> {
    let energy = |moved: &Tensor, load: &Tensor| mesh.energy(moved, load);
    let newton = jit(|moved: &Tensor, load: &Tensor| {
        let force = grad(energy).call(moved, load).ravel();
        let stiffness = sparse_hessian(energy).call(moved, load);
        (moved - moved.unravel(&stiffness.solve(&force)), force.norm())
    });
    let (mut moved, mut stages) = (mesh.at_rest(), vec![]);
    for &load in loads {
        let mut forces = vec![];
        while !forces.last().is_some_and(|&force| force < 1e-12) {
            ensure!(forces.len() < 30, "Newton's method did not converge under the load {load}");
            let force;
            (moved, force) = newton.call(&moved, &Tensor::scalar(load));
            forces.push(force.item());
        }
        stages.push((moved.clone(), forces));
    }
    Ok(stages)
}
// ANCHOR_END: newton

/// How far the middle of the free end has come down.
fn sag(moved: &Tensor) -> f64 {
    -moved.at(-1 - CELLS[1] as isize / 2).at(1).item::<f64>()
}

/// The sag under a light load, by the theory of slender beams in plane strain.
fn slender_sag(load: f64) -> f64 {
    let modulus = 4.0 * MU * (LAMBDA + MU) / (LAMBDA + 2.0 * MU);
    load * HEIGHT * LENGTH.powi(4) / (8.0 * modulus * HEIGHT.powi(3) / 12.0)
}

/// Draws every fourth line of the grid.
fn with_grid(panel: Panel, label: &'static str, color: plotters::style::RGBColor, places: &Tensor) -> Panel {
    let grid = places.reshape([CELLS[0] + 1, CELLS[1] + 1, 2]);
    let lines = [grid.slice(s![..;4, ..;4, ..]).unbind(0), grid.slice(s![..;4, ..;4, ..]).unbind(1)].concat();
    lines.iter().enumerate().fold(panel, |panel, (at, line)| {
        panel.line(if at == 0 { label } else { "" }, color, &line.select(1, 0), &line.select(1, 1))
    })
}

fn run(plot: &Path) -> Result<()> {
    let (mesh, light) = (Mesh::new(), 1e-5);
    let hessian = sparse_hessian(|moved: &Tensor| mesh.energy(moved, &Tensor::scalar(0.0)));
    let (stiffness, products) = (hessian.call(&mesh.at_rest()), hessian.products(&(mesh.at_rest(),)));
    println!("{} unknowns, {} entries in the Hessian, {products} products", stiffness.shape()[0], stiffness.nnz());

    let stages = settle(&mesh, &[&[light], &LOADS[..]].concat())?;
    let ratio = sag(&stages[0].0) / slender_sag(light);
    println!("light load: the sag is {ratio:.3} of a slender beam's");
    let (mut convergence, mut taken) = (Panel::new("Newton step", "log₁₀ force out of balance"), 0);
    for (load, (moved, forces)) in LOADS.iter().zip(&stages[1..]) {
        println!("load {load}: sag {:.3} after {} steps", sag(moved), forces.len());
        let steps = Tensor::arange(taken..taken + forces.len() as i64).to_dtype(DType::F64);
        // Below this, a force is rounding.
        let digits = Tensor::from_vec(forces.clone(), [-1])?.maximum(1e-9).log10();
        convergence = convergence.line("", BLUE, &steps, &digits).dots("", ORANGE, &steps, &digits);
        taken += forces.len() as i64;
    }
    let shapes = with_grid(Panel::new("x", "y"), "at rest", GREY, &mesh.nodes);
    plot::save(plot, &[with_grid(shapes, "loaded", BLUE, &mesh.places(&stages[LOADS.len()].0)), convergence])?;

    ensure!((ratio - 1.0).abs() < 0.05, "under a light load the sag is more than 5% from beam theory");
    Ok(())
}

fn main() -> Result<()> {
    run(&Options::parse().plot)
}

#[test]
fn it_converges_and_agrees_with_beam_theory() -> Result<()> {
    run(&tempfile::tempdir()?.path().join("plot.svg"))
}

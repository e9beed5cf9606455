//! Graphs as files.

use std::sync::{Arc, Mutex};

use approx::assert_relative_eq;
use gradstack::io::GraphOptions;
use gradstack::prelude::*;
use gradstack::random::{self, Key};
use gradstack::{Context, ErrorKind, Graph, Result, Setup, callback};

use crate::common::{assert_close, assert_fails};

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/graphs/version1.graph");

fn round_trip(graph: &Graph) -> Result<Graph> {
    let bytes = graph.to_bytes()?;
    let loaded = Graph::from_bytes(&bytes)?;
    assert_eq!(loaded.to_bytes()?, bytes);
    Ok(loaded)
}

fn as_function(graph: &Graph) -> impl Fn(&Tensor) -> Tensor {
    |x| graph.run(std::slice::from_ref(x)).unwrap_or_else(|error| error.raise()).remove(0)
}

/// Rounds, but passes gradients straight through, so its forward would give the wrong derivative.
struct Quantize;

impl Function for Quantize {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = ();

    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.round())
    }

    fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}

    fn backward(&self, _: &Context<()>, grad: &Tensor) -> Result<Tensor> {
        Ok(grad.clone())
    }
}

/// Every form of node and attribute that version 1 has, for `x: f64[n, 2]`.
fn medley(x: &Tensor) -> Vec<Tensor> {
    let n = x.size(0);
    let gram = x.t().matmul(x) + Tensor::eye(2, DType::F64);
    let order = x.argsort(0, true);
    let mut written = Tensor::full((n + 1, 2), 0.5_f32).to_dtype(DType::F64);
    written.slice_mut(s![1.., ..;-1]).assign(x);
    written.scatter_add_(0, &order, x);
    let halved = |x: &Tensor| while_loop(x, |y| y.amax().gt(0.1), |y| y.sin() / 2.0).sum();
    let running = |x: &Tensor| scan(&x.at(0), x, |carry, row| (carry * row, carry.sum())).1.cumprod(0).sum();
    vec![
        written,
        grad(halved).call(x),
        grad(checkpoint(running)).call(x),
        grad(|x: &Tensor| x.gather(0, &order).cumsum(0).square().mean()).call(x),
        cond(&x.sum().gt(1.0), || Quantize.apply(x), || x.detach().polygamma(1)),
        Tensor::cat(&[x.clone(), x.exp()], 0).reshape([n * 4]).unfold(0, 2, 1).expand((2, -1, -1)),
        tensor![true, false].if_else(gram.solve(&gram.diagonal()), gram.eigh().0),
        tensor![0.25, 0.75].searchsorted(&x.at(-1), true) + x.argmax() + tensor![3, 4],
        functionalize(|x: &Tensor| x.t()).remove_views().call(x),
        Key::new(1).uniform([n], DType::F32) + random::rand([], DType::F32),
    ]
}

fn assert_is_medley(graph: &Graph) -> Result<()> {
    for rows in [1, 4] {
        let x = Key::new(0).uniform([rows, 2], DType::F64);
        random::manual_seed(0);
        let found = graph.run(std::slice::from_ref(&x))?;
        random::manual_seed(0);
        assert_relative_eq!(found[..], medley(&x)[..], epsilon = 1e-12);
    }
    Ok(())
}

#[test]
fn every_form_of_node_survives() -> Result<()> {
    let traced = || trace(medley).dynamic(0, 0, "n").call(&Tensor::fake([3, 2], DType::F64));
    let loaded = round_trip(&traced())?;
    assert_eq!(loaded.to_string(), traced().to_string());
    assert_eq!(loaded.to_bytes()?, traced().to_bytes()?);
    assert_is_medley(&loaded)
}

/// The file is never written again: each release must open it as it is.
#[test]
fn a_file_of_version_1_opens() -> Result<()> {
    assert_is_medley(&Graph::load(VERSION_1)?)
}

#[test]
fn the_walkthrough_runs() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("gradient.graph");
    let loss = |x: &Tensor| x.square().sum();
    let graph = trace(grad(loss)).dynamic(0, 0, "n").call(&Tensor::fake([8], DType::F64));
    graph.save(&path)?;
    let loaded = Graph::load(&path)?;
    assert_eq!(loaded.run(&[tensor![1.0, 3.0]])?, [tensor![2.0, 6.0]]);

    let gradient = |x: &Tensor| loaded.run(std::slice::from_ref(x)).unwrap().remove(0);
    assert_eq!(jacfwd(gradient).call(&tensor![4.0]), tensor![[2.0]]);
    assert_eq!(format!("{loaded}\n"), include_str!("../../fixtures/graphs/gradient.txt"));
    Ok(())
}

#[test]
fn constants_keep_their_bits_and_are_stored_once() -> Result<()> {
    let weights = Tensor::cat(&[tensor![f64::NAN, -0.0], Tensor::ones([998], DType::F64)], 0).flip(0);
    let f = |x: &Tensor| cond(&x.gt(0.0), || weights.clone(), || &weights * x);
    let graph = trace(f).call(&Tensor::scalar(1.0));
    assert!(graph.to_bytes()?.len() < 9000);
    let bits = |x: Tensor| x.to_vec().into_iter().map(f64::to_bits).collect::<Vec<_>>();
    assert_eq!(bits(as_function(&round_trip(&graph)?)(&Tensor::scalar(1.0))), bits(weights));

    let fake = Tensor::fake([1 << 30], DType::F64);
    let graph = trace(|x: &Tensor| x * &fake).call(&Tensor::scalar(1.0));
    assert_eq!(as_function(&round_trip(&graph)?)(&Tensor::scalar(2.0)).shape(), [1 << 30]);
    Ok(())
}

#[test]
fn a_custom_function_runs_and_maps_but_has_no_derivative() -> Result<()> {
    let loss = |x: &Tensor| Quantize.apply(x).square();
    let loaded = round_trip(&trace(grad(loss)).call(&Tensor::scalar(0.0)))?;
    let (gradient, x) = (as_function(&loaded), Tensor::scalar(1.2));
    assert_eq!(vmap(&gradient).call(&tensor![1.2, 2.7]), tensor![2.0, 6.0]);
    assert_eq!(jit(&gradient).call(&x), Tensor::scalar(2.0));
    assert_fails(catch(|| grad(&gradient).call(&x)), ErrorKind::MissingRule, "Quantize");
    assert_fails(catch(|| jvp(&gradient, &x, &x)), ErrorKind::MissingRule, "Quantize");
    Ok(())
}

#[test]
fn what_cannot_be_saved_is_refused_with_its_path() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("kept");
    std::fs::write(&path, "old")?;
    let foreign = |x: &Tensor| callback(x, x, |x| Ok(x.clone()));
    let graph = trace(checkpoint(|x: &Tensor| foreign(&x.sin()))).call(&tensor![1.0]);
    let culprit = "graph.nodes[0](checkpoint).body.nodes[1](callback)";
    assert_eq!(graph.find_unsavable(&GraphOptions::default()).as_deref(), Some(culprit));
    assert_fails(graph.save(&path), ErrorKind::Format, culprit);
    assert_eq!(std::fs::read_to_string(&path)?, "old");

    let capturing = |x: &Tensor| {
        assert_fails(
            trace(|y: &Tensor| x * y).call(&Tensor::scalar(1.0)).to_bytes(),
            ErrorKind::Transform,
            "constants[0]",
        );
        x.clone()
    };
    grad(capturing).call(&Tensor::scalar(1.0));
    vmap(capturing).call(&tensor![1.0]);
    assert_fails(
        trace(Tensor::sin).call(&Tensor::fake(vec![1; 65], DType::F64)).to_bytes(),
        ErrorKind::Format,
        "limit",
    );
    Ok(())
}

#[test]
fn a_filter_reaches_into_bodies_both_ways() -> Result<()> {
    let graph = trace(checkpoint(Tensor::sin)).call(&tensor![1.0]);
    let no_sines = GraphOptions::default().allow_ops(|op| op.name() != "sin");
    assert_fails(graph.to_bytes_with(&no_sines), ErrorKind::Format, "body.nodes[0](sin)");
    assert_fails(Graph::from_bytes_with(&graph.to_bytes()?, &no_sines), ErrorKind::Format, "refuses `sin`");
    assert_eq!(graph.find_unsavable(&GraphOptions::default().allow_ops(|op| op.name() != "cos")), None);
    Ok(())
}

#[test]
fn locations_are_saved_only_on_request() -> Result<()> {
    let graph = trace(|x: &Tensor| x.sin()).call(&tensor![1.0]);
    assert!(format!("{graph:#}").contains(file!()) && !format!("{:#}", round_trip(&graph)?).contains(file!()));
    let keep = GraphOptions::default().keep_metadata(|key| key == "location");
    let bytes = graph.to_bytes_with(&keep)?;
    let loaded = Graph::from_bytes(&bytes)?;
    assert_eq!((format!("{loaded:#}"), loaded.to_bytes_with(&keep)?), (format!("{graph:#}"), bytes.clone()));
    let stripped = Graph::from_bytes_with(&bytes, &GraphOptions::default().keep_metadata(|_| false))?;
    assert!(!format!("{stripped:#}").contains(file!()));
    Ok(())
}

#[test]
fn hooks_are_dropped_and_reported() -> Result<()> {
    let hooked = |x: &Tensor| {
        x.register_hook(|grad| Some(grad * 10.0));
        x * 2.0
    };
    let reports = Arc::new(Mutex::new(Vec::new()));
    let sink = reports.clone();
    let options = GraphOptions::default().on_dropped_hook(move |path| sink.lock().unwrap().push(path.to_owned()));
    let loaded = Graph::from_bytes(&trace(hooked).call(&Tensor::scalar(1.0)).to_bytes_with(&options)?)?;
    assert!(matches!(&reports.lock().unwrap()[..], [report] if report.starts_with("graph.nodes[0](hook)")));
    assert_eq!(grad(as_function(&loaded)).call(&Tensor::scalar(1.0)), Tensor::scalar(2.0));
    Ok(())
}

#[test]
fn a_loaded_graph_that_had_a_hook_runs_and_maps_but_is_not_differentiated_through_it() -> Result<()> {
    fn reversed(x: &Tensor) -> Tensor {
        x.register_hook(|gradient| Some(-gradient));
        x.square()
    }
    let hooked_after_its_use = |x: &Tensor| {
        let (y, square) = (x.clone(), x.square());
        y.register_hook(|gradient| Some(-gradient));
        square
    };
    let around = |x: &Tensor| {
        let f = gradstack::hooks::hooked(Tensor::square);
        f.register_pre_hook(|gradient| Some(-gradient));
        f.call(x)
    };
    let functions: [&dyn Fn(&Tensor) -> Tensor; 5] =
        [&reversed, &hooked_after_its_use, &around, &|x| reversed(&-x), &|x| for_loop(1, x, |_, x| reversed(x))];
    let x = Tensor::scalar(3.0);
    for f in functions {
        let bytes = trace(f).call(&x).to_bytes()?;
        let loaded = Graph::from_bytes(&bytes)?;
        assert_eq!(loaded.to_bytes()?, bytes);
        assert_eq!(jit(vmap(as_function(&loaded))).call(&tensor![3.0, 4.0]), tensor![9.0, 16.0]);
        assert_fails(catch(|| grad(as_function(&loaded)).call(&x)), ErrorKind::MissingRule, "hook was loaded");
        assert_fails(catch(|| jit(grad(as_function(&loaded))).call(&x)), ErrorKind::MissingRule, "hook was loaded");
    }
    let gradient = Graph::from_bytes(&trace(grad(reversed)).call(&x).to_bytes()?)?;
    assert_eq!(as_function(&gradient)(&x), Tensor::scalar(-6.0));

    let product = Graph::from_bytes(&trace(|x: &Tensor, w: &Tensor| reversed(x) * w).call(&x, &x).to_bytes()?)?;
    let by_weight = |w: &Tensor| product.run(&[x.clone(), w.clone()]).unwrap().remove(0);
    assert_eq!(grad(by_weight).call(&x), Tensor::scalar(9.0));
    Ok(())
}

#[test]
fn damage_and_newer_versions_are_refused() -> Result<()> {
    let bytes = std::fs::read(VERSION_1)?;
    for at in 0..bytes.len() {
        let flipped = [&bytes[..at], &[bytes[at] ^ 0x10], &bytes[at + 1..]].concat();
        assert_fails(Graph::from_bytes(&flipped), ErrorKind::Format, "loading a graph");
        assert_fails(Graph::from_bytes(&bytes[..at]), ErrorKind::Format, "cut off");
    }
    let newer = [&bytes[..8], &[2], &bytes[9..]].concat();
    assert_fails(Graph::from_bytes(&newer), ErrorKind::Format, "version 2, which is newer");
    assert_fails(
        Graph::load(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")),
        ErrorKind::Format,
        "not a graph file",
    );
    assert_fails(Graph::load("absent.graph"), ErrorKind::Io, "absent.graph");
    Ok(())
}

#[test]
fn operations_along_a_dynamic_size_are_saved() -> Result<()> {
    let f = |x: &Tensor| {
        let ids = x.to_dtype(DType::I64);
        let solution = Tensor::solve_tridiagonal(x, &(x + 9.0), x, x);
        let picks = [x.at(tensor![-1]), x.take_wrapped(0, &ids), x.pad_reflect([1, 2]), x.nonzero(3, -1) * 1.0];
        let totals = [x.median(), x.cummax(0).0, x.logcumsumexp(0), x.segment_max(&ids, 2), x.trapezoid(0.5, 0)];
        let matrix = x.outer(&x.cos()) + x.diag();
        let extremes =
            [x.cummin(0).0, x.segment_min(&ids, 2), x.topk(2, 0, true).0, matrix.svdvals(), matrix.eigvalsh()];
        [&picks[..], &totals, &extremes, &[solution]].concat()
    };
    let graph = trace(f).dynamic(0, 0, "n").call(&Tensor::fake([7], DType::F64));
    let x = tensor![1.5, 0.0, 3.0, 0.5];
    let found = Graph::from_bytes(&graph.to_bytes()?)?.run(std::slice::from_ref(&x))?;
    found.iter().zip(&f(&x)).for_each(|(found, expected)| assert_close(found, expected));
    Ok(())
}

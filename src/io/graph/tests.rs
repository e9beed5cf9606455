//! What only the inside can test: files that no save would write, and mutants run within bounds.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::envelope::{open, seal};
use super::limits::Budget;
use super::operation::take_primitive;
use super::wire::{Reader, Writer};
use crate::error::{ErrorKind, Result, ensure};
use crate::graph::{Control, Graph, Scan, While};
use crate::ir::{DType, Symbols, Type, known};
use crate::modes::{Mode, with_mode};
use crate::prelude::*;
use crate::random::Key;
use crate::tensor::Op;

const VERSION_1: &[u8] = include_bytes!("../../../tests/fixtures/graphs/version1.graph");

enum Word {
    Number(usize),
    Text(&'static str),
}
use Word::{Number, Text};

fn load(words: impl IntoIterator<Item = Word>) -> Result<Graph> {
    let mut writer = Writer::new(Symbols::new());
    for word in words {
        match word {
            Number(number) => writer.put(&number)?,
            Text(text) => writer.put_text(text)?,
        }
    }
    Graph::from_bytes(&seal(writer.bytes)?)
}

/// No dynamic sizes, one input `f64[1, .., 1]`, no constants, and this many nodes to come.
fn opening(rank: usize, nodes: usize) -> impl Iterator<Item = Word> {
    let shape = (0..rank).map(|_| Number(2));
    [Number(0), Number(1), Text("f64"), Number(rank)].into_iter().chain(shape).chain([Number(0), Number(nodes)])
}

fn unary(name: &'static str, operand: usize) -> [Word; 4] {
    [Text(name), Number(1), Number(operand), Text("")]
}

#[track_caller]
fn assert_refused(loaded: Result<Graph>, cause: &str) {
    let error = loaded.unwrap_err();
    assert!(error.kind() == ErrorKind::Format && error.to_string().contains(cause), "{error:?}");
}

#[test]
fn each_node_is_checked() -> Result<()> {
    let one_node = |name, operand| load(opening(1, 1).chain(unary(name, operand)).chain([Number(1), Number(1)]));
    assert_eq!(one_node("neg", 0)?.run(&[tensor![2.0]])?, [tensor![-2.0]]);
    assert_refused(one_node("neg", 1), "node 0: variable 1 is used before it is defined");
    assert_refused(one_node("logical_not", 0), "node 0: logical_not: it does not take f64[1]");
    assert_refused(one_node("add", 0), "it does not take 1 operands");
    assert_refused(one_node("system", 0), "the operation \"system\" is unknown");
    Ok(())
}

/// The committed file has every layout of attributes, but not every member of these families.
#[test]
fn the_names_of_version_1_stay() -> Result<()> {
    let names = "neg abs sign square relu logical_not floor ceil trunc round sqrt exp exp2 expm1 log log2 log10 \
        log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma sigmoid softplus \
        polygamma sinc add sub mul div pow remainder maximum minimum atan2 hypot logaddexp xlogy logical_and \
        logical_or logical_xor shift_right threefry eq ne lt le sum prod amax amin argmax argmin cholesky solve \
        solve_lower solve_upper det slogdet cofactor qr svd eigh matrix_exp";
    for name in names.split(' ') {
        let mut reader = Reader { rest: &[0], budget: Budget::new(Symbols::new()) };
        assert_eq!(take_primitive(name, &mut reader)?.name(), name);
    }
    Ok(())
}

#[test]
fn the_limits_hold_against_small_files() {
    assert_refused(load(opening(65, 0)), "past the limit of 64");
    assert_refused(load(opening(1, usize::MAX)), "malformed");
    assert_refused(load(opening(64, 1 << 18).chain((0..1 << 18).flat_map(|_| unary("neg", 0)))), "its weight");
    let nested = (0..100_000).flat_map(|_| [Text("checkpoint"), Number(0), Number(0), Number(1)]);
    assert_refused(load(opening(0, 1).chain(nested)), "nested past the limit of 32");
    let dense = [Number(0), Number(0), Number(1), Number(1), Text("f64"), Number(1), Number(1 << 50)];
    assert_refused(load(dense), "too short for the constant");
    assert_refused(load([Number(1), Text("n"), Number(0), Number(0), Number(0), Number(0)]), "no input has");
}

/// A seeded stream of choices.
struct Dice(std::vec::IntoIter<i64>);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0.next().expect("enough were drawn") as usize % bound
    }

    fn mutate(&mut self, bytes: &mut Vec<u8>) {
        let at = self.below(bytes.len());
        // Most counts, variables and sizes are one small byte, and a change to one often still loads.
        let small = (at..bytes.len()).find(|&at| bytes[at] < 32).unwrap_or(at);
        match self.below(10) {
            0 => bytes[at] ^= 1 << self.below(8),
            1 => drop(bytes.drain(at..bytes.len().min(at + 1 + self.below(12)))),
            2 => drop(bytes.splice(small..small, vec![0xff; 1 + self.below(9)])),
            3 => {
                let from = self.below(bytes.len());
                let piece = bytes[from..bytes.len().min(from + self.below(24))].to_vec();
                bytes.splice(at..at, piece);
            }
            4..7 => bytes[small] = self.below(16) as u8,
            _ => bytes[small] = bytes[small].wrapping_add_signed([-2, -1, 1, 2][self.below(4)]),
        }
    }
}

/// Ends a run that has gone on for too long.
struct Fuel(AtomicUsize);

impl Mode for Fuel {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        ensure!(self.0.fetch_add(1, Relaxed) < 2000, Value, "out of fuel");
        op.apply(args)
    }
}

/// Whether all tensors are small, and each loop is short or burns fuel.
fn is_modest(graph: &Graph) -> bool {
    let is_small =
        |ty: &Type| known(&ty.shape).is_some_and(|shape| shape.iter().map(|n| n.max(&1)).product::<usize>() <= 4096);
    let ends = |control: &Control| match control {
        Control::Scan(Scan { length, .. }) => !length.exceeds(64.into()),
        Control::While(While { test, .. }) => test.nodes.iter().any(|node| node.op.primitive().is_some()),
        _ => true,
    };
    let mut controls = graph.nodes.iter().filter_map(|node| node.op.control());
    graph.types.iter().all(is_small)
        && controls.all(|control| ends(control) && control.bodies().all(|(_, body)| is_modest(body)))
}

/// Runs a graph that is modest when each dynamic size is 3, and gives whether it came to an end.
fn runs(graph: &Graph) -> bool {
    let declared = graph.input_types().flat_map(|ty| &ty.shape).filter(|size| size.get().is_none());
    let values: Vec<_> = declared.map(|&size| (size, 3.into())).collect();
    let symbols = graph.symbols.clone().unwrap_or_else(Symbols::new);
    let Some(fixed) = graph.resize(&|size| symbols.substitute(size, &values)).ok().filter(is_modest) else {
        return false;
    };
    let input = |ty: &Type| Key::new(0).uniform(&ty.shape, DType::F64).to_dtype(ty.dtype);
    let inputs: Vec<_> = fixed.input_types().map(input).collect();
    let Ok(outputs) = with_mode(Fuel(AtomicUsize::new(0)), || graph.run(&inputs)) else { return false };
    assert!(outputs.iter().map(Tensor::ty).eq(fixed.output_types().map(Type::by_ref)), "{graph}");
    true
}

#[test]
fn mutants_load_and_run_without_a_panic() -> Result<()> {
    let programs: [fn(&Tensor) -> Tensor; 4] = [
        |x| x.t().matmul(x).slice(s![..;-1, 1..]).softmax(0).square().mean(),
        |x| scan(&x.at(0), x, |carry, row| (carry.sin() * row, carry.sum())).1.cumprod(0).sum(),
        |x| while_loop(x, |y| y.sum().lt(9.0), |y| cond(&y.amax().gt(2.0), || y + 1.0, || y * 2.0)).sum(),
        |x| x.unfold(1, 2, 1).sort(-1, true).0.sum() + x.t().matmul(x).matrix_exp().slogdet().1,
    ];
    let traced = programs.map(|f| trace(grad(f)).dynamic(0, 0, "n").call(&Tensor::fake([3, 2], DType::F64)).to_bytes());
    let (mut loaded, mut finished) = (0, 0);
    for (seed, file) in (0..).zip(traced.into_iter().chain([Ok(VERSION_1.to_vec())])) {
        let file = file?;
        assert!(runs(&Graph::from_bytes(&file)?));
        let mut dice = Dice(Key::new(seed).integers([100_000], 0..1 << 30).to_vec().into_iter());
        for _ in 0..6000 {
            let mut contents = open(&file)?.to_vec();
            for _ in 0..=dice.below(2) {
                dice.mutate(&mut contents);
            }
            match Graph::from_bytes(&seal(contents)?) {
                Ok(mutant) => (loaded, finished) = (loaded + 1, finished + usize::from(runs(&mutant))),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Format, "{error}"),
            }
        }
    }
    assert!(finished > 1000 && loaded > finished, "{loaded} loaded, and {finished} ran to the end");
    Ok(())
}

//! Each verifier, the proof that tasks are disjoint, each opcode on each back end, and the book's example.

use super::backend::{Backend, Library, Move, Repeat};
use super::check::check_passes;
use super::fuse::{Groups, fuse};
use super::import::{Speculation, import};
use super::inspect::Inspector;
use super::kernel::{Inst, Opcode, Rounding, lower, true_bits};
use super::plan::{Action, Plan, Step};
use super::program::{Access, Axis, Elementwise, Fold, Kind, Program, points};
use super::rewrite::{PASSES, Pass, rewrite};
use super::run::{Journal, execute};
use super::schedule::{Addressed, Division, Element, Loop, LoopInfo, Nest, Place, Split, Stream, is_apart_along};
use super::{compile, planner};
use crate::error::Result;
use crate::graph::Graph;
use crate::interpreters::{Purpose, trace};
use crate::ir::{Binary, Comparison, DType, Unary};
use crate::tensor::{Tensor, types_of};
use crate::{Call1, grad, scan, vmap, while_loop};

fn traced(inputs: &[Tensor], f: impl Fn(&[Tensor]) -> Vec<Tensor>) -> Graph {
    trace(Purpose::Jit, types_of(inputs), &mut |inputs| f(&inputs))
}

/// Two kernels, with a temporary between them.
fn example() -> Graph {
    let centred = |x: &[Tensor]| {
        let squares = x[0].slice(ndarray::s![1..]).square();
        vec![&squares - squares.sum()]
    };
    traced(&[Tensor::fake([101], DType::F64)], centred)
}

fn program_of(graph: &Graph) -> Program {
    let target = &Backend::Avx2.target();
    rewrite(import(graph, target, Speculation::Numbers).unwrap(), target, Speculation::Numbers)
}

fn plan_of(graph: &Graph) -> Plan {
    let program = program_of(graph);
    let groups = fuse(&program, &Backend::Avx2.target());
    planner::plan(graph, &program, &groups, &lower(&program, &groups), &Backend::Avx2.target()).unwrap()
}

#[track_caller]
fn assert_rejects<T>(make: impl Fn() -> T, verify: impl Fn(&T) -> Result<()>, fault: impl FnOnce(&mut T), words: &str) {
    let mut stage = make();
    verify(&stage).unwrap();
    fault(&mut stage);
    let message = verify(&stage).expect_err("the fault is found").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn the_book_shows_every_stage_as_it_is_printed() {
    let mut text = String::new();
    compile(
        &example(),
        Backend::Interpreter,
        &Backend::Interpreter.target(),
        Speculation::Numbers,
        &mut Inspector::new("all", |stage| text += &stage),
    )
    .unwrap();
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/book/src/compiler.md")).unwrap();
    for stage in text.split("== ").skip(1) {
        assert!(page.replace("\r\n", "\n").contains(&format!("== {stage}```")), "the book lacks one of\n{text}");
    }
}

#[test]
fn a_broken_program_is_rejected() {
    let make = || program_of(&example());
    assert_rejects(make, Program::verify, |program| program.nodes[1].args[0].start[0] += 1, "outside");
    assert_rejects(make, Program::verify, |program| program.nodes[1].args[0].node = 2, "before it");
    assert_rejects(make, Program::verify, |program| program.nodes[1].dtype = DType::F32, "do not fit");
    assert_rejects(make, Program::verify, |program| program.nodes[1].kind = Kind::Gather, "do not fit");
}

#[test]
fn broken_groups_are_rejected() {
    let program = program_of(&example());
    let (make, verify) = (|| fuse(&program, &Backend::Avx2.target()), |groups: &Groups| groups.verify(&program));
    assert_rejects(make, verify, |groups| groups.groups[0].sizes[0] += 1, "does not fit the loops");
    assert_rejects(make, verify, |groups| groups.group_of[1] = None, "in no group");
    let join = |groups: &mut Groups| {
        groups.groups[0].nodes.push(3);
        groups.group_of[3] = Some(0);
    };
    assert_rejects(make, verify, join, "before it is complete");
}

#[test]
fn a_broken_kernel_is_rejected() {
    let program = program_of(&example());
    let make = || lower(&program, &fuse(&program, &Backend::Avx2.target())).of_group[0].clone().unwrap();
    assert_rejects(make, |kernel| kernel.verify(), |kernel| kernel.insts.swap(0, 1), "no value yet");
    assert_rejects(make, |kernel| kernel.verify(), |kernel| kernel.sizes[0] += 1, "does not follow the loops");
    assert_rejects(make, |kernel| kernel.verify(), |kernel| kernel.places[1].node = 0, "loads what it writes");
}

#[test]
fn a_broken_plan_is_rejected() {
    let make = || plan_of(&example());
    assert_rejects(make, Plan::verify, |plan| plan.scope.steps.reverse(), "holds nothing");
    assert_rejects(make, Plan::verify, |plan| plan.scope.scratch[1].1 = plan.scope.scratch[0].1, "shares its memory");
    assert_rejects(make, Plan::verify, |plan| plan.scope.scratch_bytes = 8, "outside the scratch");
    assert_rejects(
        make,
        Plan::verify,
        |plan| plan.scope.steps.push(Action::Release(plan.outputs[0].buffer).into()),
        "outlast",
    );
}

#[test]
fn a_plan_that_leaves_its_buffers_is_rejected() {
    let make = || plan_of(&example());
    let input = |plan: &Plan| plan.inputs[0];
    let shorten = |plan: &mut Plan| {
        let input = input(plan);
        plan.buffers[input].span.end -= 1;
    };
    assert_rejects(make, Plan::verify, shorten, "lie outside");
    let narrow = |plan: &mut Plan| {
        let input = input(plan);
        plan.buffers[input].dtype = DType::F32;
    };
    assert_rejects(make, Plan::verify, narrow, "another dtype");
    assert_rejects(make, Plan::verify, |plan| plan.outputs[0].layout.offset += 1, "lie outside");
}

/// A loop along the rows of a matrix, which is cut into shards if the rows are long.
fn running_sum(columns: usize) -> Graph {
    let total = |x: &[Tensor]| vec![scan(&x[0].at(0), &x[0], |sum, row| (sum * row, sum + row)).1];
    traced(&[Tensor::fake([5, columns], DType::F64)], total)
}

#[test]
fn a_cursor_that_leaves_its_buffer_is_rejected() {
    let make = || plan_of(&running_sum(3));
    let lengthen = |plan: &mut Plan| {
        for Step { action, .. } in &mut plan.scope.steps {
            if let Action::Loop(Repeat::Times(count), _) = action {
                *count += 1;
            }
        }
    };
    assert_rejects(make, Plan::verify, lengthen, "lie outside");
    let never_point =
        |plan: &mut Plan| plan.scope.steps.retain(|step| !matches!(step.action, Action::Move(Move::Point(..))));
    assert_rejects(make, Plan::verify, never_point, "not pointed");

    let add_shard = |plan: &mut Plan| {
        for Step { action, .. } in &mut plan.scope.steps {
            if let Action::Shards(shards) = action {
                shards.count += 1;
            }
        }
    };
    assert_rejects(|| plan_of(&running_sum(100)), Plan::verify, add_shard, "lie outside");
}

#[test]
fn a_faulty_rewrite_is_named() {
    let x = Tensor::linspace(0.0, 1.0, 101);
    let check = |passes: &[Pass]| {
        check_passes(&example(), &Backend::Avx2.target(), Speculation::Numbers, &[x.on_host().unwrap()], passes)
    };
    check(&PASSES).unwrap();
    let add = |program: &mut Program, _: &_, _| program.nodes[3].kind = Kind::Map(Elementwise::Binary(Binary::Add));
    let message = check(&[PASSES[0], Pass { name: "add", apply: add }, PASSES[1]]).unwrap_err().to_string();
    assert!(message.contains("the pass `add` changed the program's meaning: element 0 of result 0"), "{message}");
    let shift = |program: &mut Program, _: &_, _| program.nodes[1].args[0].start[0] += 1;
    let message = check(&[Pass { name: "shift", apply: shift }]).unwrap_err().to_string();
    assert!(message.contains("the pass `shift` broke the program"), "{message}");
}

/// One loop over elements that are adjacent in each of its streams.
fn nest_of(insts: Vec<Inst>, size: usize, is_wide: bool) -> Nest {
    let count = insts.iter().filter_map(|inst| inst.place()).count();
    let stream = Stream { strides: vec![if is_wide { 8 } else { 4 }], element: Element::Lane, indexing: None };
    let (places, streams) = ((0..count).map(|stream| Place { stream, offset: 0 }).collect(), vec![stream; count]);
    Nest {
        insts: insts.into(),
        is_wide,
        loops: vec![Loop { size, unroll: 2, is_reduced: false }],
        lane: 0,
        places,
        streams,
    }
}

#[test]
fn tasks_whose_additions_could_meet_are_rejected() {
    let add = Inst::Store { place: 0, index: None, value: 0, fold: Some(Fold::Sum) };
    let make = || Addressed {
        nest: nest_of(vec![Inst::Const(0), add], 64, true),
        bases: vec![],
        info: vec![LoopInfo::default()],
    };
    let halves = Some(Split { along: 0, length: 32, count: 2 });
    for (blocks, chunks) in [(halves, None), (None, halves)] {
        let division = Division { blocks, chunks, partials: vec![], is_parallel: true };
        assert_rejects(make, |nest| division.verify(nest), |nest| nest.info[0].overlaps = true, "the same memory");
    }
}

#[test]
fn places_that_are_proved_apart_are() {
    let mut proofs = 0;
    for case in points(&[4, 3, 13, 3, 4, 13, 3]) {
        let [step, size, other_step, other_size, third_step, start, third_size] = case[..] else { unreachable!() };
        let axis = |size: usize, step: usize| Axis::new(size + 1, 0, step as isize);
        let axes = [axis(size + 1, step), axis(other_size, other_step), axis(third_size, 4 * third_step)];
        let places = [0, start].map(|start| Access { node: 0, start: [start][..].into(), axes: axes[..].into() });
        if is_apart_along(places.iter(), 0) {
            let mut writers = [None; 100];
            for (place, point) in
                places.iter().flat_map(|place| points(&place.shape()).map(move |point| (place, point)))
            {
                let element =
                    place.start[0] + axes.iter().zip(&point).map(|(axis, at)| axis.step as usize * at).sum::<usize>();
                assert_eq!(*writers[element].get_or_insert(point[0]), point[0], "{case:?}");
            }
            proofs += 1;
        }
    }
    assert!(proofs > 1000, "{proofs}");
}

/// What a back end gives for an opcode on these lanes.
#[allow(unsafe_code)]
fn applied(backend: Backend, opcode: Opcode, is_wide: bool, args: [&[u64]; 3]) -> Vec<u64> {
    let mut insts: Vec<Inst> = (0..3).map(|place| Inst::Load { place, index: None }).collect();
    insts.extend([Inst::Apply(opcode, [0, 1, 2]), Inst::Store { place: 3, index: None, value: 3, fold: None }]);
    let compiled = Library::default().compiled(nest_of(insts, args[0].len(), is_wide));
    assert_eq!(backend.emit(&[&compiled], &[]), backend);
    let width = if is_wide { 8 } else { 4 };
    let packed = |lanes: &[u64]| -> Vec<u64> {
        lanes
            .chunks(8 / width)
            .map(|pair| pair.iter().rev().fold(0, |word: u64, lane| word.unbounded_shl(32) | lane))
            .collect()
    };
    let mut memory = [args[0], args[1], args[2], args[0]].map(packed);
    // SAFETY: each stream has a lane for each entry of the loop.
    assert!(unsafe { compiled.run(memory.iter_mut().map(|words| words.as_mut_ptr().cast())) });
    let lane = |at: usize| if is_wide { memory[3][at] } else { memory[3][at / 2] >> (at % 2 * 32) & 0xFFFF_FFFF };
    (0..args[0].len()).map(lane).collect()
}

#[test]
fn each_opcode_means_the_same_on_every_back_end() {
    use Opcode::*;
    let numbers =
        [0.0, -0.0, 1.0, -2.5, 0.5, 3.5, 1e-40, 1e-310, 1e30, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1.1];
    for (is_wide, dtype) in [(true, DType::F64), (false, DType::F32)] {
        let bits = numbers.map(|x| if is_wide { x.to_bits() } else { (x as f32).to_bits().into() });
        let column = |period: usize| (0..13 * 13 * 13).map(|at| bits[at / period % 13]).collect::<Vec<u64>>();
        let (a, b, c) = (column(1), column(13), column(13 * 13));
        let masks: Vec<u64> = (0..a.len()).map(|at| if at % 3 == 0 { true_bits(is_wide) } else { 0 }).collect();
        let is_nan =
            |bits: u64| if is_wide { f64::from_bits(bits).is_nan() } else { f32::from_bits(bits as u32).is_nan() };

        let mut floats = vec![Add, Sub, Mul, Div, MulAdd, Sqrt, Min, Max, Call(Elementwise::Unary(Unary::Tan), dtype)];
        floats.extend([Rounding::ToEven, Rounding::Down, Rounding::Up, Rounding::ToZero].map(Round));
        let mut exact =
            vec![Select, And, Or, Xor, AddBits, SubBits, ShiftLeft(9), ShiftRight(9), EqualIntegers, GreaterInteger];
        exact.extend(Comparison::ALL.iter().copied().map(Compare).chain(is_wide.then_some(MulHalves)));
        for (&opcode, &backend) in floats
            .iter()
            .chain(&exact)
            .flat_map(|opcode| Backend::available().iter().map(move |backend| (opcode, backend)))
        {
            let args = [if opcode == Select { &masks[..] } else { &a }, &b, &c];
            let [found, expected] =
                [backend, Backend::Interpreter].map(|backend| applied(backend, opcode, is_wide, args));
            let agree = |(&x, &y): (&u64, &u64)| x == y || (floats.contains(&opcode) && is_nan(x) && is_nan(y));
            assert!(found.iter().zip(&expected).all(agree), "{opcode:?} of {dtype} on {backend}");
        }
    }
}

/// More than two vectors of any width, and then a tail.
const SIZE: usize = 37;

/// Takes each way to load, store and reduce, a call, a requirement, more values than registers, and loops in shards.
fn trial(inputs: &[Tensor]) -> Vec<Tensor> {
    let [x, mask, index] = inputs else { unreachable!("there are three inputs") };
    let (row, column, flags) = (x.at(1), x.select(1, 2), mask.select(1, 3));
    let terms: Vec<Tensor> = (0..SIZE).map(|at| x.at(at) * &column).collect();
    let total = terms.iter().fold(row.clone(), |total, term| total + term);
    let spilled = terms.iter().fold(row.clone(), |sum, term| sum.maximum(term / &total));
    let halved = |x: &Tensor| while_loop(x, |y| y.abs().gt(0.5), |y| y * x.sign() / 2.0);
    vec![
        row.erf() + column.abs().log() + (&row * 1e13).sin() + row.digamma() + spilled,
        flags.if_else(row.floor(), column.square().sqrt()).minimum(mask.at(0).at(1).if_else(&row, &column)),
        row.le(&column).logical_xor(mask.at(2)),
        x.gather(0, &index.unsqueeze(0)).at(0) + x.index_select(0, index).at(5),
        x.index_add(0, index, x) + column.index_add(0, index, &row),
        mask.scatter(1, &index.expand([SIZE, SIZE]), &mask.t()),
        Tensor::stack(&[row.exp(), row.round()], 1),
        x.amax_dim(1) + x.sum_dim(0) + x.amin_dim(1) + x.cumsum(1).at(3),
        x.argmax_dim(1) * index.sum() + index.amax(),
        mask.all_dim(1),
        x.matmul(x),
        vmap(grad(halved)).call(&column),
    ]
}

#[test]
fn emitted_code_gives_the_interpreters_very_numbers() {
    let count = Tensor::arange(0..(SIZE * SIZE) as i64).reshape([SIZE, SIZE]);
    for dtype in [DType::F32, DType::F64] {
        // Eighths, whose sums and products are exact in any order.
        let x = (&count * 29).remainder(61).to_dtype(dtype) / 8.0 - 3.125;
        let inputs = [x, count.remainder(3).gt(0).logical_or(count.lt(4 * SIZE)), (count.at(0) * 5).remainder(23)];
        let (graph, arrays) = (traced(&inputs, trial), inputs.each_ref().map(|input| input.on_host().unwrap()));
        let results = |backend: Backend| {
            let (plan, used) =
                compile(&graph, backend, &backend.target(), Speculation::Numbers, &mut Inspector::from_environment())
                    .unwrap();
            assert_eq!(used, backend);
            let Ok(results) = execute(&plan, &arrays, &mut Journal::default(), None) else {
                panic!("{backend} stopped")
            };
            results.iter().flat_map(|result| result.to_vec::<f64>().unwrap()).collect::<Vec<_>>()
        };
        let differs = |(a, b): &(f64, f64)| a != b && !(a.is_nan() && b.is_nan());
        for &backend in Backend::available() {
            assert_eq!(
                results(backend).into_iter().zip(results(Backend::Interpreter)).find(differs),
                None,
                "on {backend}"
            );
        }
    }
}

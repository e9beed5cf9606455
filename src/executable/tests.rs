//! Each verifier, the back ends against each other, and the book's example.

use gradstack_compile::cpu::{Backend, Cpu, Plan};
use gradstack_compile::fuse::{Groups, fuse};
use gradstack_compile::import::{Builder, Speculation};
use gradstack_compile::inspect::Inspector;
use gradstack_compile::kernel::{Inst, Kernel, Move, Repeat, lower};
use gradstack_compile::plan::{Action, Step};
use gradstack_compile::planner;
use gradstack_compile::program::{Elementwise, Kind, Program};
use gradstack_compile::rewrite::{PASSES, Pass, rewrite};

use gradstack_compile::target::Target;

use super::check::check_passes;
use super::compile;
use super::compiler::{Compiler, Runnable};
use super::import::{import, input_types};
use crate::error::Result;
use crate::graph::Graph;
use crate::interpreters::{Purpose, trace};
use crate::ir::{Binary, DType, DeviceId};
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

fn compiler(backend: Backend) -> Compiler {
    Compiler::new(DeviceId::Cpu, Some(backend)).unwrap()
}

/// As AVX2 has it, whatever runs the test.
fn cpu() -> Cpu {
    Cpu::new(32, 16, true, Default::default())
}

fn builder() -> Builder {
    Builder::new(std::rc::Rc::new(cpu()), Speculation::Numbers)
}

fn program_of(graph: &Graph) -> Program {
    rewrite(import(graph, builder()).unwrap().program, &cpu(), Speculation::Numbers)
}

fn plan_of(graph: &Graph) -> Plan {
    let program = program_of(graph);
    let groups = fuse(&program, &cpu());
    planner::plan(&input_types(graph), &program, &groups, &lower(&program, &groups), &cpu()).unwrap()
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
        &compiler(Backend::Interpreter),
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
    let (make, verify) = (|| fuse(&program, &cpu()), |groups: &Groups| groups.verify(&program));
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
    let make = || lower(&program, &fuse(&program, &cpu())).of_group[0].clone().unwrap();
    assert_rejects(make, |kernel| kernel.verify(), |kernel| kernel.insts.swap(0, 1), "no value yet");
    assert_rejects(make, |kernel| kernel.verify(), |kernel| kernel.sizes[0] += 1, "does not follow the loops");
    assert_rejects(make, |kernel| kernel.verify(), |kernel| kernel.places[1].node = 0, "loads what it writes");
    let narrow = |kernel: &mut Kernel| kernel.insts[0] = Inst::Load { place: 0, index: None, dtype: DType::F32 };
    assert_rejects(make, Kernel::verify, narrow, "another dtype");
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
    let check = |passes: &[Pass]| check_passes(&example(), builder(), std::slice::from_ref(&x), passes);
    check(&PASSES).unwrap();
    let add =
        |program: &mut Program, _: &dyn Target, _| program.nodes[3].kind = Kind::Map(Elementwise::Binary(Binary::Add));
    let message = check(&[PASSES[0], Pass { name: "add", apply: add }, PASSES[1]]).unwrap_err().to_string();
    assert!(message.contains("the pass `add` changed the program's meaning: element 0 of result 0"), "{message}");
    let shift = |program: &mut Program, _: &dyn Target, _| program.nodes[1].args[0].start[0] += 1;
    let message = check(&[Pass { name: "shift", apply: shift }]).unwrap_err().to_string();
    assert!(message.contains("the pass `shift` broke the program"), "{message}");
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
            let plan =
                compile(&graph, &compiler(backend), Speculation::Numbers, &mut Inspector::from_environment()).unwrap();
            let Runnable::Cpu(code) = plan.runnable else { unreachable!("it is for the CPU") };
            assert_eq!(code.backend(), backend);
            let Ok(results) = code.run(&arrays, &mut |_, _, _| unreachable!("it has no effects")) else {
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

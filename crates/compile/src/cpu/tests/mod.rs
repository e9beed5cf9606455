//! The proof that tasks are disjoint, and each opcode on each back end.

mod nests;

use super::backend::Backend;
use super::compiled::Library;
use super::legalize::{Inst, Opcode, Rounding, true_bits};
use super::schedule::{Addressed, Division, Element, Loop, LoopInfo, Nest, Place, Split, Stream, is_apart_along};
use crate::ir::{Comparison, DType, Unary};
use crate::program::{Access, Axis, Elementwise, Fold, points};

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
        let division =
            Division { blocks: blocks.into_iter().collect(), turns: None, chunks, partials: vec![], is_parallel: true };
        let mut addressed = make();
        division.verify(&addressed).unwrap();
        addressed.info[0].overlaps = true;
        assert!(division.verify(&addressed).unwrap_err().to_string().contains("the same memory"));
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
fn applied(backend: Backend, opcode: Opcode, is_wide: bool, args: [&[u64]; 3]) -> Vec<u64> {
    let mut insts: Vec<Inst> = (0..3).map(|place| Inst::Load { place, index: None, dtype: DType::I64 }).collect();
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

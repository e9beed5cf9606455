//! Emitted code against the interpreter, for AVX-512 too where the processor lacks it.

use super::backend::{execute, x86::emulator};
use super::{Backend, Liberty, compile};
use crate::interpreters::{Purpose, trace};
use crate::ir::DType;
use crate::tensor::{Tensor, types_of};

/// More than two vectors of any width, and then a tail.
const SIZE: usize = 37;

/// Takes each opcode, each way to load, store and reduce, a call, a requirement, and more values than registers.
fn trial(inputs: &[Tensor]) -> Vec<Tensor> {
    let [x, mask, index] = inputs else { unreachable!("there are three inputs") };
    let (row, column, flags) = (x.at(1), x.select(1, 2), mask.select(1, 3));
    let terms: Vec<Tensor> = (0..SIZE).map(|at| x.at(at) * &column).collect();
    let total = terms.iter().fold(row.clone(), |total, term| total + term);
    let spilled = terms.iter().fold(row.clone(), |sum, term| sum.maximum(term / &total));
    vec![
        row.erf() + column.abs().log() + (&row * 1e13).sin() + row.tan() + spilled,
        flags.if_else(row.floor(), column.square().sqrt()).minimum(mask.at(0).at(1).if_else(&row, &column)),
        row.le(&column).logical_xor(mask.at(2)),
        x.narrow(0, 0, 3).gather(0, &index.unsqueeze(0)).at(0),
        Tensor::stack(&[row.exp(), row.round()], 1),
        x.amax_dim(1) + x.sum_dim(0) + x.amin_dim(1),
        mask.all_dim(1),
        x.matmul(x),
    ]
}

fn assert_agrees_with_interpreter(backend: Backend) {
    let count = Tensor::arange(0..(SIZE * SIZE) as i64).reshape([SIZE, SIZE]);
    for dtype in [DType::F32, DType::F64] {
        // Eighths, whose sums and products are exact in any order.
        let x = (&count * 29).remainder(61).to_dtype(dtype) / 8.0 - 3.125;
        let inputs = [x, count.remainder(3).gt(0).logical_or(count.lt(4 * SIZE)), count.at(0).remainder(3)];
        let graph = trace(Purpose::Jit, types_of(&inputs), &mut |inputs| trial(&inputs));
        let results = |backend| {
            let (plan, used) = compile(&graph, backend, Liberty::Assumptions).unwrap();
            assert_eq!(used, backend);
            let arrays = inputs.iter().filter_map(Tensor::as_array).cloned();
            let Ok(results) = execute(&plan, arrays) else { panic!("{backend} stopped") };
            results.iter().flat_map(|result| result.to_vec::<f64>().unwrap()).collect::<Vec<_>>()
        };
        let differs = |(a, b): &(f64, f64)| a != b && !(a.is_nan() && b.is_nan());
        assert_eq!(results(backend).into_iter().zip(results(Backend::Interpreter)).find(differs), None);
    }
}

#[test]
fn emitted_code_gives_the_interpreters_very_numbers() {
    Backend::available().iter().copied().for_each(assert_agrees_with_interpreter);
    // Even emulated code ends with an instruction of AVX.
    if Backend::available().contains(&Backend::Avx2) {
        emulator::IS_ON.set(true);
        assert_agrees_with_interpreter(Backend::Avx512);
    }
}

//! A trial that a back end must pass, against the interpreter, before it is trusted.

use super::backend::execute;
use super::{Backend, Liberty, compile};
use crate::cpu::Array;
use crate::error::Site;
use crate::interpreters::{Purpose, trace};
use crate::ir::DType;
use crate::tensor::{ModeStack, Tensor, types_of};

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

fn inputs(dtype: DType) -> Vec<Tensor> {
    fn table<T: crate::Element>(shape: &[usize], entry: impl Fn(usize) -> T) -> Tensor {
        Tensor::from_array(Array::from_vec((0..shape.iter().product()).map(entry).collect(), shape))
    }
    // Eighths, whose sums and products are exact in any order.
    let value = |at: usize| (at * 29 % 61) as f32 / 8.0 - 3.125;
    let x = if dtype == DType::F32 {
        table(&[SIZE, SIZE], value)
    } else {
        table(&[SIZE, SIZE], |at| f64::from(value(at)))
    };
    vec![x, table(&[SIZE, SIZE], |at| at % 3 != 0 || at < 4 * SIZE), table(&[SIZE], |at| at as i64 % 3)]
}

/// Whether the back end gives the interpreter's very numbers.
pub(super) fn agrees_with_interpreter(backend: Backend) -> bool {
    let (_modes, _site) = (ModeStack::suspend(usize::MAX), Site::leave());
    [DType::F32, DType::F64].into_iter().all(|dtype| {
        let inputs = inputs(dtype);
        let graph = trace(Purpose::Jit, types_of(&inputs), &mut |inputs| trial(&inputs));
        let results = |backend| {
            let (plan, _) = compile(&graph, backend, Liberty::Assumptions).ok()?;
            let results = execute(&plan, inputs.iter().filter_map(Tensor::as_array).cloned()).ok()?;
            results
                .iter()
                .map(|result| result.to_vec::<f64>().ok())
                .collect::<Option<Vec<_>>>()
                .map(|all| all.concat())
        };
        let same = |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan());
        results(backend)
            .zip(results(Backend::Interpreter))
            .is_some_and(|(found, expected)| found.iter().zip(&expected).all(same))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instruction_set_that_the_processor_has_passes() {
        assert!(Backend::available().iter().all(|&backend| agrees_with_interpreter(backend)));
        assert_eq!(Backend::available().contains(&Backend::Avx512), pulp::x86::V4::try_new().is_some());
    }
}

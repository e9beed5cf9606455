//! Every operation against PyTorch's values, derivatives and errors, in f64 and f32: called directly, and
//! through each transform that must not change them.

mod complex_operations;
mod corpus;
mod extended;
mod matrix_functions;
mod operations;
mod special;

use std::panic::{AssertUnwindSafe, catch_unwind};

use corpus::Case;
use gradstack::Graph;
use gradstack::num_complex::Complex64;
use gradstack::prelude::*;

/// The fields that `evaluate` computes. The second-order product comes forward over reverse, and then
/// reverse over reverse.
const FIELDS: [&str; 5] = ["outputs", "jvp", "vjp", "hvp", "hvp"];

type Fields = Vec<Vec<Tensor>>;

fn evaluate(case: &Case, inputs: &[Tensor]) -> Fields {
    let outputs = operations::apply(case, inputs);
    let (moving, weighted) = (case.places("tangents"), case.places("cotangents"));
    if moving.is_empty() {
        return vec![outputs, vec![], vec![], vec![], vec![]];
    }
    let f = |floats: &Vec<Tensor>| {
        let mut inputs = inputs.to_vec();
        moving.iter().zip(floats).for_each(|(&at, x)| inputs[at] = x.clone());
        pick(&operations::apply(case, &inputs), &weighted)
    };
    let (at, tangents, cotangents) = (pick(inputs, &moving), case.tensors("tangents"), case.tensors("cotangents"));
    let gradient = |floats: &Vec<Tensor>| vjp(f, floats).1.call(&cotangents);
    let (first, forward_over_reverse) = jvp(gradient, &at, &tangents);
    vec![outputs, jvp(f, &at, &tangents).1, first, forward_over_reverse, vjp(gradient, &at).1.call(&tangents)]
}

fn pick(tensors: &[Tensor], places: &[usize]) -> Vec<Tensor> {
    places.iter().map(|&at| tensors[at].clone()).collect()
}

fn recorded(case: &Case) -> Fields {
    FIELDS.iter().map(|field| case.tensors(field)).collect()
}

fn assert_agree(case: &Case, actual: &Fields, expected: &Fields) {
    for (at, field) in FIELDS.iter().enumerate() {
        let Some((tolerance, floor)) = case.tolerance(field) else { continue };
        let is_near = |(got, want): (Complex64, Complex64)| {
            let is_within = want.is_finite() && (got - want).norm() <= tolerance * (floor + want.norm());
            is_within || got == want || (got.is_nan() && want.is_nan())
        };
        assert_eq!(actual[at].len(), expected[at].len(), "the number of {field}");
        for (got, want) in actual[at].iter().zip(&expected[at]) {
            let agrees = (got.dtype(), got.shape()) == (want.dtype(), want.shape())
                && (got == want
                    || got.dtype().is_differentiable() && got.to_vec().into_iter().zip(want.to_vec()).all(is_near));
            assert!(agrees, "{field} is\n{got:?}\nand not\n{want:?}");
        }
    }
}

/// Runs `check` on each valid call, or on each faulty one, and reports all that fail.
fn check_all(faulty: bool, check: impl Fn(&Case)) {
    let fails = |case: &Case| catch_unwind(AssertUnwindSafe(|| check(case))).is_err();
    let cases = corpus::cases().into_iter().filter(|case| case.fault().is_some() == faulty);
    let failed: Vec<_> = cases.filter(fails).map(|case| format!("{} in {}", case.id(), case.float)).collect();
    assert!(failed.is_empty(), "{} cases failed: {failed:?}", failed.len());
}

#[test]
fn values_and_derivatives_are_pytorchs() {
    check_all(false, |case| assert_agree(case, &evaluate(case, &case.tensors("inputs")), &recorded(case)));
}

#[test]
fn a_faulty_call_raises_its_kind_of_error_at_the_callers_line() {
    check_all(true, |case| {
        let error = catch(|| operations::apply(case, &case.tensors("inputs"))).unwrap_err();
        assert_eq!(Some(error.kind()), case.fault(), "{error}");
        assert!(error.location().unwrap().file().starts_with("tests"), "{error}");
    });
}

/// Another valid input in place of `x`.
fn variant(case: &Case, x: &Tensor) -> Tensor {
    match x.dtype() {
        dtype if dtype.is_differentiable() => x * 0.875,
        _ if case.op() == "searchsorted" => x + 1,
        _ => x.flip(..),
    }
}

/// Maps the case over two examples, in which the inputs at `mapped` differ. They are stacked along `dim`.
fn check_vmap(case: &Case, mapped: &[usize], dim: isize) {
    let inputs = case.tensors("inputs");
    let example = |own: &Vec<Tensor>| {
        let mut inputs = inputs.clone();
        mapped.iter().zip(own).for_each(|(&at, x)| inputs[at] = x.clone());
        evaluate(case, &inputs)
    };
    let first = pick(&inputs, mapped);
    let second = first.map_leaves(|x| variant(case, x));
    let batch = first.zip_leaves(&second, |a, b| Tensor::stack(&[a.clone(), b.clone()], dim));
    let results = vmap(example).in_dims(dim).call(&batch);
    assert_agree(case, &results.map_leaves(|y| y.at(0)), &recorded(case));
    assert_agree(case, &results.map_leaves(|y| y.at(1)), &example(&second));
}

#[test]
fn vmap_is_the_loop() {
    check_all(false, |case| {
        let all = case.places("inputs");
        check_vmap(case, &all, 0);
        all.iter().for_each(|&only| check_vmap(case, &[only], -1));
    });
}

#[test]
fn a_saved_and_loaded_graph_is_its_function() {
    check_all(false, |case| {
        let (inputs, expected) = (case.tensors("inputs"), recorded(case));
        let fakes = inputs.map_leaves(|x| Tensor::fake(x.shape(), x.dtype()));
        let graph = trace(|inputs: &Vec<Tensor>| evaluate(case, inputs)).call(&fakes);
        let loaded = Graph::from_bytes(&graph.to_bytes().unwrap()).unwrap();
        let mut results = loaded.run(&inputs).unwrap().into_iter();
        assert_agree(case, &expected.map_leaves(|_| results.next().unwrap()), &expected);
    });
}

#[test]
fn a_function_without_views_is_the_same_function() {
    check_all(false, |case| {
        let copying = functionalize(|inputs: &Vec<Tensor>| evaluate(case, inputs)).remove_views();
        assert_agree(case, &copying.call(&case.tensors("inputs")), &recorded(case));
    });
}

#[test]
fn compiled_code_is_its_function() {
    check_all(false, |case| {
        let (inputs, expected) = (case.tensors("inputs"), recorded(case));
        let example = |inputs: &Vec<Tensor>| evaluate(case, inputs);
        assert_agree(case, &jit(example).call(&inputs), &expected);

        // Enough examples for vector code, with some left over.
        let batch = inputs.map_leaves(|x| Tensor::stack(&vec![x.clone(); 19], 0));
        let results = jit(vmap(example)).call(&batch);
        [0, 18].into_iter().for_each(|at| assert_agree(case, &results.map_leaves(|y| y.at(at)), &expected));
    });
}

#[test]
fn a_faulty_call_raises_the_same_kind_of_error_when_compiled() {
    check_all(true, |case| {
        let compiled = jit(|inputs: &Vec<Tensor>| operations::apply(case, inputs));
        let error = catch(|| compiled.call(&case.tensors("inputs"))).unwrap_err();
        assert_eq!(Some(error.kind()), case.fault(), "{error}");
    });
}

#[test]
#[cfg(any(feature = "cuda", feature = "opencl"))]
fn compiled_code_on_a_gpu_is_its_function() {
    let gpu = gradstack::Device::gpu().unwrap();
    check_all(false, |case| {
        let results = jit(|inputs: &Vec<Tensor>| evaluate(case, inputs)).call(&case.tensors("inputs").to_device(gpu));
        assert_agree(case, &results, &recorded(case));
    });
    check_all(true, |case| {
        let compiled = jit(|inputs: &Vec<Tensor>| operations::apply(case, inputs));
        let error = catch(|| compiled.call(&case.tensors("inputs").to_device(gpu))).unwrap_err();
        assert_eq!(Some(error.kind()), case.fault(), "{error}");
    });
}

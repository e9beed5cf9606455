use gradstack::{Backend, prelude::*};

use crate::common::assert_close;

#[test]
fn compiling_a_function() {
    // ANCHOR: call
    let loss = |w: &Tensor, x: &Tensor| x.matmul(w).tanh().square().sum();
    let per_example = vmap(grad(loss)).in_dims((None, 0));
    let compiled = jit(&per_example);

    let (w, xs) = (Tensor::ones([64, 32], DType::F64) / 64.0, Tensor::ones([20, 64], DType::F64));
    assert_close(&compiled.call(&w, &xs), &per_example.call(&w, &xs));
    // ANCHOR_END: call

    // ANCHOR: again
    compiled.call(&w, &xs.narrow(0, 0, 5));
    assert_eq!(compiled.recompilations(), ["argument 1 was f64[20, 64], and is now f64[5, 64]"]);
    // ANCHOR_END: again

    // ANCHOR: plan
    let plan = compiled.plan(&(w, xs));
    // ANCHOR_END: plan
    let expected = "\
// ANCHOR: printed
plan for avx2, with 10880 bytes of scratch memory:
    kernel [20, <32>, +64]: matrix product
    kernel [<640>]: tanh, 3 mul, sub
    kernel [20, 64, <32>] in 2 tasks: mul
// ANCHOR_END: printed
";
    let expected: String = expected.split_inclusive('\n').filter(|line| !line.starts_with("//")).collect();
    assert!(plan == expected || !plan.contains(&Backend::Avx2.to_string()), "{plan}");
}

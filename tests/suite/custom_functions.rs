use crate::common::assert_close;
use gradstack::{Context, Error, ErrorKind, Result, Setup, VmapInfo, callback, prelude::*};

/// `a * b`, whose rules are scaled so that a test can tell that they ran.
struct MarkedProduct;

impl Function for MarkedProduct {
    type Input = (Tensor, Tensor);
    type Output = Tensor;
    type Saved = (Tensor, Tensor);
    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, (a, b): &Self::Input) -> Result<Tensor> {
        Ok(a * b)
    }
    fn setup_context(&self, _: &mut Setup, input: &Self::Input, _: &Tensor) -> Self::Saved {
        input.clone()
    }
    fn backward(&self, ctx: &Context<Self::Saved>, grad: &Tensor) -> Result<Self::Input> {
        let (a, b) = ctx.saved();
        Ok((3.0 * grad * b, 3.0 * grad * a))
    }
    fn jvp(&self, ctx: &Context<Self::Saved>, (da, db): &Self::Input) -> Result<Tensor> {
        let (a, b) = ctx.saved();
        Ok(5.0 * (da * b + a * db))
    }
}

fn product(a: &Tensor, b: &Tensor) -> Tensor {
    MarkedProduct.apply(&(a.clone(), b.clone()))
}

#[test]
fn a_generated_vmap_rule_keeps_the_users_rules_and_reduces_their_results() {
    let (a, bs) = (Tensor::scalar(2.0), tensor![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    let batched = |a: &Tensor, bs: &Tensor| vmap(product).in_dims((None, 1)).call(a, bs);

    let (by_a, by_bs) = grad(|a: &Tensor, bs: &Tensor| batched(a, bs).sum()).wrt(All).call(&a, &bs);
    assert_close(&by_a, &Tensor::scalar(63.0));
    assert_close(&by_bs, &Tensor::full([2, 3], 6.0));

    let (_, tangent) = jvp(|a: &Tensor| batched(a, &bs), &a, &Tensor::scalar(1.0));
    assert_close(&tangent, &(5.0 * bs.t()));
}

/// A cube root computed outside the engine.
struct CubeRoot;

impl Function for CubeRoot {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = Tensor;

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(callback(x, x, |x| {
            let x = x.to_array::<f64>();
            if x.iter().any(|v| v.is_nan()) {
                return Err(Error::custom("the solver was given a NaN"));
            }
            Ok(x.mapv(f64::cbrt).into())
        }))
    }
    fn setup_context(&self, _: &mut Setup, _: &Tensor, root: &Tensor) -> Tensor {
        root.clone()
    }
    fn backward(&self, ctx: &Context<Tensor>, grad: &Tensor) -> Result<Tensor> {
        Ok(grad / (3.0 * ctx.saved().square()))
    }
    fn vmap(&self, _: &VmapInfo, dims: &[Option<usize>], x: &Tensor) -> Result<(Tensor, Vec<Option<usize>>)> {
        Ok((CubeRoot.apply(x), dims.to_vec()))
    }
}

#[test]
fn foreign_code_gets_second_derivatives_through_its_saved_output() {
    let second = vmap(grad(grad(|x: &Tensor| CubeRoot.apply(x)))).call(&tensor![1.0, 8.0]);
    assert_close(&second, &tensor![-2.0 / 9.0, -2.0 / 288.0]);
}

#[test]
fn a_missing_rule_and_a_failing_forward_are_told_apart() {
    let x = Tensor::scalar(8.0);
    let missing = catch(|| jvp(|x: &Tensor| CubeRoot.apply(x), &x, &x)).unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::MissingRule);
    assert!(missing.to_string().contains("CubeRoot"));
    let failed = catch(|| CubeRoot.apply(&Tensor::scalar(f64::NAN))).unwrap_err();
    assert_eq!(failed.kind(), ErrorKind::Custom);
}

#[test]
fn rules_survive_functionalize_and_trace() {
    let square = |x: &Tensor| product(x, x);
    let x = Tensor::scalar(2.0);
    assert_close(&grad(functionalize(square)).call(&x), &Tensor::scalar(12.0));
    let graph = trace(square).call(&x);
    let replay = |x: &Tensor| graph.run(std::slice::from_ref(x)).unwrap().remove(0);
    assert_close(&grad(replay).call(&x), &Tensor::scalar(12.0));
}

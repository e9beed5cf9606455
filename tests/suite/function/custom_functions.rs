//! Custom functions: what their rules may do, and the errors for what they may not.

use gradstack::prelude::*;
use gradstack::{Context, Error, ErrorKind, GraphFunction, Randomness, Result, Setup, VmapInfo, callback, random};

use crate::common::{Log, assert_close, assert_raises};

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

type Pair = (Tensor, Tensor);

/// `a * b`, with whatever `backward` or `jvp` a test gives it, and the other one by transposing.
macro_rules! product {
    ($Name:ident, $transpose:literal, $rule:item) => {
        struct $Name<F>(F);

        impl<F: Fn(&Pair, &Pair) -> Pair + Send + Sync + 'static> Function for $Name<F> {
            type Input = Pair;
            type Output = Tensor;
            type Saved = Pair;
            const GENERATE_VMAP_RULE: bool = true;
            const TRANSPOSE_MISSING_RULE: bool = $transpose;

            fn forward(&self, (a, b): &Pair) -> Result<Tensor> {
                Ok(a * b)
            }
            fn setup_context(&self, _: &mut Setup, input: &Pair, _: &Tensor) -> Pair {
                input.clone()
            }
            $rule
        }
    };
}

product!(
    WithBackward,
    true,
    fn backward(&self, ctx: &Context<Pair>, g: &Tensor) -> Result<Pair> {
        let needed = |at| if ctx.needs_input_grad(at) { g.clone() } else { Tensor::symbolic_zero() };
        Ok(self.0(ctx.saved(), &(needed(0), needed(1))))
    }
);
product!(
    WithJvp,
    true,
    fn jvp(&self, ctx: &Context<Pair>, tangents: &Pair) -> Result<Tensor> {
        let (by_a, by_b) = self.0(ctx.saved(), tangents);
        Ok(by_a + by_b)
    }
);

fn tripled((a, b): &Pair, (da, db): &Pair) -> Pair {
    (3.0 * da * b, 3.0 * db * a)
}

#[test]
fn a_missing_rule_is_the_transpose_of_the_other() {
    let forms: [fn(&Pair) -> Tensor; 2] = [|x| WithBackward(tripled).apply(x), |x| WithJvp(tripled).apply(x)];
    for product in forms {
        let f = |x: &Tensor| product(&(x.clone(), x.sum())).sum();
        let x = tensor![1.0, 2.0];
        assert_close(&jacrev(f).call(&x), &tensor![18.0, 18.0]);
        assert_close(&jacfwd(f).call(&x), &tensor![18.0, 18.0]);
        assert_close(&hessian(f).call(&x), &Tensor::full([2, 2], 6.0));
        assert_close(&jacfwd(vmap(f)).call(&x), &tensor![[6.0, 0.0], [0.0, 12.0]]);
    }
}

#[test]
fn a_rule_knows_which_gradients_are_needed_and_its_dtype_is_cast() {
    let log = Log::default();
    let f = |b: &Tensor| {
        let log = log.clone();
        let rule = move |_: &Pair, (for_a, for_b): &Pair| {
            log.push([for_a, for_b].map(Tensor::is_symbolic_zero));
            (for_a.clone(), for_b.to_dtype(DType::F32))
        };
        WithBackward(rule).apply(&(Tensor::scalar(2.0), b.clone()))
    };
    assert_eq!((grad(f).call(&Tensor::scalar(1.0)), log.take()), (Tensor::scalar(1.0), vec![[true, false]]));
}

#[test]
fn derivatives_of_the_wrong_shape_name_the_function_and_the_rule() {
    let x = (tensor![1.0, 2.0], tensor![3.0, 4.0]);
    let summed = |_: &Pair, (a, b): &Pair| (a.sum(), b.sum());
    assert_raises(ErrorKind::Shape, &["WithBackward", "::backward", "leaf 0", "f64[2]"], || {
        grad(|x: &Pair| WithBackward(summed).apply(x).sum()).call(&x)
    });
    assert_raises(ErrorKind::Shape, &["WithJvp", "::jvp", "f64[2]"], || {
        jvp(|x: &Pair| WithJvp(summed).apply(x), &x, &x)
    });
}

/// Multiplies each leaf by a field. Its batching rule reports `out_dims`, and drops `dropped` examples.
struct Scale<const GENERATED: bool> {
    by: Tensor,
    out_dims: Vec<Option<usize>>,
    dropped: isize,
}

impl<const GENERATED: bool> Function for Scale<GENERATED> {
    type Input = Vec<Tensor>;
    type Output = Vec<Tensor>;
    type Saved = ();
    const GENERATE_VMAP_RULE: bool = GENERATED;

    fn forward(&self, xs: &Vec<Tensor>) -> Result<Vec<Tensor>> {
        Ok(xs.map_leaves(|x| x * &self.by))
    }
    fn setup_context(&self, _: &mut Setup, _: &Vec<Tensor>, _: &Vec<Tensor>) {}
    fn backward(&self, _: &Context<()>, _: &Vec<Tensor>) -> Result<Vec<Tensor>> {
        Ok(vec![])
    }
    fn vmap(&self, _: &VmapInfo, _: &[Option<usize>], xs: &Vec<Tensor>) -> Result<(Vec<Tensor>, Vec<Option<usize>>)> {
        Ok((vec![xs[0].slice(s![self.dropped..])], self.out_dims.clone()))
    }
}

fn scale<const GENERATED: bool>(x: &Tensor, by: &Tensor, out_dims: &[Option<usize>], dropped: isize) -> Tensor {
    Scale::<GENERATED> { by: by.clone(), out_dims: out_dims.into(), dropped }.apply(&vec![x.clone()]).remove(0)
}

/// Has no rule at all.
struct Bare;

impl Function for Bare {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = ();

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.sin())
    }
    fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}
}

#[test]
fn batching_rules_are_checked() {
    let (xs, one) = (tensor![1.0, 2.0], Tensor::scalar(1.0));
    let by_hand = |dims: &[Option<usize>], dropped| vmap(|x: &Tensor| scale::<false>(x, &one, dims, dropped)).call(&xs);
    assert_raises(ErrorKind::Transform, &["Scale<false>::vmap", "0 out_dims"], || by_hand(&[], 0));
    assert_raises(ErrorKind::Dim, &["Scale<false>::vmap", "out_dims has 1"], || by_hand(&[Some(1)], 0));
    assert_raises(ErrorKind::Shape, &["Scale<false>::vmap", "size 2"], || by_hand(&[Some(0)], 1));
    assert_raises(ErrorKind::Transform, &["both"], || {
        vmap(|x: &Tensor| scale::<true>(x, &one, &[Some(0)], 0)).call(&xs)
    });
    assert_raises(ErrorKind::MissingRule, &["Bare::vmap"], || vmap(|x: &Tensor| Bare.apply(x)).call(&xs));
    assert_close(&vmap(|x: &Tensor| x * scale::<false>(&one, &one, &[], 0)).call(&xs), &xs);
}

#[test]
fn a_derivative_rule_is_missed_only_when_it_is_needed() {
    let one = Tensor::scalar(1.0);
    assert_eq!(grad(|x: &Tensor| (x * 2.0, Aux(Bare.apply(x)))).call(&one).0, Tensor::scalar(2.0));
    assert_raises(ErrorKind::MissingRule, &["Bare::backward"], || grad(|x: &Tensor| Bare.apply(x)).call(&one));
    assert_raises(ErrorKind::Shape, &["::backward", "structure"], || {
        grad(|x: &Tensor| scale::<false>(x, &one, &[], 0)).call(&one)
    });
    let foreign = |x: &Tensor| callback(x, x, |x| Ok(x.clone()));
    assert_raises(ErrorKind::MissingRule, &["callback"], || grad(foreign).call(&one));
    assert_raises(ErrorKind::MissingRule, &["callback"], || jvp(foreign, &one, &one));
    assert_raises(ErrorKind::Shape, &["callback", "like"], || callback(&one, &tensor![1.0], |x| Ok(x.clone())));
}

#[test]
fn a_captured_tensor_is_never_taken_for_a_constant() {
    let one = Tensor::scalar(1.0);
    let captures = |x: &Tensor| scale::<false>(&one, x, &[], 0);
    let parts = ["Scale<false>::forward", "captured"];
    assert_raises(ErrorKind::Transform, &parts, || grad(captures).call(&one));
    assert_raises(ErrorKind::Transform, &parts, || vmap(captures).call(&tensor![1.0]));
    assert_raises(ErrorKind::Transform, &parts, || trace(captures).call(&one));
}

/// Multiplies by noise, which it also returns.
struct Noisy;

impl Function for Noisy {
    type Input = Tensor;
    type Output = Pair;
    type Saved = Tensor;
    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, x: &Tensor) -> Result<Pair> {
        let noise = random::randn([], DType::F64);
        Ok((x * &noise, noise))
    }
    fn setup_context(&self, setup: &mut Setup, _: &Tensor, (_, noise): &Pair) -> Tensor {
        setup.mark_non_differentiable(1);
        noise.clone()
    }
    fn backward(&self, ctx: &Context<Tensor>, (g, _): &Pair) -> Result<Tensor> {
        Ok(g * ctx.saved())
    }
}

#[test]
fn a_forward_that_draws_obeys_vmap_and_repeats_when_recomputed() {
    let (ones, noisy) = (tensor![1.0, 1.0], |x: &Tensor| Noisy.apply(x).0);
    assert_raises(ErrorKind::Transform, &["randomness"], || vmap(noisy).call(&ones));
    let unbatched = vmap(|_: &Tensor| noisy(&Tensor::scalar(1.0))).randomness(Randomness::Different).call(&ones);
    assert!(unbatched.at(0) != unbatched.at(1));

    let looped = |x: &Tensor| for_loop(3, x, |_, y| noisy(y));
    let (slopes, values) = vmap(grad_and_value(looped)).randomness(Randomness::Different).call(&ones);
    assert_close(&slopes, &values);
    assert!(values.at(0) != values.at(1));
    let (value, pullback) = vjp(looped, &ones.at(0));
    assert_close(&vmap(pullback).call(&ones), &(value * ones));
}

#[test]
fn a_function_of_two_graphs_works_under_every_transform() {
    let x = Tensor::scalar(2.0);
    let forward = trace(|x: &Tensor| (x.pow(3), x + 1.0, x.clone(), 3.0 * x)).call(&x);
    let backward = trace(|g: &Tensor, unused: &Tensor, x: &Tensor, slope: &Tensor| 10.0 * g * x * slope + unused);
    let backward = backward.call(&x, &x, &x, &x);
    assert_eq!(GraphFunction::new(forward.clone(), forward.clone(), 2).err().map(|e| e.kind()), Some(ErrorKind::Shape));
    let cube = GraphFunction::new(forward, backward, 2).unwrap().non_differentiable(&[1]);
    let f = |x: &Tensor| Tensor::stack(&cube.apply(std::slice::from_ref(x)), 0).sum();
    let xs = tensor![1.0, 2.0];
    assert_close(&vmap(grad(f)).call(&xs), &tensor![30.0, 120.0]);
    assert_close(&jvp(vmap(f), &xs, &xs).1, &tensor![30.0, 240.0]);
    assert_close(&vmap(grad(grad(f))).call(&xs), &tensor![60.0, 120.0]);
    assert_close(&vmap(hessian(f)).call(&xs), &tensor![60.0, 120.0]);
}

#[test]
fn chunks_change_no_draw_of_a_forward() {
    let (ones, noisy) = (Tensor::ones([5], DType::F64), |x: &Tensor| Noisy.apply(x).0 + random::rand([], DType::F64));
    for randomness in [Randomness::Same, Randomness::Different] {
        let mapped = |size| vmap(noisy).randomness(randomness).chunk_size(size);
        let [whole, chunked] = [5, 2].map(|size| {
            random::manual_seed(1);
            (mapped(size).call(&ones), random::rand([], DType::F64))
        });
        assert_eq!(whole, chunked);
        assert_raises(ErrorKind::Transform, &["Noisy", "chunk_size"], || trace(mapped(2)).call(&ones));
    }
}

//! `check` passes right rules, and finds each kind of wrong one.

use gradstack::{Context, ErrorKind, Result, Setup, VmapInfo, check, prelude::*};

use crate::common::assert_fails;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Jvp,
    Backward,
    /// Right to first order only.
    DetachedInput,
    DetachedGradient,
    VmapValues,
    VmapDerivatives,
}

struct Square(Fault);

impl Square {
    fn detach_if(&self, fault: Fault, x: &Tensor) -> Tensor {
        if self.0 == fault { x.detach() } else { x.clone() }
    }

    fn slope(&self, fault: Fault, x: &Tensor) -> Tensor {
        let factors = if self.0 == fault { tensor![2.0, 3.0] } else { tensor![2.0, 2.0] };
        self.detach_if(Fault::DetachedInput, x) * factors
    }
}

impl Function for Square {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = Tensor;

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.square())
    }

    fn setup_context(&self, _: &mut Setup, x: &Tensor, _: &Tensor) -> Tensor {
        x.clone()
    }

    fn backward(&self, ctx: &Context<Tensor>, grad: &Tensor) -> Result<Tensor> {
        Ok(self.slope(Fault::Backward, ctx.saved()) * self.detach_if(Fault::DetachedGradient, grad))
    }

    fn jvp(&self, ctx: &Context<Tensor>, tangent: &Tensor) -> Result<Tensor> {
        Ok(self.slope(Fault::Jvp, ctx.saved()) * tangent)
    }

    fn vmap(&self, _: &VmapInfo, in_dims: &[Option<usize>], x: &Tensor) -> Result<(Tensor, Vec<Option<usize>>)> {
        let y = self.detach_if(Fault::VmapDerivatives, x).square();
        Ok((if self.0 == Fault::VmapValues { y.flip(0) } else { y }, in_dims.to_vec()))
    }
}

#[derive(Tree)]
struct Model {
    weight: Tensor,
    #[tree(frozen)]
    offset: Tensor,
    order: Tensor,
}

fn model() -> Model {
    Model { weight: tensor![0.5, 1.5], offset: tensor![0.1, 0.2], order: tensor![1, 0] }
}

fn squared(fault: Fault) -> impl Fn(&Model) -> Tensor {
    move |model| (Square(fault).apply(&model.weight) + &model.offset).index_select(0, &model.order)
}

#[test]
fn right_rules_pass() -> Result<()> {
    check(squared(Fault::None)).order(3).call(&model())?;
    let mixed = |x: &Tensor, y: &Tensor| (x.matmul(y).softmax(0), x.argmax(), Aux(y.detach()), y.exp() * 1e9);
    let (x, y) = (tensor![[0.3, -1.0], [0.7, 0.2]], tensor![1.1, -0.4]);
    check(mixed).order(2).call(&x, &y)?;
    check(mixed).order(2).call(&x.to_dtype(DType::F32), &y.to_dtype(DType::F32))?;
    check(|x: &Tensor| x.gt(0.0).if_else(x, f64::NEG_INFINITY)).call(&y)?;
    check(Tensor::sin).order(2).call(&Tensor::zeros([0], DType::F64))?;
    check(Tensor::argmax).order(2).call(&tensor![1, 2])
}

#[test]
fn a_wrong_rule_is_named_with_its_entry_and_both_values() {
    for (fault, order, diagnosis) in [
        (
            Fault::Jvp,
            1,
            "in `f`, the derivative of (output)[0] by (argument 0, weight)[1] is 4.5 in forward mode, but ",
        ),
        (Fault::Backward, 1, "in `f`, the derivative of (output)[0] by (argument 0, weight)[1] is 4.5 in reverse mode"),
        (
            Fault::DetachedInput,
            2,
            "in `jvp(f)`, the derivative of (tangent of output)[0] by (argument 0, weight)[1] is 0 ",
        ),
        (
            Fault::DetachedGradient,
            2,
            "in `vjp(f)`, the derivative of (cotangent of argument 0, weight)[0] by (cotangent of",
        ),
        (Fault::VmapValues, 0, "in `f`, in example 0 of a batch over argument 0, weight, (output)[0] is 2.4"),
        (
            Fault::VmapDerivatives,
            1,
            "in `vmap(f)`, the derivative of (output)[0, 0] by (argument 0, weight)[0, 1] is 0 ",
        ),
    ] {
        assert_fails(check(squared(fault)).order(order).call(&model()), ErrorKind::Value, diagnosis);
    }
}

#[test]
fn options_choose_what_is_tested() -> Result<()> {
    check(squared(Fault::Jvp)).without_forward().call(&model())?;
    check(squared(Fault::Backward)).without_reverse().call(&model())?;
    check(squared(Fault::VmapValues)).without_vmap().call(&model())?;
    check(squared(Fault::DetachedInput)).call(&model())?;
    check(squared(Fault::Jvp)).tolerance(0.5).call(&model())?;

    let near_the_edge = Tensor::scalar(1e-7);
    assert!(check(Tensor::log).call(&near_the_edge).unwrap_err().to_string().contains("NaN by finite differences"));
    check(Tensor::log).step(1e-12).call(&near_the_edge)
}

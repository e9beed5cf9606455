//! What `gradstack::collective` promises, seen from one process. The tests of `mpi/` have several.

use gradstack::collective::{self, Collective, Message, Rule};
use gradstack::prelude::*;
use gradstack::{Context, Error, ErrorKind, Result, Setup};

use crate::common::{Log, assert_raises};

/// Sums with a second process, which always sends ones. It logs the shape of each operand, and a `'` for a derivative.
#[derive(Clone, Default)]
struct SumWithOnes(Log<String>);

impl SumWithOnes {
    #[track_caller]
    fn of(&self, x: &Tensor) -> Tensor {
        collective::apply(self.clone(), x)
    }

    #[track_caller]
    fn assert_sent(&self, expected: &[&str]) {
        assert_eq!(self.0.take(), expected);
    }
}

impl Collective for SumWithOnes {
    fn name(&self) -> &str {
        "sum_with_ones"
    }

    fn exchange(&self, messages: &mut [Message]) -> Result<()> {
        for message in messages {
            if message.dtype() != DType::F64 {
                return Err(Error::custom("it takes only f64").with_kind(ErrorKind::DType));
            }
            self.0.push(format!("{:?}{}", message.shape(), if message.is_derivative() { "'" } else { "" }));
            let (operand, result) = message.slices::<f64>();
            result.iter_mut().zip(operand).for_each(|(sum, own)| *sum = own + 1.0);
        }
        Ok(())
    }

    fn rule(&self) -> Rule {
        Rule::linear(self.clone())
    }
}

type Map<'a> = &'a dyn Fn(&Tensor) -> Tensor;

#[test]
fn its_transpose_runs_with_no_cotangent() {
    let (sum, x) = (SumWithOnes::default(), Tensor::scalar(3.0));
    let unused = |x: &Tensor| {
        sum.of(&x.square());
        Tensor::scalar(0.0)
    };
    let enclosed: [(Map, &[&str]); 5] = [
        (&unused, &["[]", "[]'"]),
        (&|x| jit(unused).call(x), &["[]", "[]'"]),
        (&|x| checkpoint(unused).call(x), &["[]", "[]", "[]'"]),
        (&|x| for_loop(1, &Tensor::scalar(0.0), |_, _| unused(x)), &["[]", "[]", "[]'"]),
        (&|x| cond(&x.gt(0.0), || unused(x), || Tensor::scalar(0.0)), &["[]", "[]", "[]'"]),
    ];
    for (f, sent) in enclosed {
        assert_eq!(grad(f).call(&x), Tensor::scalar(6.0));
        sum.assert_sent(sent);
        assert_eq!(jit(grad(f)).call(&x), Tensor::scalar(6.0));
        sum.assert_sent(sent);
    }
}

#[test]
fn even_a_constant_has_a_derivative_and_that_has_a_batch() {
    let (sum, x) = (SumWithOnes::default(), tensor![1.0, 2.0]);
    let constant = |_: &Tensor| sum.of(&Tensor::zeros([3], DType::F64));
    assert_eq!(jvp(constant, &x, &x).1, tensor![1.0, 1.0, 1.0]);
    sum.assert_sent(&["[3]", "[3]'"]);
    assert_eq!(jacfwd(constant).call(&x), Tensor::ones([3, 2], DType::F64));
    sum.assert_sent(&["[3]", "[2, 3]'"]);
    jacrev(|x: &Tensor| (constant(x), x.clone()).1).call(&x);
    sum.assert_sent(&["[3]", "[2, 3]'"]);

    let (_, linear) = linearize(constant, &x);
    sum.assert_sent(&["[3]"]);
    assert_eq!(linear.call(&x), tensor![1.0, 1.0, 1.0]);
    sum.assert_sent(&["[3]", "[3]'"]);
}

#[test]
fn a_plan_that_starts_again_sends_once() {
    let sum = SumWithOnes::default();
    let slope = grad(|x: &Tensor| x.gt(0.0).if_else(x.sqrt(), 0.0).sum());
    let f = jit(|x: &Tensor| (sum.of(x), sum.of(&slope.call(x))));
    assert_eq!(f.call(&tensor![4.0, -1.0]), (tensor![5.0, 0.0], tensor![1.25, 1.0]));
    sum.assert_sent(&["[2]", "[2]"]);
}

struct SumGradient<const IS_DECLARED: bool>(SumWithOnes);

impl<const IS_DECLARED: bool> Function for SumGradient<IS_DECLARED> {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = ();
    const IS_COLLECTIVE: bool = IS_DECLARED;

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.0.of(x))
    }
    fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}
    fn backward(&self, _: &Context<()>, grad: &Tensor) -> Result<Tensor> {
        Ok(self.0.of(grad))
    }
}

#[test]
fn the_rule_of_a_custom_function_always_runs_only_if_it_is_declared_collective() {
    fn slopes<const IS_DECLARED: bool>() -> [f64; 2] {
        let f = |x: &Tensor| (SumGradient::<IS_DECLARED>(SumWithOnes::default()).apply(x), x.clone()).1;
        [grad(f).call(&Tensor::scalar(3.0)), grad(jit(f)).call(&Tensor::scalar(3.0))].map(|slope| slope.item())
    }
    assert_eq!((slopes::<true>(), slopes::<false>()), ([2.0; 2], [1.0; 2]));
}

#[test]
fn misuse_is_an_error() {
    let (sum, xs) = (SumWithOnes::default(), tensor![1.0, -1.0]);
    let branch = |x: &Tensor| cond(&x.gt(0.0), || sum.of(&Tensor::scalar(1.0)), || x.clone());
    assert_raises(ErrorKind::Transform, &["differs by example"], || vmap(branch).call(&xs));
    let repeat = |x: &Tensor| while_loop(x, |y| y.lt(3.0), |y| sum.of(y));
    assert_raises(ErrorKind::Transform, &["differs by example"], || vmap(repeat).call(&xs));
    assert_raises(ErrorKind::DType, &["sum_with_ones: it takes only f64"], || sum.of(&tensor![1]));

    let solution = catch(|| gradstack::implicit::solve(|x| sum.of(x), &xs));
    assert!(solution.is_err_and(|error| error.to_string().contains("has a collective")));

    let graph = trace(|x: &Tensor| sum.of(x)).call(&xs);
    assert!(graph.to_bytes().is_err_and(|error| error.to_string().contains("sum_with_ones")));
    assert_eq!(sum.of(&Tensor::fake([4], DType::F64)).shape(), [4]);
    sum.assert_sent(&[]);
}

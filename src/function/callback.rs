//! Plain Rust on real data, from inside any transform.

use std::sync::Arc;

use ndarray::ArrayD;

use super::rules::{Derivatives, Resize};
use crate::error::{OrRaise, Result, Site, raise};
use crate::ir::{Effects, Element, Shape, Type, Types};
use crate::tensor::{Batch, HigherOrder, Op, Reversed, Tensor, types_of};
use crate::tree::{self, Tree};

/// Runs plain Rust on real data from inside `vmap` (once an example), `trace` or `jit`.
///
/// `like` gives the result's structure, shapes and dtypes. A callback has no derivative: wrap it in a
/// [`Function`](super::Function) for that. One that returns `()` only observes, and needs none.
///
/// It need not give the same result twice: where a derivative runs a loop, branch or checkpoint again, that sees what
/// the callback gave the first time.
///
/// ```
/// use gradstack::{callback, prelude::*};
///
/// let cube_root = |x: &Tensor| callback(x, x, |x| Ok(Tensor::scalar(x.item::<f64>().cbrt())));
/// assert_eq!(vmap(cube_root).call(&tensor![8.0, 27.0]), tensor![2.0, 3.0]);
/// ```
///
/// # Panics
/// With the error that `f` returns, or if its result does not have the types of `like`.
#[track_caller]
pub fn callback<X: Tree, Y: Tree>(input: &X, like: &Y, f: impl Fn(&X) -> Result<Y> + Send + Sync + 'static) -> Y {
    let (structure, result) = (tree::skeleton(input), tree::skeleton(like));
    let on_leaves = move |leaves: Vec<Tensor>, expected: Vec<Tensor>| {
        let output = f(&tree::with_leaves(&structure, leaves))?;
        let like = tree::with_leaves(&result, expected);
        tree::check_types(&like, &output).map_err(|error| error.within("its result is not as `like` says"))?;
        Ok(output.leaves())
    };
    tree::with_leaves(like, bind_callback(&input.leaves(), &like.leaves(), Box::new(on_leaves)))
}

/// From the leaves of the input, and fake ones of the types that it should give, to the leaves of the output.
type OnLeaves = dyn Fn(Vec<Tensor>, Vec<Tensor>) -> Result<Vec<Tensor>> + Send + Sync;

/// Complex numbers pass as their parts, which is all that compiled code has of them.
#[track_caller]
fn bind_callback(input: &[Tensor], like: &[Tensor], f: Box<OnLeaves>) -> Vec<Tensor> {
    let dtypes = |leaves: &[Tensor]| leaves.iter().map(Tensor::dtype).collect::<Vec<_>>();
    let (taken, given) = (dtypes(input), dtypes(like));
    let run = move |parts, types: &[Type]| {
        let fakes = types.iter().cloned().map(Tensor::of_type).collect();
        let output = f(Tensor::join_complex(parts, taken.clone()), Tensor::join_complex(fakes, given.clone()))?;
        Ok(Tensor::split_complex(&output))
    };
    let operation = Callback { run: Arc::new(run), results: types_of(like).iter().flat_map(Type::parts).collect() };
    let args = [vec![Tensor::scalar(true)], Tensor::split_complex(input)].concat();
    Tensor::join_complex(Op::higher_order(Arc::new(operation)).bind(args), dtypes(like))
}

/// Turns a function over `ndarray` arrays into one over tensors, by way of [`callback`].
///
/// `shape` gives the shape of the result from those of the arguments.
///
/// ```
/// use gradstack::{lift, prelude::*};
///
/// let cube_root = lift(|[x]| x.to_vec(), |[x]: [ndarray::ArrayD<f64>; 1]| Ok(x.mapv(f64::cbrt)));
/// assert_eq!(vmap(|x: &Tensor| cube_root([x])).call(&tensor![8.0, 27.0]), tensor![2.0, 3.0]);
/// ```
pub fn lift<T: Element, U: Element, const N: usize>(
    shape: impl Fn([&[usize]; N]) -> Vec<usize>,
    f: impl Fn([ArrayD<T>; N]) -> Result<ArrayD<U>> + Send + Sync + 'static,
) -> impl Fn([&Tensor; N]) -> Tensor {
    let f = Arc::new(f);
    move |args| {
        let (f, like) = (f.clone(), Tensor::fake(shape(args.map(Tensor::shape)), U::DTYPE));
        callback(&args.map(Tensor::clone), &like, move |args| Ok(f(args.each_ref().map(Tensor::to_array))?.into()))
    }
}

type Run = dyn Fn(Vec<Tensor>, &[Type]) -> Result<Vec<Tensor>> + Send + Sync;

/// The first operand tells for which examples to run. Its shape is that of all enclosing batches, and
/// leads the shapes of the other operands and of the results.
struct Callback {
    run: Arc<Run>,
    /// For one example.
    results: Vec<Type>,
}

impl Callback {
    fn result_types(&self, active: &Tensor) -> Types {
        let batched = |ty: &Type| Type { dtype: ty.dtype, shape: Shape::from([active.sizes(), &ty.shape].concat()) };
        self.results.iter().map(batched).collect()
    }

    fn run_each(&self, active: &Tensor, args: Vec<Tensor>) -> Vec<Tensor> {
        let count = active.shape().first().copied();
        if count == Some(0) || (count.is_none() && !active.item::<bool>()) {
            return self.result_types(active).iter().map(Type::by_ref).map(Tensor::zeros_of).collect();
        }
        let Some(count) = count else {
            let outcome = {
                let _own_lines = Site::leave();
                (self.run)(args, &self.results)
            };
            return outcome.map_err(|error| error.within("callback")).or_raise();
        };
        let example = |at: usize| self.run_each(&active.at(at), args.iter().map(|arg| arg.at(at)).collect());
        let examples: Vec<_> = (0..count).map(example).collect();
        let stacked =
            |at: usize| Tensor::stack(&examples.iter().map(|results| results[at].clone()).collect::<Vec<_>>(), 0);
        (0..self.results.len()).map(stacked).collect()
    }
}

pub(super) fn refuse_derivative() -> ! {
    raise!(MissingRule, "callback has no derivative; wrap it in a `Function` with rules, or `detach` its input")
}

impl HigherOrder for Callback {
    fn name(&self) -> &str {
        "callback"
    }

    fn effects(&self) -> Effects {
        Effects::ORDERED
    }

    fn evaluate(&self, mut args: Vec<Tensor>) -> Vec<Tensor> {
        let active = args.remove(0);
        let results = self.run_each(&active, args);
        // What it captured of a running transform has no way out but as data.
        results.into_iter().map(|result| Tensor::from_array(result.export().or_raise().into_owned())).collect()
    }

    fn record(self: Arc<Self>, args: &[Tensor]) -> (Op, Types) {
        (Op::higher_order(self.clone()), self.result_types(&args[0]))
    }

    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, _: Derivatives) -> (Vec<Tensor>, Derivatives) {
        if self.results.iter().any(|ty| ty.dtype.is_float()) {
            refuse_derivative();
        }
        (Op::higher_order(self.clone()).bind(primals), vec![None; self.results.len()])
    }

    fn vjp(self: Arc<Self>, primals: Vec<Tensor>, _: Vec<bool>) -> Reversed {
        let tracked = vec![true; self.results.len()];
        Reversed { results: Op::higher_order(self).bind(primals), tracked, pullback: Box::new(|_| refuse_derivative()) }
    }

    fn vmap(self: Arc<Self>, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let mut args: Vec<_> =
            args.into_iter().zip(batched).map(|(arg, batched)| arg.into_batch(batched, batch.size)).collect();
        if let Some(active) = &batch.active {
            args[0] = active.by_example(&args[0], &args[0].zeros_like());
        }
        let results = Op::higher_order(self.clone()).bind(args);
        (results.iter().map(|result| batch.cover_inactive(result)).collect(), vec![true; results.len()])
    }

    fn functionalize(self: Arc<Self>, _: bool) -> Op {
        Op::higher_order(self)
    }

    fn resize(self: Arc<Self>, resize: Resize) -> Result<Op> {
        let mut results = self.results.clone();
        for size in results.iter_mut().flat_map(|ty| &mut ty.shape) {
            *size = resize(*size)?;
        }
        Ok(Op::higher_order(Arc::new(Self { run: self.run.clone(), results })))
    }
}

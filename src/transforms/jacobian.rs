//! Jacobians and Hessians: a `vmap` of one mode of differentiation over the standard basis.

use super::chunks::vmap_in_loop;
use super::grad::Likeness;
use super::vmap::checked_chunk_size;
use super::wrt::{Chosen, Variables};
use super::{Func, Wrt, transform};
use crate::control::Repeats;
use crate::error::{OrRaise, require};
use crate::interpreters::{self, Flat, Template, backward_pass, vmap_in_chunks};
use crate::ir::{DType, Primitive, Scalar, Shape, Size, Type, element_count};
use crate::tensor::{Batch, Randomness, Tensor, bind, types_of};
use crate::tree::{Nest, Tree};

/// The standard basis of the space that some of a list of tensors span together.
struct Basis<'a> {
    types: &'a [Type],
    /// For each tensor that takes part, its first direction and how many elements it has. A complex one has
    /// that many directions for its real parts, and as many again for its imaginary parts.
    spans: Vec<Option<(Size, Size)>>,
    size: Size,
}

/// The flag tells that it is one of several runs, which may have effects.
type Directional<'a> = &'a mut dyn FnMut(Vec<Option<Tensor>>, bool) -> Vec<Tensor>;

impl<'a> Basis<'a> {
    fn new(types: &'a [Type], takes_part: &[bool]) -> Self {
        let mut size = Size::ZERO;
        let spans = types.iter().zip(takes_part).map(|(ty, &takes_part)| {
            let span =
                (takes_part && ty.dtype.is_differentiable()).then(|| (size, element_count(&ty.shape).or_raise()))?;
            size = size + span.1 * ty.parts().count();
            Some(span)
        });
        Self { types, spans: spans.collect(), size }
    }

    /// Calls `f` on every direction, in which all entries but one are absent. The results are as `vmap`'s.
    fn map(&self, chunk_size: Option<usize>, f: Directional) -> (Vec<Tensor>, Vec<bool>) {
        let is_used = |dtype: &DType| {
            self.types.iter().zip(&self.spans).any(|(ty, at)| at.is_some() && ty.dtype.to_real() == *dtype)
        };
        let dtypes: Vec<_> = DType::ALL.into_iter().filter(is_used).collect();
        // Chunks make their own rows, so that compiled code holds no more of the basis than one chunk.
        let positions = || Tensor::iota(self.size);
        let own_row = |at: &Tensor, dtype| Tensor::from_scalar(Scalar::one(dtype)).only_where(&positions().equal(at));
        let args = match chunk_size {
            Some(_) => vec![positions()],
            None => dtypes.iter().map(|&dtype| bind(Primitive::Basis(self.size, dtype), [])).collect(),
        };
        let batched = vec![true; args.len()];
        let mut on_rows = |args: Vec<Tensor>, runs_again: bool| {
            let rows = match chunk_size {
                Some(_) => dtypes.iter().map(|&dtype| own_row(&args[0], dtype)).collect(),
                None => args,
            };
            let part = |(span, ty): (&Option<(Size, Size)>, &Type)| {
                let ((start, len), row) = span.zip(rows.iter().find(|row| row.dtype() == ty.dtype.to_real()))?;
                let from = |start| row.narrow(0, start, len).reshape(&ty.shape);
                Some(if ty.dtype.is_complex() {
                    Tensor::from_parts([from(start), from(start + len)])
                } else {
                    from(start)
                })
            };
            f(self.spans.iter().zip(self.types).map(part).collect(), runs_again)
        };
        let batch = Batch::new(self.size, Randomness::Same);
        vmap_in_loop(&batch, chunk_size, &args, &batched, &mut |args| on_rows(args, false)).unwrap_or_else(|| {
            vmap_in_chunks(&batch, chunk_size, args, &batched, &mut |args| on_rows(args, chunk_size.is_some()))
        })
    }

    /// From a result for every direction along `dim`, those for tensor `at`, laid out in its shape.
    /// `wirtinger` makes ∂f/∂z of the complex results for the two parts of a complex tensor.
    fn block(&self, at: usize, results: &Tensor, dim: usize, wirtinger: fn(Tensor, Tensor) -> Tensor) -> Tensor {
        let (before, after) = (&results.sizes()[..dim], &results.sizes()[dim + 1..]);
        let shape: Shape = [before, &self.types[at].shape, after].concat().into();
        let Some((start, len)) = self.spans[at] else { return Tensor::zeros(shape, results.dtype()) };
        let from = |start| results.narrow(dim, start, len).reshape(&shape);
        match (self.types[at].dtype.is_complex(), results.dtype()) {
            (true, dtype) if dtype.is_float() => Tensor::from_parts([from(start), from(start + len)]),
            (true, dtype) if dtype.is_complex() => wirtinger(from(start), from(start + len)),
            _ => from(start),
        }
    }
}

/// The results of a function, and a row of blocks for each result that is not auxiliary.
struct Jacobian {
    results: Vec<Tensor>,
    rows: Vec<Vec<Tensor>>,
}

/// Tells which results are differentiated. It is asked once the function has run.
type Wanted<'a> = &'a dyn Fn() -> Vec<bool>;

fn reverse(variables: Variables, chunk_size: Option<usize>, f: Flat, wanted: Wanted) -> Jacobian {
    let likeness = Likeness::of(&variables.primals);
    let (results, tape) = interpreters::vjp(variables.primals, &variables.tracked, f);
    let (outputs, wanted) = (types_of(&results), wanted());
    // One real number has one direction, which needs no batch.
    if let ([loss, ..], [true, others @ ..]) = (&outputs[..], &wanted[..])
        && loss.shape.is_empty()
        && loss.dtype.is_float()
        && !others.contains(&true)
    {
        let seed = vec![Some(Tensor::from_scalar(Scalar::one(loss.dtype)))];
        return Jacobian { results, rows: vec![likeness.materialize(backward_pass(|| tape.into_gradients(seed)))] };
    }
    let basis = Basis::new(&outputs, &wanted);
    let (gradients, batched) =
        basis.map(chunk_size, &mut |direction, _| likeness.materialize(backward_pass(|| tape.gradients(direction))));
    let gradients: Vec<_> =
        gradients.into_iter().zip(batched).map(|(g, batched)| g.into_batch(batched, basis.size)).collect();
    let wirtinger = |of_re: Tensor, of_im: Tensor| (of_re - of_im.times_i()).conj() * 0.5;
    let row = |at| gradients.iter().map(|gradient| basis.block(at, gradient, 0, wirtinger)).collect();
    Jacobian { rows: (0..results.len()).filter(|&at| wanted[at]).map(row).collect(), results }
}

fn forward(variables: Variables, chunk_size: Option<usize>, f: Flat, wanted: Wanted) -> Jacobian {
    let inputs = types_of(&variables.primals);
    let basis = Basis::new(&inputs, &variables.tracked);
    let mut repeats = Repeats::default();
    let (mapped, batched) = basis.map(chunk_size, &mut |direction, runs_again| {
        // Each chunk runs the function, and must see the same values.
        let f: Flat = &mut |args| if runs_again { repeats.run(|| f(args)) } else { f(args) };
        let (results, tangents) = interpreters::jvp(variables.primals.clone(), direction, f);
        let tangents = results.iter().zip(tangents).zip(wanted()).filter(|(_, wanted)| *wanted);
        let tangents = tangents.map(|((y, dy), _)| dy.map_or_else(|| y.zeros_like(), Tensor::into_value)).collect();
        [results, tangents].concat()
    });
    let mut mapped = mapped.into_iter().zip(batched);
    // A custom function may mark as batched what is the same in every direction.
    let results = mapped.by_ref().take(wanted().len()).map(|(y, batched)| if batched { y.at(0) } else { y }).collect();
    let rows = mapped.map(|(tangents, batched)| {
        blocks_of_row(&inputs, &variables.tracked, &tangents.into_batch(batched, basis.size).movedim(0, -1))
    });
    Jacobian { results, rows: rows.collect() }
}

/// The derivative of one result by each input. The last dimension of `columns` has the directions of the tracked ones.
pub(super) fn blocks_of_row(inputs: &[Type], tracked: &[bool], columns: &Tensor) -> Vec<Tensor> {
    let basis = Basis::new(inputs, tracked);
    let wirtinger = |by_x: Tensor, by_y: Tensor| (by_x - by_y.times_i()) * 0.5;
    (0..inputs.len()).map(|at| basis.block(at, columns, columns.ndim() - 1, wirtinger)).collect()
}

pub(super) fn nested_leaves(tree: &impl Nest) -> Vec<bool> {
    let mut flags = vec![];
    tree.nested_leaves(&mut flags);
    flags
}

/// `outer` with a row of blocks at each leaf.
pub(super) fn nest<Outer: Nest, Args: Tree, W: Wrt<Args>>(
    outer: &Outer,
    rows: Vec<Vec<Tensor>>,
    chosen: &Chosen<Args, W>,
) -> Outer::Of<W::Part> {
    let mut rows = rows.into_iter();
    outer.nest(&mut |_| chosen.fill(rows.next().expect("each differentiated leaf has a row")))
}

macro_rules! chunked {
    ($($Name:ident)*) => {$(
        impl<F, Args, W> $Name<F, Args, W> {
            /// Takes at most `size` directions at a time, which bounds the memory.
            ///
            /// # Panics
            /// If `size` is 0.
            #[track_caller]
            pub fn chunk_size(self, size: usize) -> Self {
                Self { chunk_size: checked_chunk_size(size), ..self }
            }
        }
    )*};
}
chunked!(Jacrev Jacfwd Hessian);

macro_rules! jacobian {
    ($(#[$doc:meta])* $name:ident $Name:ident $mode:ident) => {
        transform! {
            #[doc = concat!("What [`", stringify!($name), "`] returns.")]
            $Name<F, Args, W> { chunk_size: Option<usize> }
        }

        $(#[$doc])*
        pub fn $name<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> $Name<F, Args> {
            $Name::new(f, None)
        }

        impl<F: Func<Args, Output: Tree>, Args: Tree, W: Wrt<Args>> Func<Args> for $Name<F, Args, W> {
            type Output = <F::Output as Nest>::Of<W::Part>;

            fn invoke(&self, args: &Args) -> Self::Output {
                let (chosen, variables) = Chosen::<Args, W>::new(stringify!($name), args);
                let output = Template::new();
                let f = &mut |x| output.flatten(&self.f.invoke(&chosen.args_with(x)));
                let Jacobian { results, rows } = $mode(variables, self.chunk_size, f, &|| nested_leaves(output.get()));
                nest(&output.fill(results), rows, &chosen)
            }
        }
    };
}

jacobian! {
    /// The Jacobian by reverse mode, which suits functions with fewer outputs than inputs.
    ///
    /// It is the output's tree with the input's tree at each leaf (see [`Nest`]). A block's shape is the
    /// output leaf's followed by the input leaf's.
    ///
    /// By a complex z = x + iy, a complex output has ∂f/∂z = (∂f/∂x - i ∂f/∂y) / 2, which is f′(z) if f is holomorphic.
    /// A real output has its gradient, ∂f/∂x + i ∂f/∂y.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let f = |x: &Tensor| x * x.at(0);
    /// assert_eq!(jacrev(f).call(&tensor![2.0, 3.0]), tensor![[4.0, 0.0], [3.0, 2.0]]);
    /// ```
    jacrev Jacrev reverse
}

jacobian! {
    /// The Jacobian by forward mode, which suits functions with fewer inputs than outputs. It is laid
    /// out as [`jacrev`]'s.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let curve = |t: &Tensor| t.pow(tensor![1.0, 2.0, 3.0]);
    /// assert_eq!(jacfwd(curve).call(&Tensor::scalar(2.0)), tensor![1.0, 4.0, 12.0]);
    /// ```
    jacfwd Jacfwd forward
}

transform! {
    /// What [`hessian`] returns.
    Hessian<F, Args, W> { chunk_size: Option<usize> }
}

/// The second derivatives: [`jacfwd`] of [`jacrev`], which for a scalar function is the Jacobian of its gradient.
///
/// A block's shape is the output leaf's, followed by those of two input leaves. Each entry of a vector gets a matrix.
///
/// ```
/// # use gradstack::prelude::*;
/// let f = |x: &Tensor| x.at(0) * x.at(1).square();
/// assert_eq!(hessian(f).call(&tensor![2.0, 3.0]), tensor![[0.0, 6.0], [6.0, 4.0]]);
/// ```
pub fn hessian<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Hessian<F, Args> {
    Hessian::new(f, None)
}

impl<F: Func<Args, Output: Tree>, Args: Tree, W: Wrt<Args>> Func<Args> for Hessian<F, Args, W> {
    type Output = <F::Output as Nest>::Of<<W::Part as Nest>::Of<W::Part>>;

    fn invoke(&self, args: &Args) -> Self::Output {
        let (chosen, variables) = Chosen::<Args, W>::new("hessian", args);
        let (output, tracked) = (Template::new(), variables.tracked.clone());
        let (of_input, of_output) = (nested_leaves(&chosen.part), || nested_leaves(output.get()));
        let results_and_slopes = &mut |primals| {
            let f = &mut |x| output.flatten(&self.f.invoke(&chosen.args_with(x)));
            let variables = Variables { primals, tracked: tracked.clone() };
            let Jacobian { results, rows } = reverse(variables, self.chunk_size, f, &of_output);
            if let ([result, ..], [_]) = (&results[..], &rows[..]) {
                let (ty, is_auxiliary) = (result.ty(), !of_output()[0]);
                let has_derivative = is_auxiliary || ty.dtype.is_differentiable();
                require!(has_derivative, DType, "hessian: the function returned {ty}, which has no derivative");
            }
            [results, rows.concat()].concat()
        };
        let wanted = || {
            let flags = of_output();
            [vec![false; flags.len()], of_input.repeat(flags.iter().filter(|&&flag| flag).count())].concat()
        };
        let Jacobian { mut results, rows } = forward(variables, self.chunk_size, results_and_slopes, &wanted);
        let (mut slopes, mut rows) = (results.split_off(of_output().len()).into_iter(), rows.into_iter());
        let row_count = of_input.iter().filter(|&&flag| flag).count();
        output.fill(results).nest(&mut |_| {
            let slopes = chosen.fill(slopes.by_ref().take(tracked.len()).collect());
            nest(&slopes, rows.by_ref().take(row_count).collect(), &chosen)
        })
    }
}

//! What is worked out once for a signature, and how a call uses it.

use std::sync::Arc;

use super::colouring::Colouring;
use super::compression::{Compression, Modes};
use super::derivative::{Derivative, common_dtype, count};
use super::detect::dependencies;
use super::matrix::Matrix;
use super::memory::ensure_room;
use super::outline::Outline;
use super::pattern::{Pattern, index_tensor};
use crate::cpu::Array;
use crate::error::{ErrorKind, OrRaise, Result, catch, require, with_room};
use crate::graph::Graph;
use crate::interpreters::{self, Body};
use crate::ir::{DType, Type};
use crate::lru::{Footprint, Tally};
use crate::tensor::{Batch, Randomness, Tensor, types_of};

/// The most numbers that the directions and the results of all products may hold together.
const MAX_COMPRESSED: usize = 1 << 31;
/// About how many indices the search for a pattern and its colours holds, for each row, column and entry.
const INDICES_PER_ITEM: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Jacobian,
    Hessian,
}

pub(super) struct Plan {
    order: Order,
    pattern: Arc<Pattern>,
    dtype: DType,
    forward: Directions,
    reverse: Directions,
    sources: Tensor,
}

impl Footprint for Plan {
    fn add_to(&self, tally: &mut Tally) {
        self.pattern.starts.add_to(tally);
        self.pattern.columns.add_to(tally);
        for tensor in &[&self.forward.0, &self.reverse.0, &self.sources] {
            tensor.add_to(tally);
        }
    }
}

/// A row for each colour: 1 in the places of that colour, and absent in the others.
struct Directions(Tensor);

impl Directions {
    fn new(Colouring { colours, count }: Colouring, dtype: DType) -> Self {
        let mut seeds = with_room(count * colours.len()).or_raise();
        for own in 0..count {
            seeds.extend(colours.iter().map(|&colour| if colour == Some(own) { 1.0 } else { -0.0 }));
        }
        Self(Tensor::from_array(Array::from_vec(seeds, &[count, colours.len()]).converted(dtype).or_raise()))
    }

    fn count(&self) -> usize {
        self.0.shape()[0]
    }

    /// The products with all of them, end to end.
    fn map(&self, product: &dyn Fn(&Tensor) -> Tensor) -> Tensor {
        let (mut results, batched) = self.map_all(&|direction| vec![product(direction)]);
        results.remove(0).into_batch(batched[0], self.0.size(0)).flatten(0, 1)
    }

    /// The results of `f` for all of them, with a flag for those that depend on the direction.
    fn map_all(&self, f: &dyn Fn(&Tensor) -> Vec<Tensor>) -> (Vec<Tensor>, Vec<bool>) {
        let batch = Batch::new(self.0.size(0), Randomness::Same);
        interpreters::vmap(&batch, vec![self.0.clone()], &[true], &mut |direction| f(&direction[0]))
    }
}

impl Order {
    pub fn name(self) -> &'static str {
        match self {
            Self::Jacobian => "sparse_jacobian",
            Self::Hessian => "sparse_hessian",
        }
    }

    /// Hands on the function of which the matrix is the Jacobian.
    fn with_function<T>(self, derivative: Derivative, then: impl FnOnce(Derivative) -> T) -> T {
        let gradient = |leaves| derivative.gradient(leaves);
        then(if self == Self::Hessian { Derivative { f: &gradient, ..derivative } } else { derivative })
    }

    fn check_results(self, results: &[Type]) {
        let name = self.name();
        for result in results {
            require!(
                !result.dtype.is_complex(),
                DType,
                "{name}: the function must give real numbers, but gave {result}"
            );
            let is_loss = result.shape.is_empty() && result.dtype.is_float();
            require!(
                is_loss || self == Self::Jacobian,
                Transform,
                "{name}: the function must return a scalar float, but returned {result}; reduce it with `sum`"
            );
        }
    }
}

/// The graph of a linear map of vectors of type `direction`, for any leaves.
fn graph_of(leaves: &[Tensor], direction: &Type, map: &dyn Fn(&[Tensor], &Tensor) -> Tensor) -> Graph {
    let inputs = [types_of(leaves), vec![direction.clone()]].concat();
    Body::trace(inputs, &mut |args| vec![map(&args[..leaves.len()], &args[leaves.len()])]).graph
}

fn vector(dtype: DType, parts: &[Type]) -> Type {
    Type::new(dtype, &[parts.iter().map(count).fold(0, usize::saturating_add).into()])
}

/// A function as it is on this call. What it captures may have changed since the last.
pub(super) struct Traced<'a> {
    order: Order,
    derivative: Derivative<'a>,
    leaves: &'a [Tensor],
    function: Graph,
    /// The types of a column's direction and of a row's.
    directions: [Type; 2],
    /// With a user's rules, the function's graph does not tell the pattern. These are those of both modes.
    by_rules: Option<[Result<Graph>; 2]>,
}

impl<'a> Traced<'a> {
    pub fn new(order: Order, derivative: Derivative<'a>, leaves: &'a [Tensor]) -> Self {
        let function = Body::trace(types_of(leaves), &mut |leaves| (derivative.f)(leaves)).graph;
        let (inputs, results): (_, Vec<_>) =
            (derivative.variable_types(leaves), function.output_types().cloned().collect());
        order.check_results(&results);
        let outputs = if order == Order::Hessian { &inputs } else { &results };
        let directions = [&inputs, outputs].map(|parts| vector(common_dtype(parts), parts));

        let has_user_rules = function.nodes.iter().any(|node| node.op.has_user_rules());
        let traced = Self { order, derivative, leaves, function, directions, by_rules: None };
        let by_rules = has_user_rules.then(|| [catch(|| traced.forward()), catch(|| traced.reverse())]);
        Self { by_rules, ..traced }
    }

    fn forward(&self) -> Graph {
        let [of_inputs, of_outputs] = &self.directions;
        self.order.with_function(self.derivative, |derivative| {
            graph_of(self.leaves, of_inputs, &|leaves, t| derivative.push(leaves, t, of_outputs.dtype))
        })
    }

    fn reverse(&self) -> Graph {
        let of_outputs = &self.directions[1];
        self.order.with_function(self.derivative, |derivative| {
            graph_of(self.leaves, of_outputs, &|leaves, g| derivative.pull(leaves, of_outputs.dtype)(g))
        })
    }

    pub fn outline(&self) -> Outline {
        let mut outline = Outline::default();
        outline.add(&self.function);
        for graph in self.by_rules.iter().flatten() {
            outline.add(graph.as_ref().unwrap_or(&Graph::default()));
        }
        outline
    }

    /// The pattern, and the modes that can compute it. Those are `None` for a Hessian that is sure to be symmetric.
    fn pattern(mut self, shape: [usize; 2]) -> Result<(Pattern, Option<Modes>)> {
        Ok(match (shape.contains(&0), self.by_rules.take(), self.order) {
            (true, ..) => (Pattern::by_rows(shape, &mut |_, _| {}), Some(Modes::Both)),
            // A user's rules may be missing, or disagree, and then a Hessian need not be symmetric.
            (_, Some(graphs), _) => by_either_mode(graphs).map(|(pattern, modes)| (pattern, Some(modes)))?,
            (_, _, Order::Jacobian) => (dependencies(&self.forward())?, Some(Modes::Both)),
            (_, _, Order::Hessian) => {
                let found = dependencies(&self.forward())?;
                (found.union(found.t()), None)
            }
        })
    }
}

impl Plan {
    pub fn new(traced: Traced) -> Self {
        let (order, [of_inputs, of_outputs]) = (traced.order, traced.directions.clone());
        let (shape, dtype) = ([count(&of_outputs), count(&of_inputs)], of_outputs.dtype);
        let require_room = |entries: usize| {
            let lines = shape[0].saturating_add(shape[1]);
            let room = ensure_room(lines.saturating_add(entries).saturating_mul(INDICES_PER_ITEM));
            room.map_err(|error| error.within(format_args!("{}: the matrix of shape {shape:?}", order.name())))
                .or_raise();
        };
        require_room(0);
        let (pattern, modes) = traced.pattern(shape).or_raise();
        require_room(pattern.nnz());
        let compression =
            modes.map_or_else(|| Compression::of_hessian(&pattern), |modes| Compression::of_jacobian(&pattern, modes));
        let (name, products) = (order.name(), compression.products());
        require!(
            products.saturating_mul(shape[0] + shape[1]) <= MAX_COMPRESSED,
            Shape,
            "{name}: the matrix is {pattern:?} and needs {products} products, which would hold more than 2³¹ numbers"
        );
        let Compression { columns, rows, sources } = compression;
        let (forward, reverse) = (Directions::new(columns, of_inputs.dtype), Directions::new(rows, dtype));
        Self { order, pattern: Arc::new(pattern), dtype, forward, reverse, sources: index_tensor(sources) }
    }

    pub fn products(&self) -> usize {
        self.forward.count() + self.reverse.count()
    }

    pub fn matrix(&self, derivative: Derivative, leaves: &[Tensor]) -> Matrix {
        let dtype = self.dtype;
        let products = self.order.with_function(derivative, |derivative| {
            match (self.forward.count() > 0, self.reverse.count() > 0) {
                (false, false) => vec![],
                (true, false) => vec![self.forward.map(&|t| derivative.push(leaves, t, dtype))],
                (false, true) => vec![self.reverse.map(&derivative.pull(leaves, dtype))],
                (true, true) => self.by_both_modes(derivative, leaves),
            }
        });
        let values = match &products[..] {
            [] => Tensor::zeros([0], dtype),
            [all] => all.index_select(0, &self.sources),
            both => Tensor::cat(both, 0).index_select(0, &self.sources),
        };
        Matrix::new(self.pattern.clone(), values)
    }

    /// Forward mode runs inside the one run that reverse mode records. So all entries belong to the same random draws,
    /// and to the same answers of callbacks.
    fn by_both_modes(&self, derivative: Derivative, leaves: &[Tensor]) -> Vec<Tensor> {
        let with_products = |leaves: Vec<Tensor>| {
            let (mut all, batched) = self.forward.map_all(&|t| {
                let (mut results, product) = derivative.results_and_push(&leaves, t, self.dtype);
                results.push(product);
                results
            });
            let product = all.pop().expect("it comes last").into_batch(batched[all.len()], self.forward.0.size(0));
            let results =
                all.into_iter().zip(batched).map(|(result, batched)| if batched { result.at(0) } else { result });
            results.chain([product.flatten(0, 1)]).collect()
        };
        let (pull, mut beside) = Derivative { f: &with_products, ..derivative }.pull_beside(1, leaves, self.dtype);
        beside.push(self.reverse.map(&pull));
        beside
    }
}

/// A pattern that holds for each mode that the function has. The second graph gives that of the transpose.
fn by_either_mode(graphs: [Result<Graph>; 2]) -> Result<(Pattern, Modes)> {
    match graphs.map(|graph| dependencies(&graph?)) {
        [Ok(by_columns), Ok(by_rows)] => Ok((by_columns.union(by_rows.t()), Modes::Both)),
        [Ok(by_columns), Err(_)] => Ok((by_columns, Modes::Forward)),
        [Err(_), Ok(by_rows)] => Ok((by_rows.t().filtered(|_, _| true), Modes::Reverse)),
        [Err(first), Err(second)] => Err(if first.kind() == ErrorKind::MissingRule { second } else { first }),
    }
}

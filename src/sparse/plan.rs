//! What is worked out once for a signature, and how a call uses it.

use std::sync::Arc;

use super::colouring::Colouring;
use super::compression::{Compression, Modes};
use super::derivative::{Derivative, common_dtype, count, is_real};
use super::detect::dependencies;
use super::matrix::Matrix;
use super::pattern::{Pattern, index_tensor};
use crate::cpu::Array;
use crate::error::{ErrorKind, OrRaise, catch, require};
use crate::graph::Graph;
use crate::interpreters::{self, Body};
use crate::ir::{DType, Element, Type};
use crate::recent::{Footprint, Tally};
use crate::tensor::{Batch, Randomness, Tensor, types_of};

/// The most numbers that the directions and the results of all products may hold together.
const MOST_COMPRESSED: usize = 1 << 31;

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
        [&self.forward.0, &self.reverse.0, &self.sources].iter().for_each(|tensor| tensor.add_to(tally));
    }
}

/// A row for each colour: 1 in the places of that colour, and absent in the others.
struct Directions(Tensor);

impl Directions {
    fn new(Colouring { colours, count }: Colouring, dtype: DType) -> Self {
        fn seeds<T: Element>(colours: &[Option<usize>], count: usize, [absent, one]: [T; 2]) -> Array {
            let of_colour = |own| colours.iter().map(move |&colour| if colour == Some(own) { one } else { absent });
            Array::from_vec((0..count).flat_map(of_colour).collect(), &[count, colours.len()])
        }
        Self(Tensor::from_array(match dtype {
            DType::F32 => seeds(&colours, count, [-0.0_f32, 1.0]),
            _ => seeds(&colours, count, [-0.0_f64, 1.0]),
        }))
    }

    fn count(&self) -> usize {
        self.0.shape()[0]
    }

    /// The products with all of them, end to end.
    fn map(&self, product: &dyn Fn(&Tensor) -> Tensor) -> Tensor {
        let batch = Batch::new(self.0.size(0), Randomness::Same);
        let (mut results, batched) =
            interpreters::vmap(&batch, vec![self.0.clone()], &[true], &mut |direction| vec![product(&direction[0])]);
        results.remove(0).into_batch(batched[0], batch.size).flatten(0, 1)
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
            let is_number = is_real(result.dtype) || matches!(result.dtype, DType::Bool | DType::I64);
            require!(is_number, DType, "{name}: the function must give real numbers, but gave {result}");
            let is_loss = result.shape.is_empty() && is_real(result.dtype);
            require!(
                is_loss || self == Self::Jacobian,
                Transform,
                "{name}: the function must return a scalar float, but returned {result}; reduce it with `sum`"
            );
        }
    }
}

/// The pattern of a linear map of vectors of type `direction`, which holds whatever the leaves are.
fn pattern_of(leaves: &[Tensor], direction: Type, map: &dyn Fn(&[Tensor], &Tensor) -> Tensor) -> Pattern {
    let inputs = [types_of(leaves), vec![direction]].concat();
    let traced = Body::trace(inputs, &mut |args| vec![map(&args[..leaves.len()], &args[leaves.len()])]);
    dependencies(&traced.graph).or_raise()
}

fn vector(dtype: DType, parts: &[Type]) -> Type {
    Type::new(dtype, &[parts.iter().map(count).sum::<usize>().into()])
}

fn has_user_rules(graph: &Graph) -> bool {
    graph.nodes.iter().any(|node| node.op.has_user_rules())
}

impl Plan {
    pub fn new(order: Order, derivative: Derivative, leaves: &[Tensor]) -> Self {
        let graph = Body::trace(types_of(leaves), &mut |leaves| (derivative.f)(leaves)).graph;
        let (inputs, results): (_, Vec<_>) =
            (derivative.variable_types(leaves), graph.output_types().cloned().collect());
        order.check_results(&results);
        let outputs = if order == Order::Hessian { &inputs } else { &results };
        let dtype = common_dtype(outputs);
        let (of_inputs, of_outputs) = (vector(common_dtype(&inputs), &inputs), vector(dtype, outputs));
        let shape = [count(&of_outputs), count(&of_inputs)];

        let (pattern, compression) = order.with_function(derivative, |derivative| {
            let forward = || pattern_of(leaves, of_inputs.clone(), &|leaves, t| derivative.push(leaves, t, dtype));
            let reverse = || pattern_of(leaves, of_outputs.clone(), &|leaves, g| derivative.pull(leaves, dtype)(g));
            let (pattern, modes) = match (shape.contains(&0), has_user_rules(&graph), order) {
                (true, ..) => (Pattern::by_rows(shape, &mut |_, _| {}), Modes::Both),
                // A user's rules may be missing, or disagree, and then a Hessian need not be symmetric.
                (_, true, _) => by_either_mode(&forward, &reverse),
                (_, _, Order::Jacobian) => (forward(), Modes::Both),
                (_, _, Order::Hessian) => {
                    let found = forward();
                    let pattern = found.union(found.t());
                    let compression = Compression::of_hessian(&pattern);
                    return (pattern, compression);
                }
            };
            let compression = Compression::of_jacobian(&pattern, modes);
            (pattern, compression)
        });
        let (name, products) = (order.name(), compression.products());
        require!(
            products.saturating_mul(shape[0] + shape[1]) <= MOST_COMPRESSED,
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
        let products: Vec<_> = self.order.with_function(derivative, |derivative| {
            let forward = || self.forward.map(&|t| derivative.push(leaves, t, dtype));
            let reverse = || self.reverse.map(&derivative.pull(leaves, dtype));
            (self.forward.count() > 0)
                .then(forward)
                .into_iter()
                .chain((self.reverse.count() > 0).then(reverse))
                .collect()
        });
        let values = match &products[..] {
            [] => Tensor::zeros([0], dtype),
            [all] => all.index_select(0, &self.sources),
            both => Tensor::cat(both, 0).index_select(0, &self.sources),
        };
        Matrix::new(self.pattern.clone(), values)
    }
}

/// A pattern that holds for each mode that the function has. `reverse` finds that of the transpose.
fn by_either_mode(forward: &dyn Fn() -> Pattern, reverse: &dyn Fn() -> Pattern) -> (Pattern, Modes) {
    match (catch(forward), catch(reverse)) {
        (Ok(by_columns), Ok(by_rows)) => (by_columns.union(by_rows.t()), Modes::Both),
        (Ok(by_columns), Err(_)) => (by_columns, Modes::Forward),
        (Err(_), Ok(by_rows)) => (by_rows.t().filtered(|_, _| true), Modes::Reverse),
        (Err(first), Err(second)) => if first.kind() == ErrorKind::MissingRule { second } else { first }.raise(),
    }
}

//! A scalar function of a symmetric matrix, and its derivatives, which are one family.
//!
//! In the basis of the eigenvectors, entry (i, j) of the derivative along e₁..eₖ is the sum of
//! f[λᵢ, λₚ, .., λⱼ] e₁[i, p] .. eₖ[q, j], over the indices in between and all orders of the directions.
//! f[..] is a divided difference. This is the formula of Daleckii and Krein.

use std::sync::Arc;

use super::differences::divided_differences;
use super::eigen::Eigen;
use crate::error::{Result, require};
use crate::function::{Context, Function, Generator, Setup};
use crate::interpreters::Body;
use crate::ir::{DType, Type};
use crate::taylor::taylor_order;
use crate::tensor::Tensor;
use crate::transforms::{Call1, jacfwd, jvp, vmap};
use crate::tree::Tree;

/// The work doubles with each order, even for a matrix of one entry.
const MAX_ORDER: usize = 12;

type Formula = dyn Fn(&[Tensor], &Tensor) -> Tensor + Send + Sync;

/// A function of some parameters and one number.
#[derive(Clone)]
pub(super) struct ScalarFunction(Arc<Formula>);

impl ScalarFunction {
    /// The parameters are the tensors of running transforms that `f` captured.
    pub fn trace(dtype: DType, f: &mut dyn FnMut(&Tensor) -> Tensor) -> (Self, Vec<Tensor>) {
        let scalar = Type::new(dtype, &[]);
        let Body { graph, captures } = Body::trace(vec![scalar.clone()], &mut |x| vec![f(&x[0])]);
        let found = &graph.types[graph.outputs[0]];
        require!(found.shape.is_empty(), Shape, "an eigenvalue must give a scalar, but gave {found}");
        require!(found.dtype == dtype, DType, "an eigenvalue must give {scalar}, but gave {found}");
        require!(Generator::draws_of(&graph) == 0, Transform, "the function of the eigenvalues draws random numbers");
        let formula = move |parameters: &[Tensor], x: &Tensor| {
            graph.replay(parameters.iter().chain([x]).cloned().collect()).remove(0)
        };
        (Self(Arc::new(formula)), captures)
    }

    /// The derivative by the parameters at the `moving` places. It takes their tangents as further parameters.
    fn by_parameters(&self, moving: Vec<usize>) -> Self {
        let f = self.0.clone();
        Self(Arc::new(move |all, x| {
            let (parameters, tangents) = all.split_at(all.len() - moving.len());
            let of_moving = |values: &Vec<Tensor>| f(&replaced(parameters, &moving, values), x);
            jvp(of_moving, &picked(parameters, &moving), &tangents.to_vec()).1
        }))
    }
}

fn picked(all: &[Tensor], places: &[usize]) -> Vec<Tensor> {
    places.iter().map(|&at| all[at].clone()).collect()
}

fn replaced(all: &[Tensor], places: &[usize], values: &[Tensor]) -> Vec<Tensor> {
    let mut all = all.to_vec();
    for (&at, value) in places.iter().zip(values) {
        all[at] = value.clone();
    }
    all
}

pub(super) fn apply(f: &ScalarFunction, parameters: &[Tensor], a: &Tensor, eigen: Eigen) -> Tensor {
    // Taylor mode would otherwise work through all the orders below the limit first.
    parameters.iter().chain([a]).map(taylor_order).for_each(require_order);
    let point = Point { a: a.clone(), directions: vec![], parameters: parameters.into(), eigen };
    MatrixFunction { f: f.clone(), order: 0 }.apply(&point)
}

fn require_order(order: usize) {
    require!(
        order <= MAX_ORDER,
        Value,
        "a function of the eigenvalues has derivatives up to order {MAX_ORDER}, not {order}; `matrix_exp`, \
         `matrix_sqrt` and `matrix_power` have no such limit"
    );
}

/// The derivative of f(a) along each of the directions in turn. These need not be symmetric, although a is.
#[derive(Clone)]
struct MatrixFunction {
    f: ScalarFunction,
    /// How often it has been differentiated, by the matrix or by parameters.
    order: usize,
}

#[derive(Clone, Tree)]
struct Point {
    a: Tensor,
    directions: Vec<Tensor>,
    parameters: Vec<Tensor>,
    eigen: Eigen,
}

/// For each path of indices, the product of one entry of each direction along it, summed over their orders.
fn along_paths(directions: &[Tensor]) -> Tensor {
    // For each subset, as bits. A path through it ends with any one member.
    let mut paths: Vec<Tensor> = vec![];
    for subset in 1..1_usize << directions.len() {
        let members = (0..directions.len()).filter(|at| subset >> at & 1 == 1);
        let ending_with = members.map(|last| match subset ^ 1 << last {
            0 => directions[last].clone(),
            before => paths[before - 1].unsqueeze(-1) * &directions[last],
        });
        paths.push(ending_with.reduce(|sum, term| sum + term).expect("the subset is not empty"));
    }
    paths.pop().expect("there is a direction")
}

impl MatrixFunction {
    fn next_order(&self, f: ScalarFunction) -> Self {
        require_order(self.order + 1);
        Self { f, order: self.order + 1 }
    }

    /// The derivative along `e` in the matrix, or else in the direction at `place`, in which it is linear.
    fn slope(&self, point: &Point, place: Option<usize>, e: &Tensor) -> Tensor {
        let mut point = point.clone();
        let Some(at) = place else {
            point.directions.push(e.clone());
            return self.next_order(self.f.clone()).apply(&point);
        };
        point.directions[at] = e.clone();
        self.clone().apply(&point)
    }
}

impl Function for MatrixFunction {
    type Input = Point;
    type Output = Tensor;
    type Saved = Point;
    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, Point { directions, parameters, eigen, .. }: &Point) -> Result<Tensor> {
        let on_each = vmap(|x: &Tensor| self.f.0(parameters, x));
        let order = directions.len();
        if order == 0 {
            return Ok(eigen.with_values(&on_each.call(&eigen.values)));
        }
        let differences = divided_differences(&|x| on_each.call(x), &eigen.values, order);
        let terms = differences * along_paths(&directions.iter().map(|e| eigen.inward(e)).collect::<Vec<_>>());
        Ok(eigen.outward(&if order == 1 { terms } else { terms.sum_dim(1..order) }, directions))
    }

    fn setup_context(&self, setup: &mut Setup, point: &Point, _: &Tensor) -> Point {
        setup.set_materialize_grads(false);
        point.clone()
    }

    fn jvp(&self, ctx: &Context<Point>, tangent: &Point) -> Result<Tensor> {
        let point = ctx.saved();
        let in_directions = tangent.directions.iter().enumerate().map(|(at, e)| (Some(at), e));
        let given = [(None, &tangent.a)].into_iter().chain(in_directions).filter(|(_, e)| !e.is_symbolic_zero());
        let mut terms: Vec<_> = given.map(|(place, e)| self.slope(point, place, e)).collect();

        let moving: Vec<_> =
            (0..point.parameters.len()).filter(|&at| !tangent.parameters[at].is_symbolic_zero()).collect();
        if !moving.is_empty() {
            let parameters = [point.parameters.clone(), picked(&tangent.parameters, &moving)].concat();
            terms.push(self.next_order(self.f.by_parameters(moving)).apply(&Point { parameters, ..point.clone() }));
        }
        Ok(terms.into_iter().reduce(|sum, term| sum + term).unwrap_or_else(Tensor::symbolic_zero))
    }

    fn backward(&self, ctx: &Context<Point>, g: &Tensor) -> Result<Point> {
        let point = ctx.saved();
        // The trace of gᴴ times a slope is a derivative of a trace, and so stays the same if gᴴ and a direction swap.
        let slope = |place: Option<usize>| match ctx.needs_input_grad(place.map_or(0, |at| at + 1)) {
            true => self.slope(point, place, &g.adjoint()).adjoint(),
            false => Tensor::symbolic_zero(),
        };
        let first = 1 + point.directions.len();
        let moving: Vec<_> = (0..point.parameters.len()).filter(|at| ctx.needs_input_grad(first + at)).collect();
        let mut parameters = vec![Tensor::symbolic_zero(); point.parameters.len()];
        if !moving.is_empty() {
            let weighted = |values: &Vec<Tensor>| {
                let parameters = replaced(&point.parameters, &moving, values);
                (self.clone().apply(&Point { parameters, ..point.clone() }) * g.conj()).real().sum()
            };
            parameters = replaced(&parameters, &moving, &jacfwd(weighted).call(&picked(&point.parameters, &moving)));
        }
        let directions = (0..point.directions.len()).map(Some).map(slope).collect();
        Ok(Point { a: slope(None), directions, parameters, eigen: Eigen::no_derivative() })
    }
}

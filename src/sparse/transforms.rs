//! `sparse_jacobian` and `sparse_hessian`: from trees to flat leaves, and a plan for each signature.

use std::sync::Arc;

use super::derivative::{Derivative, Variable};
use super::matrix::Matrix;
use super::outline::Outline;
use super::plan::{Order, Plan, Traced};
use crate::error::{Caller, require};
use crate::graph::chosen;
use crate::interpreters::signature;
use crate::lru::{Footprint, LruCache, Tally};
use crate::tensor::{LIBRARY, Tensor, types_of};
use crate::transforms::{Func, Wrt, transform};
use crate::tree::{self, Tree};

/// How many signatures keep their plan.
const CAPACITY: usize = 16;

struct Signature<Args> {
    /// Without data.
    args: Args,
    variables: Vec<Variable>,
}

impl<Args: Tree> PartialEq for Signature<Args> {
    fn eq(&self, other: &Self) -> bool {
        self.variables == other.variables
            && self.args.same_structure(&other.args)
            && types_of(&self.args.leaves()) == types_of(&other.args.leaves())
    }
}

impl<Args: Tree> Footprint for Signature<Args> {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(tree::structure_bytes(&self.args));
    }
}

type Plans<Args> = Arc<LruCache<Signature<Args>, Arc<(Outline, Plan)>, CAPACITY>>;

#[track_caller]
fn variables<Args: Tree, W: Wrt<Args>>(name: &str, args: &Args) -> Vec<Variable> {
    require!(W::CHOSEN.is_some(), Transform, "{name}: `wrt` names an argument twice");
    let (leaves, positions) = (args.leaves(), W::pick(&tree::with_leaves(args, (0_i64..).map(Tensor::scalar))));
    let variable = |(position, is_frozen): (Tensor, bool)| {
        let position = position.item::<i64>() as usize;
        require!(
            is_frozen || leaves[position].dtype().is_float(),
            DType,
            "{name}: cannot differentiate by {}, which is {}; convert it with `to_dtype`, mark its field \
             `#[tree(frozen)]`, or choose other arguments with `wrt`",
            tree::argument_paths(args)[position],
            leaves[position].ty()
        );
        Variable { position, is_tracked: !is_frozen }
    };
    positions.leaves().into_iter().zip(tree::frozen(&positions)).map(variable).collect()
}

/// Finds the plan for these arguments, and hands it on with the function over flat leaves.
#[track_caller]
fn with_plan<Args: Tree, W: Wrt<Args>, Y: Tree, T>(
    (order, plans): (Order, &Plans<Args>),
    f: &dyn Func<Args, Output = Y>,
    args: &Args,
    then: fn(&Plan, Derivative, &[Tensor]) -> T,
) -> T {
    let flat = |leaves| {
        let (result, mut is_wanted) = (f.invoke(&tree::with_leaves(args, leaves)), vec![]);
        result.nested_leaves(&mut is_wanted);
        chosen(result.leaves(), &is_wanted).collect()
    };
    let (leaves, variables) = (args.leaves(), variables::<Args, W>(order.name(), args));
    let key = Signature { args: signature(args), variables: variables.clone() };
    let derivative = Derivative { f: &flat, variables: &variables };
    let traced = Traced::new(order, derivative, &leaves);
    let outline = traced.outline();
    let found = plans.get(&key).filter(|found| found.0 == outline).unwrap_or_else(|| {
        let made = Arc::new((outline, Plan::new(traced)));
        plans.insert(key, made.clone());
        made
    });
    then(&found.1, derivative, &leaves)
}

macro_rules! sparse {
    ($(#[$doc:meta])* $name:ident $Name:ident $order:ident where $($output:tt)*) => {
        transform! {
            #[doc = concat!("What [`", stringify!($name), "`] returns. Clones share the patterns that were found.")]
            $Name<F, Args, W> { plans: Plans<Args> }
        }

        $(#[$doc])*
        pub fn $name<F: Func<Args, $($output)*>, Args: Tree>(f: F) -> $Name<F, Args> {
            $Name::new(f, Arc::default())
        }

        impl<F: Func<Args, $($output)*>, Args: Tree, W: Wrt<Args>> $Name<F, Args, W> {
            /// How many directional derivatives a call on this tuple of arguments takes. They may be
            /// [fake](Tensor::fake). It finds the pattern, and panics, as a call does.
            #[track_caller]
            pub fn products(&self, args: &Args) -> usize {
                let _caller = Caller::enter(LIBRARY);
                with_plan::<Args, W, _, _>((Order::$order, &self.plans), &self.f, args, |plan, _, _| plan.products())
            }
        }

        impl<F: Func<Args, $($output)*>, Args: Tree, W: Wrt<Args>> Func<Args> for $Name<F, Args, W> {
            type Output = Matrix;

            fn invoke(&self, args: &Args) -> Matrix {
                with_plan::<Args, W, _, _>((Order::$order, &self.plans), &self.f, args, Plan::matrix)
            }
        }
    };
}

sparse! {
    /// The Jacobian as a sparse [`Matrix`], by as few products as its pattern allows.
    ///
    /// The pattern is found from a trace of `f`, and holds for all values of the arguments. Constants that `f`
    /// captures, such as indices and masks, count with their values. Each call traces `f`, and finds the pattern anew
    /// only if the trace or a constant has changed.
    ///
    /// There is a row for each element of the result and a column for each of the first argument, or of what
    /// [`wrt`](SparseJacobian::wrt) chooses, both in the order of [`Tree::ravel`]. An [`Aux`](crate::Aux) result is
    /// dropped.
    ///
    /// ```
    /// use gradstack::{prelude::*, sparse_jacobian};
    ///
    /// let jacobian = sparse_jacobian(|x: &Tensor| x.square().diff(0));
    /// let x = tensor![1.0, 2.0, 3.0];
    /// assert_eq!(jacobian.call(&x).to_dense(), tensor![[-2.0, 4.0, 0.0], [0.0, -4.0, 6.0]]);
    /// assert_eq!(jacobian.products(&(Tensor::fake([1000], DType::F64),)), 2);
    /// ```
    ///
    /// A call panics if `f` reads data, as under [`jit`](crate::jit), if a size is dynamic, if a chosen leaf is neither
    /// a real float nor frozen, or if the pattern has more than 2²⁸ entries or does not fit into memory.
    sparse_jacobian SparseJacobian Jacobian where Output: Tree
}

sparse! {
    /// The Hessian of a scalar function as a sparse [`Matrix`]. It is found and laid out as by [`sparse_jacobian`].
    ///
    /// Symmetry saves products, and the matrix is exactly symmetric. That does not hold for a function with a custom
    /// rule or a hook, whose second derivatives are whatever the rules make them.
    ///
    /// ```
    /// use gradstack::{prelude::*, sparse_hessian};
    ///
    /// let hessian = sparse_hessian(|x: &Tensor| (x.at(0) * x.square()).sum());
    /// let x = Tensor::ones([1000], DType::F64);
    /// assert_eq!((hessian.call(&x).nnz(), hessian.products(&(x,))), (2998, 2));
    /// ```
    ///
    /// A call panics as one of `sparse_jacobian` does, or if the result is not a scalar.
    sparse_hessian SparseHessian Hessian where Output = Tensor
}

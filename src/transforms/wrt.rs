//! Which arguments a derivative is taken by.

use super::sealed::Sealed;
use crate::error::{raise, require};
use crate::tensor::Tensor;
use crate::tree::{self, Tree};

/// What to differentiate by: `Arg::<1>`, `(Arg::<0>, Arg::<2>)` or `All`. The default is `Arg::<0>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not choose among the arguments `{Args}`",
    note = "write `Arg::<1>`, `(Arg::<0>, Arg::<2>)` or `All`; arguments count from 0"
)]
pub trait Wrt<Args>: Sealed {
    /// The chosen arguments, and so the type of a gradient.
    type Part: Tree;

    /// A bit for each chosen argument, or `None` if one is chosen twice.
    #[doc(hidden)]
    const CHOSEN: Option<u8>;
    #[doc(hidden)]
    fn pick(args: &Args) -> Self::Part;
    #[doc(hidden)]
    fn put(args: &mut Args, part: Self::Part);
}

/// The argument at position `I`, counting from 0.
#[derive(Clone, Copy, Debug)]
pub struct Arg<const I: usize>;

/// All arguments. A derivative by them is a tuple.
#[derive(Clone, Copy, Debug)]
pub struct All;

fn copy<T: Tree>(tree: &T) -> T {
    tree.rebuild(&mut Tensor::clone)
}

impl Sealed for All {}
impl<const I: usize> Sealed for Arg<I> {}

impl<Args: Tree> Wrt<Args> for All {
    type Part = Args;
    const CHOSEN: Option<u8> = Some(u8::MAX);

    fn pick(args: &Args) -> Args {
        copy(args)
    }
    fn put(args: &mut Args, part: Args) {
        *args = part;
    }
}

const fn disjoint_union(a: Option<u8>, b: Option<u8>) -> Option<u8> {
    match (a, b) {
        (Some(a), Some(b)) if a & b == 0 => Some(a | b),
        _ => None,
    }
}

macro_rules! arities {
    ($(($($i:tt $A:ident)*))*) => {$(
        arities!(@each ($($A)*) $($i $A)*);

        impl<$($A: Sealed),*> Sealed for ($($A,)*) {}

        impl<Args, $($A: Wrt<Args>),*> Wrt<Args> for ($($A,)*) {
            type Part = ($($A::Part,)*);
            const CHOSEN: Option<u8> = {
                let chosen = Some(0);
                $(let chosen = disjoint_union(chosen, $A::CHOSEN);)*
                chosen
            };

            fn pick(args: &Args) -> Self::Part {
                ($($A::pick(args),)*)
            }
            fn put(args: &mut Args, part: Self::Part) {
                $($A::put(args, part.$i);)*
            }
        }
    )*};
    (@each $all:tt $($i:tt $A:ident)*) => { $(arities!(@one $all $i $A);)* };
    (@one ($($All:ident)*) $i:tt $A:ident) => {
        impl<$($All: Tree),*> Wrt<($($All,)*)> for Arg<$i> {
            type Part = $A;
            const CHOSEN: Option<u8> = Some(1 << $i);

            fn pick(args: &($($All,)*)) -> $A {
                copy(&args.$i)
            }
            fn put(args: &mut ($($All,)*), part: $A) {
                args.$i = part;
            }
        }
    };
}

arities! {
    (0 A) (0 A 1 B) (0 A 1 B 2 C) (0 A 1 B 2 C 3 D) (0 A 1 B 2 C 3 D 4 E) (0 A 1 B 2 C 3 D 4 E 5 F)
    (0 A 1 B 2 C 3 D 4 E 5 F 6 G) (0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H)
}

/// The leaves that a derivative is taken by. A frozen one is not tracked.
pub(super) struct Variables {
    pub primals: Vec<Tensor>,
    pub tracked: Vec<bool>,
}

impl Variables {
    /// The leaves of `x`. `paths` names them, for the error that an integer one gets.
    #[track_caller]
    pub fn of<X: Tree>(transform: &str, x: &X, paths: &dyn Fn() -> Vec<String>) -> Self {
        Self::checked(transform, x.leaves(), tree::frozen(x), paths)
    }

    #[track_caller]
    fn checked(transform: &str, primals: Vec<Tensor>, frozen: Vec<bool>, paths: &dyn Fn() -> Vec<String>) -> Self {
        let tracked: Vec<_> = frozen.into_iter().map(|frozen| !frozen).collect();
        if let Some(at) = (0..primals.len()).find(|&at| tracked[at] && !primals[at].dtype().is_differentiable()) {
            raise!(
                DType,
                "{transform}: cannot differentiate by {}, which is {}; convert it with `to_dtype`, mark its field \
                 `#[tree(frozen)]`, or choose other arguments with `wrt`",
                paths()[at],
                primals[at].ty()
            );
        }
        Self { primals, tracked }
    }
}

/// A function's arguments, of which a part is chosen.
pub(super) struct Chosen<'a, Args, W: Wrt<Args>> {
    args: &'a Args,
    pub part: W::Part,
}

impl<'a, Args: Tree, W: Wrt<Args>> Chosen<'a, Args, W> {
    #[track_caller]
    pub fn new(transform: &str, args: &'a Args) -> (Self, Variables) {
        require!(W::CHOSEN.is_some(), Transform, "{transform}: `wrt` names an argument twice");
        let paths = || {
            let all = tree::argument_paths(args);
            let positions = W::pick(&tree::with_leaves(args, (0_i64..).map(Tensor::scalar)));
            positions.leaves().iter().map(|at| all[at.item::<i64>() as usize].clone()).collect()
        };
        let part = W::pick(args);
        let variables = Variables::of(transform, &part, &paths);
        (Self { args, part }, variables)
    }

    pub fn fill(&self, leaves: Vec<Tensor>) -> W::Part {
        tree::with_leaves(&self.part, leaves)
    }

    /// All arguments, with `leaves` in the chosen part.
    pub fn args_with(&self, leaves: Vec<Tensor>) -> Args {
        let mut args = copy(self.args);
        W::put(&mut args, self.fill(leaves));
        args
    }
}

//! Functions as values: the trait that closures and transforms share, and `call`.

use super::sealed::Sealed;
use crate::error::Caller;
use crate::tensor::LIBRARY;
use crate::tree::Tree;

/// A function of one to eight trees, each by reference: a closure, an `fn`, or a transform.
///
/// Each has `call`. A transform is `Send`, `Sync` and `Clone` if what it wraps is. Return one as
/// `impl Func<(A,), Output = R>`, and store one as `Box<dyn Func<(A,), Output = R>>`.
///
/// ```
/// use gradstack::prelude::*;
///
/// fn second(f: impl Func<(Tensor,), Output = Tensor>) -> impl Func<(Tensor,), Output = Tensor> {
///     grad(grad(f))
/// }
/// assert_eq!(second(|x: &Tensor| x.pow(3)).call(&Tensor::scalar(2.0)), Tensor::scalar(12.0));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a function that can be transformed",
    label = "write it as `|x: &Tensor, y: &Tensor| ...`",
    note = "take one to eight arguments, each written out as `&T` for an owned tree `T`",
    note = "so write `&Vec<Tensor>` or `&[Tensor; 3]` for a slice `&[Tensor]`, and `&String` for `&str`",
    note = "it must be `Fn`: pass state in and return it, or see `functionalize_mut`"
)]
pub trait Func<Args>: Sealed<Args> {
    /// What the function returns.
    type Output;

    #[doc(hidden)]
    #[track_caller]
    fn invoke(&self, args: &Args) -> Self::Output;

    /// Lends a generic `impl Func` to a transform. For a concrete one, `&f` does.
    fn by_ref(&self) -> &dyn Func<Args, Output = Self::Output>
    where
        Self: Sized,
    {
        self
    }
}

macro_rules! arity {
    ($($Call:ident: $($A:ident $a:ident)*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<F: Fn($(&$A),*) -> R, R, $($A),*> Func<($($A,)*)> for F {
            type Output = R;
            fn invoke(&self, ($($a,)*): &($($A,)*)) -> R {
                self($($a),*)
            }
        }

        impl<F: Fn($(&$A),*) -> R, R, $($A),*> Sealed<($($A,)*)> for F {}

        /// Gives `call` to each [`Func`] of this many arguments.
        pub trait $Call<$($A: Tree),*>: Func<($($A,)*)> {
            /// Calls the function.
            #[track_caller]
            #[allow(clippy::too_many_arguments)]
            fn call(&self, $($a: &$A),*) -> Self::Output {
                let _caller = Caller::enter(LIBRARY);
                self.invoke(&($($a.rebuild(&mut Clone::clone),)*))
            }
        }

        impl<T: Func<($($A,)*)> + ?Sized, $($A: Tree),*> $Call<$($A),*> for T {}
    )*};
}

arity! {
    Call1: A a;
    Call2: A a B b;
    Call3: A a B b C c;
    Call4: A a B b C c D d;
    Call5: A a B b C c D d E e;
    Call6: A a B b C c D d E e G g;
    Call7: A a B b C c D d E e G g H h;
    Call8: A a B b C c D d E e G g H h I i;
}

macro_rules! pointers {
    ($($Pointer:ty),*) => {$(
        impl<Args, R> Sealed<Args> for $Pointer {}

        impl<Args, R> Func<Args> for $Pointer {
            type Output = R;
            fn invoke(&self, args: &Args) -> R {
                (**self).invoke(args)
            }
        }
    )*};
}

pointers!(
    &(dyn Func<Args, Output = R> + '_),
    &(dyn Func<Args, Output = R> + Send + Sync + '_),
    Box<dyn Func<Args, Output = R> + '_>,
    Box<dyn Func<Args, Output = R> + Send + Sync + '_>
);

/// Declares the type of a transform: a function `f`, with options. It lends itself by reference, and
/// is `Clone`, `Send` and `Sync` whatever its arguments are. With `W` it gets `wrt`.
macro_rules! transform {
    ($(#[$doc:meta])* $Name:ident<F, Args $(, $W:ident)?> { $($option:ident: $Option:ty),* $(,)? }) => {
        $(#[$doc])*
        #[must_use = "a transform does nothing until it is called"]
        pub struct $Name<F, Args $(, $W = $crate::Arg<0>)?> {
            f: F,
            $($option: $Option,)*
            types: std::marker::PhantomData<fn(&Args $(, $W)?)>,
        }

        impl<F, Args $(, $W)?> $Name<F, Args $(, $W)?> {
            fn new(f: F $(, $option: $Option)*) -> Self {
                Self { f, $($option,)* types: std::marker::PhantomData }
            }
        }

        impl<F: Clone, Args $(, $W)?> Clone for $Name<F, Args $(, $W)?> {
            fn clone(&self) -> Self {
                Self::new(self.f.clone() $(, self.$option.clone())*)
            }
        }

        impl<F, Args $(, $W)?> $crate::transforms::sealed::Sealed<Args> for $Name<F, Args $(, $W)?> {}
        impl<F, Args $(, $W)?> $crate::transforms::sealed::Sealed<Args> for &$Name<F, Args $(, $W)?> {}

        impl<F, Args $(, $W)?> $crate::Func<Args> for &$Name<F, Args $(, $W)?>
        where
            $Name<F, Args $(, $W)?>: $crate::Func<Args>,
        {
            type Output = <$Name<F, Args $(, $W)?> as $crate::Func<Args>>::Output;
            fn invoke(&self, args: &Args) -> Self::Output {
                (**self).invoke(args)
            }
        }

        $crate::transforms::transform!(@wrt $Name $($W)? { $($option)* });
    };
    (@wrt $Name:ident { $($option:ident)* }) => {};
    (@wrt $Name:ident $W:ident { $($option:ident)* }) => {
        impl<F, Args, W> $Name<F, Args, W> {
            /// Chooses what to differentiate by: `Arg::<1>`, `(Arg::<0>, Arg::<2>)` or `All`.
            pub fn wrt<V: $crate::transforms::Wrt<Args>>(self, _which: V) -> $Name<F, Args, V> {
                $Name::new(self.f $(, self.$option)*)
            }
        }
    };
}

pub(crate) use transform;

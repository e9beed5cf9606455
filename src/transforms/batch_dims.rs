//! `in_dims` and `out_dims`: from a nesting of tuples to a batch dimension for each leaf.

use super::sealed::Sealed;
use crate::error::{Result, ensure, error};
use crate::tree::{self, Tree};

/// `0`, `-1`, `None`, or a tuple of these that follows the arguments (or outputs) as deep as wanted.
///
/// A tuple has one entry for each argument, and further down for each field or element.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say where the batch dimensions are",
    note = "write a dimension such as `0` or `-1`, `None` for no batch, or a tuple of these"
)]
pub trait BatchDims: Sealed<Layout> {
    #[doc(hidden)]
    fn layout(self) -> Layout;
}

#[derive(Clone)]
pub enum Layout {
    /// The same for every leaf below.
    All(Option<isize>),
    Each(Vec<Layout>),
}

impl Sealed<Layout> for Option<isize> {}

impl BatchDims for Option<isize> {
    fn layout(self) -> Layout {
        Layout::All(self)
    }
}

macro_rules! integers {
    ($($T:ty)*) => {$(
        impl Sealed<Layout> for $T {}

        impl BatchDims for $T {
            fn layout(self) -> Layout {
                Layout::All(Some(isize::try_from(self).unwrap_or(isize::MAX)))
            }
        }
    )*};
}
integers!(i32 i64 isize usize);

macro_rules! tuples {
    () => {};
    ($First:ident $($Rest:ident)*) => {
        impl<$First, $($Rest),*> Sealed<Layout> for ($First, $($Rest),*) {}

        impl<$First: BatchDims, $($Rest: BatchDims),*> BatchDims for ($First, $($Rest),*) {
            #[allow(non_snake_case)]
            fn layout(self) -> Layout {
                let ($First, $($Rest),*) = self;
                Layout::Each(vec![$First.layout(), $($Rest.layout()),*])
            }
        }

        tuples!($($Rest)*);
    };
}
tuples!(A B C D E F G H I J K L);

impl Layout {
    /// The entry for each of the `count` leaves of `tree`.
    pub(super) fn of_leaves<T: Tree>(&self, tree: &T, count: usize) -> Result<Vec<Option<isize>>> {
        if let Self::All(dim) = self {
            return Ok(vec![*dim; count]);
        }
        self.check(&mut vec![], &|place| tree::child_counts(tree, place))?;
        Ok(tree::leaf_steps(tree).iter().map(|steps| self.at(steps)).collect())
    }

    fn at(&self, steps: &[usize]) -> Option<isize> {
        match self {
            Self::All(dim) => *dim,
            Self::Each(entries) => entries[steps[0]].at(&steps[1..]),
        }
    }

    fn check(&self, place: &mut Vec<usize>, children: &dyn Fn(&[usize]) -> Option<usize>) -> Result<()> {
        let Self::Each(entries) = self else { return Ok(()) };
        let count = entries.len();
        let tuple = if place.is_empty() { "the tuple".into() } else { format!("the tuple at {place:?}") };
        let parts = children(place)
            .ok_or_else(|| error!(Transform, "{tuple} stands for one tensor; give that a dimension or `None`"))?;
        ensure!(parts == count, Transform, "{tuple} has {count} entries for {parts} parts; give one for each");
        for (at, entry) in entries.iter().enumerate() {
            place.push(at);
            entry.check(place, children)?;
            place.pop();
        }
        Ok(())
    }
}

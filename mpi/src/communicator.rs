//! The collectives that users call.

use gradstack::{DType, ErrorKind, Tensor, Tree, collective, is_tracing};

use crate::agreement::{self, Call};
use crate::keys::with_own_keys;
use crate::operation::{MAX_MESSAGE, Operation};
use crate::pattern::Pattern;
use crate::session::{self, Group, error};

/// Some ranks, and the collectives among them. [`run`](crate::run) gives the one of all ranks.
///
/// A collective acts on each leaf of a tree. Every rank of the communicator must call it, and gets its own result.
/// In a sum, a mean or a maximum, each rank keeps its own random [`Key`](gradstack::random::Key)s.
///
/// # Panics
/// Each collective panics with gradstack's [`Error`](gradstack::Error):
///
/// - if ranks differ in the shape or dtype of a leaf, or in the collective that they call;
/// - in a `cond` or `while_loop` whose condition differs by example;
/// - outside `run`, or on another thread than the one that called it.
///
/// Ranks whose calls cannot meet, as a shift and a sum cannot, end the job with a message that names both.
#[derive(Clone, Copy, Debug)]
pub struct Communicator {
    group: Group,
    largest_message: usize,
}

impl Communicator {
    pub(crate) fn new(group: Group) -> Self {
        Self { group, largest_message: MAX_MESSAGE }
    }

    /// The number of this rank, from 0.
    pub fn rank(self) -> usize {
        self.group.rank
    }

    /// How many ranks there are.
    pub fn size(self) -> usize {
        self.group.size
    }

    /// The sum over all ranks. Booleans are counted, as `i64`.
    ///
    /// ```
    #[doc = under_mpirun!()]
    /// # use gradstack::prelude::*;
    /// # gradstack_mpi::run(|world| {
    /// let x = tensor![1.0, world.rank() as f64];
    /// // On two ranks, as in all these examples:
    /// assert_eq!(world.all_sum(&x), tensor![2.0, 1.0]);
    /// assert_eq!(world.all_mean(&x), tensor![1.0, 0.5]);
    /// assert_eq!(world.all_max(&x), tensor![1.0, 1.0]);
    /// # });
    /// ```
    #[track_caller]
    pub fn all_sum<T: Tree>(self, tree: &T) -> T {
        with_own_keys(&self.apply(Pattern::AllSum, &counted(tree)), tree, Tensor::clone)
    }

    /// The mean over all ranks. Each keeps its own frozen integers and masks. [`all_sum`](Self::all_sum) has
    /// an example.
    #[track_caller]
    pub fn all_mean<T: Tree>(self, tree: &T) -> T {
        // Division leaves frozen integers and masks as they are in the first tree, which must not be the sums.
        let sums = self.all_sum(tree);
        tree.zip3_leaves(&sums, &sums, |_, sum, _| sum / self.size())
    }

    /// The maximum over all ranks, entry by entry. [`all_sum`](Self::all_sum) has an example.
    ///
    /// As with `amax`, a NaN is the maximum, and ranks that tie share the derivative equally.
    ///
    /// # Panics
    /// If a leaf is complex.
    #[track_caller]
    pub fn all_max<T: Tree>(self, tree: &T) -> T {
        if tree.leaves().iter().any(|leaf| leaf.dtype().is_complex()) {
            error(ErrorKind::DType, "all_max: complex numbers have no order; take `abs` first".into()).raise();
        }
        with_own_keys(&self.apply(Pattern::AllMax, tree), tree, Tensor::clone)
    }

    /// The leaves of all ranks, stacked along a new first dimension.
    ///
    /// ```
    #[doc = under_mpirun!()]
    /// # use gradstack::prelude::*;
    /// # gradstack_mpi::run(|world| {
    /// assert_eq!(world.all_gather(&tensor![5.0, world.rank() as f64]), tensor![[5.0, 0.0], [5.0, 1.0]]);
    /// # });
    /// ```
    #[track_caller]
    pub fn all_gather<T: Tree>(self, tree: &T) -> T {
        self.apply(Pattern::AllGather, tree)
    }

    /// Gives rank `r` the sum over all ranks of `leaf.at(r)`. Booleans are counted, as `i64`.
    ///
    /// ```
    #[doc = under_mpirun!()]
    /// # use gradstack::prelude::*;
    /// # gradstack_mpi::run(|world| {
    /// assert_eq!(world.reduce_scatter(&tensor![1.0, 10.0]).item::<f64>(), [2.0, 20.0][world.rank()]);
    /// # });
    /// ```
    ///
    /// # Panics
    /// Unless the first dimension of each leaf has an entry for each rank.
    #[track_caller]
    pub fn reduce_scatter<T: Tree>(self, tree: &T) -> T {
        with_own_keys(&self.apply(Pattern::ReduceScatter, &counted(tree)), tree, |keys| keys.at(self.rank()))
    }

    /// Gives all ranks the leaves of `root`. Those of the others only tell the types.
    ///
    /// ```
    #[doc = under_mpirun!()]
    /// # use gradstack::prelude::*;
    /// # gradstack_mpi::run(|world| {
    /// let x = Tensor::scalar(world.rank() as f64 + 3.0);
    /// assert_eq!(world.broadcast(&x, 1).item::<f64>(), 4.0);
    /// assert_eq!(world.sum_to(&x, 1).item::<f64>(), [0.0, 7.0][world.rank()]);
    /// # });
    /// ```
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn broadcast<T: Tree>(self, tree: &T, root: usize) -> T {
        self.require_rank("broadcast", root);
        self.apply(Pattern::Broadcast { root }, tree)
    }

    /// Gives `root` the sum over all ranks, and the others zeros. It is the transpose of
    /// [`broadcast`](Self::broadcast), which has an example. Booleans are counted, as `i64`.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn sum_to<T: Tree>(self, tree: &T, root: usize) -> T {
        self.require_rank("sum_to", root);
        with_own_keys(&self.apply(Pattern::SumTo { root }, &counted(tree)), tree, Tensor::clone)
    }

    /// Gives rank `r` the `leaf.at(r)` of all ranks, stacked: it transposes the ranks with the first dimension.
    ///
    /// ```
    #[doc = under_mpirun!()]
    /// # use gradstack::prelude::*;
    /// # gradstack_mpi::run(|world| {
    /// let matrix = tensor![[1, 2], [3, 4]];
    /// assert_eq!(world.all_to_all(&matrix.at(world.rank())), matrix.t().at(world.rank()));
    /// # });
    /// ```
    ///
    /// # Panics
    /// Unless the first dimension of each leaf has an entry for each rank.
    #[track_caller]
    pub fn all_to_all<T: Tree>(self, tree: &T) -> T {
        self.apply(Pattern::AllToAll, tree)
    }

    /// Gives rank `r + offset` the leaves of rank `r`. A rank that gets none has zeros.
    ///
    /// A rank waits only for these two neighbours, and only they learn if its types differ from theirs.
    ///
    /// ```
    #[doc = under_mpirun!()]
    /// # use gradstack::prelude::*;
    /// # gradstack_mpi::run(|world| {
    /// let x = tensor![1, 2].at(world.rank());
    /// assert_eq!(world.all_gather(&world.shift(&x, 1)), tensor![0, 1]);
    /// assert_eq!(world.all_gather(&world.roll(&x, 1)), tensor![2, 1]);
    /// # });
    /// ```
    #[track_caller]
    pub fn shift<T: Tree>(self, tree: &T, offset: isize) -> T {
        let size = self.size() as isize;
        self.apply(Pattern::Shift { offset: offset.clamp(-size, size) }, tree)
    }

    /// As [`shift`](Self::shift), around a ring: the first rank follows the last.
    #[track_caller]
    pub fn roll<T: Tree>(self, tree: &T, offset: isize) -> T {
        self.apply(Pattern::Roll { offset: offset % self.size() as isize }, tree)
    }

    /// Waits until all ranks have come here.
    #[track_caller]
    pub fn barrier(self) {
        self.all_sum(&())
    }

    /// The communicator of the ranks that give the same `color`, in their present order. All ranks must call it.
    /// It lasts until the program ends, and a later split into the same ranks gives it again.
    ///
    /// ```
    #[doc = under_mpirun!()]
    /// # gradstack_mpi::run(|world| {
    /// let (row, column) = (world.split(world.rank() / 2), world.split(world.rank() % 2));
    /// assert_eq!(row.size() * column.size(), world.size());
    /// # });
    /// ```
    ///
    /// # Panics
    /// In a function that is being traced, which ranks may do at different times, or if `color` is beyond `i32`.
    #[track_caller]
    pub fn split(self, color: usize) -> Self {
        if is_tracing() {
            error(ErrorKind::Transform, "split: a trace cannot hold it; split outside, and capture the result".into())
                .raise();
        }
        let Ok(color) = i32::try_from(color) else {
            error(ErrorKind::Value, format!("split: the color {color} is beyond {}", i32::MAX)).raise()
        };
        match self.group.with_handle(|ranks| agreement::among_all(ranks, &Call::new("`split`"))) {
            Ok(()) => Self { group: self.group.part(color), ..self },
            Err(error) => error.raise(),
        }
    }

    /// The same ranks, with data cut into messages of at most `bytes`, or of one element for each rank if that is
    /// more. The default, which is also the most, is 256 MiB. Packing a message takes up to twice its size in memory.
    #[must_use]
    pub fn with_largest_message(self, bytes: usize) -> Self {
        Self { largest_message: bytes.min(MAX_MESSAGE), ..self }
    }

    /// How many messages of data this rank has taken part in so far, on any communicator.
    ///
    /// ```
    #[doc = under_mpirun!()]
    /// # use gradstack::prelude::*;
    /// # gradstack_mpi::run(|world| {
    /// let batch = (Tensor::ones([100, 3], DType::F64), Tensor::ones([100], DType::F64));
    /// vmap(|pair: &(Tensor, Tensor)| world.all_sum(pair)).call(&batch);
    /// assert_eq!(world.messages(), 1);
    /// # });
    /// ```
    pub fn messages(self) -> u64 {
        session::messages()
    }

    #[track_caller]
    fn apply<T: Tree>(self, pattern: Pattern, tree: &T) -> T {
        collective::apply(Operation { pattern, group: self.group, largest_message: self.largest_message }, tree)
    }

    #[track_caller]
    fn require_rank(self, operation: &str, root: usize) {
        if root >= self.size() {
            let message = format!("{operation}: the root is {root}, but there are {} ranks", self.size());
            error(ErrorKind::Index, message).raise();
        }
    }
}

/// With `i64` for `bool`, as a sum has it.
fn counted<T: Tree>(tree: &T) -> T {
    tree.map_leaves(|leaf: &Tensor| if leaf.dtype() == DType::Bool { leaf.to_dtype(DType::I64) } else { leaf.clone() })
}

//! Mapping a function over a dimension.

use super::batch_dims::Layout;
use super::chunks::vmap_in_loop;
use super::{BatchDims, Func, transform};
use crate::error::{OrRaise, Site, raise, require};
use crate::interpreters::{Template, vmap_in_chunks};
use crate::ir::Size;
use crate::ops::resolve_dim;
use crate::tensor::{Batch, Randomness, Tensor};
use crate::tree::{self, Tree};

transform! {
    /// What [`vmap`] returns.
    Vmap<F, Args> { in_dims: Layout, out_dims: Layout, randomness: Randomness, chunk_size: Option<usize> }
}

/// Turns a function of one example into a function of a batch.
///
/// It means the loop over dimension 0 of every leaf, with the results stacked, but `f` runs once and
/// each of its operations acts on the whole batch.
///
/// ```
/// use gradstack::prelude::*;
///
/// let (rows, weights) = (tensor![[1.0, 2.0], [3.0, 4.0]], tensor![1.0, 10.0]);
/// assert_eq!(vmap(Tensor::dot).in_dims((0, None)).call(&rows, &weights), tensor![21.0, 43.0]);
/// ```
///
/// A call panics if the batch sizes differ, if nothing is mapped, or if `f` reads a batched value.
pub fn vmap<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Vmap<F, Args> {
    Vmap::new(f, 0.layout(), 0.layout(), Randomness::Error, None)
}

impl<F, Args> Vmap<F, Args> {
    /// Where each argument has its batch dimension. With `None`, all examples share it.
    pub fn in_dims(self, dims: impl BatchDims) -> Self {
        Self { in_dims: dims.layout(), ..self }
    }

    /// Where each result gets its batch dimension. `None` is for one that all examples share.
    pub fn out_dims(self, dims: impl BatchDims) -> Self {
        Self { out_dims: dims.layout(), ..self }
    }

    /// What a draw from the thread's generator means. By default it is an error.
    pub fn randomness(self, randomness: Randomness) -> Self {
        Self { randomness, ..self }
    }

    /// Takes at most `size` examples at a time, which bounds the memory and changes no result.
    ///
    /// # Panics
    /// If `size` is 0.
    #[track_caller]
    pub fn chunk_size(self, size: usize) -> Self {
        Self { chunk_size: checked_chunk_size(size), ..self }
    }
}

#[track_caller]
pub(super) fn checked_chunk_size(size: usize) -> Option<usize> {
    require!(size > 0, Value, "chunk_size must be at least 1");
    Some(size)
}

impl<F: Func<Args, Output: Tree>, Args: Tree> Func<Args> for Vmap<F, Args> {
    type Output = F::Output;

    fn invoke(&self, args: &Args) -> F::Output {
        let mut leaves = args.leaves();
        let in_dims =
            self.in_dims.of_leaves(args, leaves.len()).map_err(|error| error.within("vmap: in_dims")).or_raise();
        let size = move_batches_to_front(&mut leaves, &in_dims, &|| tree::argument_paths(args));
        let batched: Vec<_> = in_dims.iter().map(Option::is_some).collect();

        let output = Template::new();
        let f = &mut |example| output.flatten(&self.f.invoke(&tree::with_leaves(args, example)));
        let batch = Batch::new(size, self.randomness);
        let (mut results, batched) = match vmap_in_loop(&batch, self.chunk_size, &leaves, &batched, f) {
            Some(mapped) => mapped,
            None => vmap_in_chunks(&batch, self.chunk_size, leaves, &batched, f),
        };

        let out_dims = self.out_dims.of_leaves(output.get(), results.len());
        let out_dims = out_dims.map_err(|error| error.within("vmap: out_dims")).or_raise();
        place_batches(&mut results, &batched, size, &out_dims, &|| tree::paths(output.get()));
        output.fill(results)
    }
}

/// Names the leaves, for an error.
type Paths<'a> = &'a dyn Fn() -> Vec<String>;

/// Gives the batch size.
#[track_caller]
fn move_batches_to_front(leaves: &mut [Tensor], in_dims: &[Option<isize>], paths: Paths) -> Size {
    let mut batch: Option<(Size, usize)> = None;
    for (at, (leaf, &dim)) in leaves.iter_mut().zip(in_dims).enumerate() {
        let Some(dim) = dim else { continue };
        let Ok(dim) = resolve_dim(dim, leaf.ndim()) else {
            raise!(
                Dim,
                "vmap: {} is {}, which has no dimension {dim}; to share it across the batch, give it `None` in `in_dims`",
                paths()[at],
                leaf.ty()
            );
        };
        let found = leaf.sizes()[dim];
        let (expected, first) = *batch.get_or_insert((found, at));
        require!(
            found == expected,
            Transform,
            "vmap: {} has size {found} in dimension {dim}, but the batch has size {expected} (from {}); to share it \
             across the batch, give it `None` in `in_dims`",
            paths()[at],
            paths()[first]
        );
        if dim != 0 {
            *leaf = leaf.movedim(dim, 0);
        }
    }
    let Some((size, _)) = batch else {
        raise!(Transform, "vmap: nothing is mapped, so there is no batch size; give a tensor a dimension in `in_dims`");
    };
    size
}

#[track_caller]
fn place_batches(results: &mut [Tensor], batched: &[bool], size: Size, out_dims: &[Option<isize>], paths: Paths) {
    let _site = Site::here().enter();
    for (at, result) in results.iter_mut().enumerate() {
        let name = || format!("the result {}", paths()[at]).trim_end().to_owned();
        let Some(dim) = out_dims[at] else {
            require!(
                !batched[at],
                Transform,
                "vmap: {} differs by example, so `out_dims` cannot be `None` for it",
                name()
            );
            continue;
        };
        *result = result.clone().into_batch(batched[at], size);
        match resolve_dim(dim, result.ndim()) {
            Ok(0) => {}
            Ok(dim) => *result = result.movedim(0, dim),
            Err(_) => raise!(Dim, "vmap: out_dims has {dim} for {}, whose batch is {}", name(), result.ty()),
        }
    }
}

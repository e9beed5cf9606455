//! While a function is traced, the chunks of a batch are the steps of a loop, so that its graph has one of them.

use crate::control::scan;
use crate::interpreters::{Body, Flat, is_tracing, vmap};
use crate::ir::{Shape, Size, Type};
use crate::tensor::{Batch, ModeStack, Tensor};

/// As `vmap_in_chunks`, unless nothing is being traced or the chunks are few.
///
/// Draws, callbacks, hooks and modes know which examples they are for, so with those it gives nothing either.
#[track_caller]
pub(super) fn vmap_in_loop(
    batch: &Batch,
    chunk_size: Option<usize>,
    args: &[Tensor],
    batched: &[bool],
    f: Flat,
) -> Option<(Vec<Tensor>, Vec<bool>)> {
    let (size, chunk_size) = batch.size.get().zip(chunk_size)?;
    let (steps, rest) = (size / chunk_size, size % chunk_size);
    if steps < 2 || !is_tracing() || !ModeStack::is_empty() {
        return None;
    }
    let mut on_chunk = |len: usize, parts: Vec<Tensor>| {
        let mut parts = parts.into_iter();
        let args = args
            .iter()
            .zip(batched)
            .filter_map(|(arg, &batched)| if batched { parts.next() } else { Some(arg.clone()) });
        let (results, varies) = vmap(&Batch { size: len.into(), ..batch.clone() }, args.collect(), batched, f);
        (
            results.into_iter().zip(&varies).map(|(y, &varies)| y.into_batch(varies, len.into())).collect::<Vec<_>>(),
            varies,
        )
    };
    let mapped = || args.iter().zip(batched).filter(|(_, batched)| **batched).map(|(arg, _)| arg);
    let with_leading = |x: &Tensor, leading: &[Size]| -> Shape { [leading, &x.sizes()[1..]].concat().into() };

    let mut varies = vec![];
    let types = mapped().map(|arg| Type { dtype: arg.dtype(), shape: with_leading(arg, &[chunk_size.into()]) });
    let body = Body::trace(types.collect(), &mut |parts| {
        let results;
        (results, varies) = on_chunk(chunk_size, parts);
        results
    });
    if !body.graph.effects().is_empty() || body.graph.nodes.iter().any(|node| node.op.has_user_rules()) {
        return None;
    }
    let in_chunks =
        |arg: &Tensor| arg.narrow(0, 0, size - rest).reshape(with_leading(arg, &[steps.into(), chunk_size.into()]));
    let ((), stacks) =
        scan(&(), &mapped().map(in_chunks).collect::<Vec<_>>(), |(), parts| ((), body.call(parts.clone())));
    let mut results: Vec<Tensor> = stacks.iter().map(|stack| stack.flatten(0, 1)).collect();
    if rest > 0 {
        let (lasts, _) = on_chunk(rest, mapped().map(|arg| arg.narrow(0, size - rest, rest)).collect());
        results = results.into_iter().zip(lasts).map(|(most, last)| Tensor::cat(&[most, last], 0)).collect();
    }
    let results = results.into_iter().zip(&varies).map(|(y, &varies)| if varies { y } else { y.at(0) }).collect();
    Some((results, varies))
}

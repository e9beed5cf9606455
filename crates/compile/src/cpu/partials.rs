//! The partial results of a kernel's chunks, and the kernel that folds them.

use super::legalize::Kernel;
use super::processor::{CACHE_LINE, Cpu};
use super::schedule::{Addressed, Division, Partial};
use crate::coverage::Event;
use crate::ir::Layout;
use crate::kernel::Recorder;
use crate::plan::{Strided, span};
use crate::planner::Planner;
use crate::program::{Access, Axis, Elementwise, Fold};

/// The chunks' own copies of a node.
pub struct Copies {
    /// With the chunk as its first axis.
    rows: Access,
    /// The part of the node that the kernel writes. That of one segment is not all of it.
    total: Access,
    fold: Fold,
    accumulates: bool,
}

impl Planner<'_, Cpu> {
    /// Has each chunk write its partial results to a row of a temporary. Gives those, and for each partial
    /// result the bytes from one row to the next.
    pub(super) fn divert_to_copies(
        &mut self,
        kernel: &Kernel,
        addressed: &mut Addressed,
        division: &Division,
    ) -> (Vec<Copies>, Vec<isize>) {
        let (mut all, mut row_bytes): (Vec<Copies>, _) = (vec![], vec![]);
        let count = division.chunks.map_or(1, |chunks| chunks.count);
        for &Partial { stream, place, fold, accumulates } in &division.partials {
            let total = kernel.places[place].node;
            let (whole, dtype) = (Access::whole(total, &self.values[total].shape), self.values[total].dtype);
            let Strided { layout, .. } = self.located(&whole);
            let (row, bytes) = (span(&layout), dtype.size_in_bytes().cast_signed());
            if all.iter().all(|copies| copies.total.node != total) {
                // A row has the strides of the node, so that the nest need not change.
                let mut rows = Layout { offset: layout.offset - row.start, ..layout.clone() };
                rows.shape.insert(0, count);
                rows.strides.insert(0, row.len().next_multiple_of(CACHE_LINE / bytes as usize) as isize);
                let like = whole.expand(&rows.shape);
                let storage = self.own_buffer(dtype, rows);
                if accumulates {
                    let count = span(&storage.layout).len();
                    let flat = Strided { buffer: storage.buffer, layout: Layout::row_major(&[count]) };
                    let all = self.temporary(&whole.with_axes([Axis::broadcast(count)]), flat);
                    self.fill(&all, fold.identity(dtype));
                }
                let rows = self.temporary(&like, storage);
                all.push(Copies { rows, total: written_part(kernel, whole.clone()), fold, accumulates });
            }
            let rows = all.iter().find(|copies| copies.total.node == total).map(|copies| copies.rows.clone());
            let rows = self.located(&rows.expect("it has been added"));
            let base = &mut addressed.bases[stream];
            (base.buffer, base.offset) = (rows.buffer, base.offset - row.start * bytes);
            row_bytes.push(rows.layout.strides[0] * bytes);
        }
        (all, row_bytes)
    }

    pub(super) fn fold_copies(&mut self, &Copies { ref rows, ref total, fold, accumulates }: &Copies) {
        Event::ChunksOfSegment.count_if(total.shape() != self.values[total.node].shape);
        let narrowed = |rows: Access, dim: usize| rows.narrow(dim + 1, total.start[dim], total.axes[dim].size);
        let (mut recorder, rows) = (Recorder::default(), (0..total.axes.len()).fold(rows.clone(), narrowed));
        let dtype = self.values[total.node].dtype;
        if accumulates {
            let row = |at| rows.narrow(0, at, 1).with_axes(rows.axes[1..].iter().copied());
            let terms: Vec<_> = (0..rows.axes[0].size).map(|at| (recorder.load(row(at), None, dtype), None)).collect();
            let sum = recorder.fold(fold, Elementwise::TIMES, &terms);
            recorder.store(total.clone(), sum, Some(fold));
            return self.plain_kernel(recorder.finish(total.shape()), "partial results");
        }
        let value = recorder.load(rows.clone(), None, dtype);
        recorder.reduce(fold, total.expand(&rows.shape()), (value, None), false);
        self.plain_kernel(recorder.finish(rows.shape()), "partial results");
    }
}

/// The range around all that a kernel writes of a node, given as a view of the whole.
fn written_part(kernel: &Kernel, mut part: Access) -> Access {
    let places = kernel.accesses().filter(|(inst, _)| inst.writes()).map(|(_, place)| place);
    let places: Vec<&Access> = places.filter(|place| place.node == part.node).collect();
    for dim in 0..part.axes.len() {
        let bounds = places.iter().map(|place| place.bounds(dim));
        let (low, high) = bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("the kernel writes the node");
        part = part.narrow(dim, low.cast_unsigned(), high.abs_diff(low) + 1);
    }
    part
}

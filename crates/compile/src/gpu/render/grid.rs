//! A launch on the whole grid, whose blocks are dealt out to its nests.

use std::fmt::Write;

use super::spread::{Part, partial_bytes};
use super::text::together;
use super::writer::{Rendered, Writer};
use crate::coverage::Event;
use crate::gpu::nest::Nest;
use crate::gpu::processor::Processor;
use crate::gpu::schedule::{Kind, Schedule};
use crate::plan::Buffers;

/// One kernel, and a second if there are partial results to fold.
pub fn for_grid(nests: &[Nest], buffers: &Buffers, gpu: &Processor) -> Vec<Rendered> {
    let [mut first, mut second] = [(); 2].map(|()| Writer::new(buffers, gpu));
    let (mut parts, mut folds) = (vec![], vec![]);
    for nest in nests {
        let (schedule, partials) = (&Schedule::for_grid(nest, buffers, gpu), first.work_bytes);
        parts.push(match &schedule.kind {
            &Kind::Spread(spread) => first.spread_on_grid(schedule, spread, partials),
            Kind::Runs { length, places } => first.in_runs(schedule, *length, places),
            Kind::Transposed { across, side, places } => first.transposed(schedule, *across, *side, places),
            Kind::Tiles(tiling) => first.in_tiles(schedule, tiling, partials),
        });
        if schedule.chunks() > 1 {
            Event::SecondLaunch.count();
            folds.push(second.fold_partials(schedule, partials));
            first.work_bytes += nest.reductions().len() * partial_bytes(schedule);
        }
    }
    second.work_bytes = first.work_bytes;
    let kernels = [(first, parts), (second, folds)].into_iter().filter(|(_, parts)| !parts.is_empty());
    kernels.map(|(writer, parts)| side_by_side(writer, parts)).collect()
}

/// The small parts go first, so that they do not trail behind the rest.
fn side_by_side(writer: Writer, mut parts: Vec<Part>) -> Rendered {
    parts.sort_by_key(|part| part.blocks);
    let has_barriers = parts.len() > 1 && parts.iter().any(|part| part.statements.contains("BARRIER"));
    let (mut text, mut blocks) = (String::new(), 0);
    for (at, Part { statements, blocks: own }) in parts.iter().enumerate() {
        let otherwise = if at > 0 { " else " } else { "" };
        let condition = if at + 1 < parts.len() { format!("if (BLOCK < {}) ", blocks + own) } else { String::new() };
        let statements = format!("const int block = BLOCK - {blocks};\n{statements}");
        let branch = if has_barriers { together(&statements) } else { format!("{{\n{statements}}}") };
        _ = write!(text, "{otherwise}{condition}{branch}");
        blocks += own;
    }
    let threads = writer.gpu.threads();
    writer.finish(&text, blocks, threads)
}

//! Of a large node, only the box that its readers read is computed.
//!
//! That spares the work for the rest, as for the frequencies that a filter drops, and lets it fuse with those readers.

use std::ops::Range;

use smallvec::SmallVec;

use crate::coverage::Event;
use crate::program::{Access, Id, Kind, Program};
use crate::thresholds::Thresholds;

/// For each dimension of a node, the indices between which it is read.
type Bounds = SmallVec<[Range<usize>; 4]>;

fn note_read(read: &mut [Option<Bounds>], view: &Access) {
    let bounds = (0..view.start.len()).map(|dim| view.bounds(dim)).map(|(low, high)| low as usize..(high + 1) as usize);
    match &mut read[view.node] {
        Some(all) => {
            all.iter_mut().zip(bounds).for_each(|(all, one)| *all = all.start.min(one.start)..all.end.max(one.end))
        }
        none => *none = Some(bounds.collect()),
    }
}

pub fn crop_to_what_is_read(program: &mut Program, thresholds: &Thresholds) {
    let is_large = |program: &Program, id: Id| program.nodes[id].bytes() >= thresholds.large_bytes;
    if !(0..program.nodes.len()).any(|id| is_large(program, id)) {
        return;
    }
    let mut read: Vec<Option<Bounds>> = vec![None; program.nodes.len()];
    // The results of each call, which are cropped together when its turn comes.
    let mut results: Vec<Vec<Id>> = vec![vec![]; program.nodes.len()];
    let mut starts: Vec<SmallVec<[(usize, usize); 2]>> = vec![SmallVec::new(); program.nodes.len()];
    // A view without elements could lie anywhere, so it keeps all of its node.
    let note = |read: &mut [_], program: &Program, view: &Access| match view.count() {
        0 => note_read(read, &Access::whole(view.node, &program.nodes[view.node].shape)),
        _ => note_read(read, view),
    };
    program.outputs.iter().for_each(|output| note(&mut read, program, output));
    for id in (0..program.nodes.len()).rev() {
        let values = match &program.nodes[id].kind {
            Kind::Result(_) => {
                results[program.nodes[id].args[0].node].push(id);
                continue;
            }
            Kind::Call(_) => std::mem::take(&mut results[id]),
            Kind::Map(_) | Kind::Reduce { .. } | Kind::Product if !program.nodes[id].is_check() => vec![id],
            _ => vec![],
        };
        if values.iter().any(|&value| is_large(program, value)) && values.iter().all(|&value| read[value].is_some()) {
            for (at, cut) in program.cuts(id).into_iter().enumerate().filter(|(_, cut)| cut.dim.is_some()) {
                let dims: Vec<(Id, usize)> =
                    values.iter().filter_map(|&id| Some((id, program.cuts(id)[at].dim?))).collect();
                let ranges = dims.iter().filter_map(|&(value, dim)| Some(read[value].as_ref()?[dim].clone()));
                let Some(kept) = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else { continue };
                // One entry would be no dimension at all.
                if !(2..cut.size).contains(&kept.len()) {
                    continue;
                }
                Event::Cropped.count();
                if let Kind::Call(callee) = program.nodes[id].kind {
                    program.callees[callee] = program.narrowed_callee(&program.nodes[id], &cut, kept.len());
                }
                for (arg, axis) in program.nodes[id].args.iter_mut().zip(&cut.axes) {
                    *arg = axis.map_or(arg.clone(), |axis| arg.narrow(axis, kept.start, kept.len()));
                }
                for (value, dim) in dims {
                    program.nodes[value].shape[dim] = kept.len();
                    starts[value].push((dim, kept.start));
                }
            }
        }
        program.nodes[id].args.iter().for_each(|arg| note(&mut read, program, arg));
    }
    for view in program.nodes.iter_mut().flat_map(|node| &mut node.args).chain(&mut program.outputs) {
        for &(dim, start) in &starts[view.node] {
            view.start[dim] -= start;
        }
    }
}

//! A matrix product that is only added into part of an array adds itself there, and is never stored.
//!
//! The gradient of a convolution by its input is such a product, with an entry for every window. Likewise a scatter
//! onto nothing that is only added to another array goes straight there. The gradient of a lookup is such a scatter.

use smallvec::smallvec;

use crate::coverage::Event;
use crate::program::{Access, Elementwise, Fold, Kind, Node, Program, Source, Write};
use crate::thresholds::Thresholds;

pub fn accumulate_products(program: &mut Program, thresholds: &Thresholds) {
    let reads = program.read_counts();
    for id in 0..program.nodes.len() {
        let node = &program.nodes[id];
        let Some(write @ Write { add: true, source: Source::Value, .. }) = node.write() else { continue };
        let (base, value) = (&node.args[0], &node.args[1]);
        let product = &program.nodes[value.node];
        if product.kind != Kind::Product || reads[value.node] > 1 || !value.is_permutation_of(&product.shape) {
            continue;
        }
        // A longer sum would need chunks, which have no place to put their partial results.
        if product.args[0].count() / product.count() <= thresholds.max_unchunked_in_product {
            Event::ProductAccumulated.count();
            let factor = |factor: &Access| value.through_product(factor);
            let args = smallvec![base.clone(), factor(&product.args[0]), factor(&product.args[1])];
            let kind = Kind::Update(Box::new(Write { source: Source::Product, ..write.clone() }));
            (program.nodes[id].kind, program.nodes[id].args) = (kind, args);
        }
    }
}

/// Rewrites `x + scatter(nothing, few)` as `scatter(x, few)`.
pub fn scatter_onto_terms(program: &mut Program, thresholds: &Thresholds) {
    if !program.nodes.iter().any(|node| node.is_indexed() && node.write().is_some()) {
        return;
    }
    let reads = program.read_counts();
    let is_sparse_term = |term: &Access| {
        let node = &program.nodes[term.node];
        let Some(Write { add: true, source: Source::Indexed, .. }) = node.write() else { return false };
        program.scalar(&node.args[0]) == Some(Fold::addition(node.dtype).identity(node.dtype))
            && node.args[1].count() <= node.count() / thresholds.small_part
            && reads[term.node] == 1
            && term.splits_all_of(&node.shape)
    };
    let sparse_term = |sum: &Node| {
        let is_sum = sum.kind == Kind::Map(Elementwise::Binary(Fold::addition(sum.dtype).binary()));
        sum.args.iter().rposition(is_sparse_term).filter(|_| is_sum)
    };
    let sparse_terms: Vec<Option<usize>> = program.nodes.iter().map(sparse_term).collect();
    if sparse_terms.iter().all(Option::is_none) {
        return;
    }
    program.replace_nodes(|program, id, sum| {
        let Some(at) = sparse_terms[id] else { return program.push(sum) };
        Event::ScatterOntoTerm.count();
        let (term, other) = (&sum.args[at], &sum.args[1 - at]);
        let mut scatter = program.nodes[term.node].clone();
        program.nodes[term.node].pinned = false;
        // The scatter may have the sum's dimensions merged.
        scatter.args[0] = other.reshape(&scatter.shape).unwrap_or_else(|| {
            let like = |kind, args| Node { site: sum.site, ..Node::new(kind, sum.dtype, &scatter.shape, args) };
            let undef = program.push(like(Kind::Undef, smallvec![]));
            let write = Write { place: Access { node: 0, ..term.clone() }, add: false, source: Source::Value };
            program.push(like(Kind::Update(Box::new(write)), smallvec![undef, other.clone()]))
        });
        Access { node: program.push(scatter).node, ..term.clone() }
    });
    program.prune();
}

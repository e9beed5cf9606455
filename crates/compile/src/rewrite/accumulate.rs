//! A matrix product that is only added into part of an array adds itself there, and is never stored.
//!
//! The gradient of a convolution by its input is such a product, with an entry for every window.

use smallvec::smallvec;

use crate::coverage::Event;
use crate::program::{Access, Kind, Program, Source, Write};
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

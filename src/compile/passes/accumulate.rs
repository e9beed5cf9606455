//! A matrix product that is only added into part of an array adds itself there, and is never stored.
//!
//! The gradient of a convolution by its input is such a product, with an entry for every window.

use smallvec::smallvec;

use crate::compile::access::Access;
use crate::compile::program::{Kind, Program};

/// A longer sum would need chunks, which have no place to put their partial results.
const DEEPEST: usize = 512;

pub(in crate::compile) fn accumulate_products(program: &mut Program) {
    let mut reads = vec![0; program.nodes.len()];
    program.nodes.iter().flat_map(|node| &node.args).chain(&program.outputs).for_each(|arg| reads[arg.node] += 1);
    for id in 0..program.nodes.len() {
        let node = &program.nodes[id];
        let (Kind::Update { add: true, .. }, [base, value]) = (&node.kind, &node.args[..]) else { continue };
        let product = &program.nodes[value.node];
        if product.kind != Kind::Product || reads[value.node] > 1 || !value.is_permutation_of(&product.shape) {
            continue;
        }
        if product.args[0].count() / product.count() <= DEEPEST {
            let factor = |factor: &Access| value.through_product(factor);
            program.nodes[id].args = smallvec![base.clone(), factor(&product.args[0]), factor(&product.args[1])];
        }
    }
    program.remove_dead_nodes();
}

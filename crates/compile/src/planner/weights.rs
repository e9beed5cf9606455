//! Ranks dimensions as ways to divide work among threads.
//!
//! If all kernels divide the same dimension, each thread reads what it wrote itself. Reading another's results can
//! cost more than the second thread gains.

use smallvec::SmallVec;

use crate::program::{Classes, Program};

/// For each dimension of a value, the bytes of all the values that have it too.
pub type Weights = SmallVec<[u64; 4]>;

/// The weights of each node's own dimensions. A leading one, which is where `vmap` puts its batch, counts double.
pub fn weights(program: &Program) -> Vec<Weights> {
    let classes = Classes::of(program, |_, reader| reader.is_computed());
    let mut weights = vec![0_u64; classes.count()];
    for (id, node) in program.nodes.iter().enumerate().filter(|(_, node)| node.is_computed()) {
        let bytes = (node.count() as u64).saturating_mul(node.dtype.size_in_bytes() as u64);
        let dims = &classes.of_node(id)[..node.shape.len()];
        for &class in dims.iter().chain(dims.first()) {
            weights[class] = weights[class].saturating_add(bytes);
        }
    }
    let of_node =
        |(id, rank): (usize, usize)| classes.of_node(id)[..rank].iter().map(|&class| weights[class]).collect();
    program.nodes.iter().map(|node| node.shape.len()).enumerate().map(of_node).collect()
}

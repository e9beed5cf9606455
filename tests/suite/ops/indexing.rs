//! Indexing by tensors.

use gradstack::ErrorKind;
use gradstack::prelude::*;

use crate::common::{assert_close, assert_raises};

#[test]
fn a_table_of_indices_reads_like_numpy() {
    let (nodes, edges) = (tensor![[0.0, 0.0], [3.0, 4.0], [3.0, 0.0]], tensor![[0_i64, 1], [1, -1]]);
    let length = |nodes: &Tensor| nodes.index(&[&edges]).diff(1).norm_dim(-1).sum();
    assert_close(&jit(grad(length)).call(&nodes), &tensor![[-0.6, -0.8], [0.6, 1.8], [0.0, -1.0]]);
    assert_eq!(catch(|| nodes.index(&[&tensor![3_i64]])).unwrap_err().kind(), ErrorKind::Index);
}

#[test]
fn an_index_error_names_the_index_as_written_and_its_dimension() {
    let x = Tensor::zeros([2, 3], DType::F64);
    assert_eq!(tensor![10, 20, 30].at(tensor![[2], [-3]]), tensor![[30], [10]]);
    let pick = |i: &Tensor, j: &Tensor| x.index(&[i, j]);
    // Flattened, this pair would be in range.
    let (i, j) = (tensor![1], tensor![-4]);
    assert_raises(ErrorKind::Index, &["index -4", "dimension 1, of size 3"], || pick(&i, &j));
    assert_raises(ErrorKind::Index, &["index -4"], || jit(pick).call(&i, &j));
    assert_raises(ErrorKind::DType, &["a mask is no index"], || x.at(tensor![true, false]));
    assert_raises(ErrorKind::Index, &["index -3"], || x.dynamic_slice(&[&Tensor::scalar(-3)], [1]));
}

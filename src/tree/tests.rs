use std::collections::HashMap;

use super::*;
use crate::{DType, ErrorKind, catch, tensor};

#[derive(Tree)]
struct Layer<B> {
    weight: Tensor,
    #[tree(frozen)]
    bias: B,
    #[tree(static)]
    rate: f64,
}

#[derive(Tree)]
enum Net<T> {
    Empty,
    Stack { layers: Vec<T> },
    Residual(Box<Net<T>>, usize),
}

fn layer(rate: f64) -> Layer<Option<Tensor>> {
    Layer { weight: Tensor::scalar(1.0), bias: Some(Tensor::scalar(2.0)), rate }
}

fn net(rates: &[f64]) -> Net<Layer<Option<Tensor>>> {
    Net::Residual(Box::new(Net::Stack { layers: rates.iter().copied().map(layer).collect() }), 3)
}

#[test]
fn leaves_know_their_places() {
    let arguments = (Tensor::scalar(0.0), net(&[0.5]));
    assert_eq!(paths(&arguments), ["0", "1.0.layers[0].weight", "1.0.layers[0].bias"]);
    assert_eq!(argument_paths(&arguments)[..2], ["argument 0", "argument 1, 0.layers[0].weight"]);
    assert_eq!(frozen(&arguments), [false, false, true]);
    assert_eq!(leaf_steps(&arguments)[2], [1, 0, 0, 0, 1]);
    assert_eq!([&[][..], &[0], &[1, 0, 0, 0]].map(|at| child_counts(&arguments, at)), [Some(2), None, Some(3)]);
    assert_eq!(paths(&Tensor::scalar(0.0)), [""]);
}

#[test]
fn hash_maps_go_in_key_order() {
    let numbered: HashMap<_, _> = (0..20i64).map(|key| (key, Tensor::scalar(key))).collect();
    assert_eq!(numbered.leaves(), (0..20i64).map(Tensor::scalar).collect::<Vec<_>>());
    assert_eq!(with_leaves(&skeleton(&numbered), numbered.leaves()), numbered);
    assert_eq!(paths(&HashMap::from([("map".to_string(), numbered)]))[7], "map[7]");
}

#[test]
fn a_difference_is_named_with_both_sides() {
    let message = |a, b| check_structure(&a, &b).unwrap_err().to_string();
    assert!(message(net(&[0.5]), net(&[0.25])).ends_with("`0.layers[0].rate`: expected 0.5, but found 0.25"));
    assert!(message(net(&[0.5]), net(&[])).ends_with("`0.layers`: expected 1 entry, but found 0 entries"));
    assert!(message(net(&[]), Net::Empty).ends_with("expected the variant Residual, but found the variant Empty"));
    assert!(net(&[f64::NAN]).same_structure(&net(&[f64::NAN])));

    let error = check_types(&layer(0.5), &Layer { weight: Tensor::scalar(1i64), ..layer(0.5) }).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DType);
    assert_eq!(error.to_string(), "expected f64[] at `weight`, but found i64[]");
}

#[test]
fn nesting_skips_auxiliary_outputs() {
    let output = (layer(0.5), Aux(Tensor::scalar(7.0)), 3);
    let mut flags = Vec::new();
    output.nested_leaves(&mut flags);
    assert_eq!(flags, [true, true, false]);
    let (blocks, auxiliary, ()) = output.nest(&mut |leaf| (leaf.clone(),));
    assert_eq!(blocks, [(Tensor::scalar(1.0),), (Tensor::scalar(2.0),)]);
    assert_eq!(auxiliary, Tensor::scalar(7.0));
}

#[test]
fn raveling_keeps_shapes_and_dtypes() {
    let tree = (tensor![[1.5_f32], [2.0]], Tensor::zeros([0, 2], DType::F64), Tensor::scalar(3_i64));
    assert_eq!(tree.ravel(), tensor![1.5, 2.0, 3.0]);
    assert_eq!(tree.unravel(&tree.ravel()), tree);
    let with_key = (tensor![0.5], Tensor::scalar(i64::MAX - 1));
    assert_eq!(with_key.unravel(&with_key.ravel()), with_key);
    assert_eq!(tree.0.ravel(), tensor![1.5_f32, 2.0]);
    assert_eq!(Vec::<Tensor>::new().unravel(&().ravel()), []);
    let error = catch(|| tree.unravel(&tensor![1.0])).unwrap_err();
    assert!(error.to_string().starts_with("unravel(f64[1]): the tree takes a vector of 3 elements"), "{error}");
}

//! What a user of JAX or PyTorch writes first.

use gradstack::ErrorKind;
use gradstack::prelude::*;

use crate::common::{assert_close, assert_raises};

#[test]
fn integers_stand_on_either_side() {
    let bits = tensor![0_i64, 1, 3];
    assert_eq!(1 - 2 * &bits, tensor![1_i64, -1, -5]);
    assert_eq!(&bits % 2, tensor![0_i64, 1, 1]);
    assert_eq!((0.5 * &bits).sum() + (2 * &bits).sum(), Tensor::scalar(10.0));
}

#[test]
fn lists_hold_tensors_or_references() {
    let (a, b) = (tensor![1.0], tensor![2.0]);
    assert_eq!(Tensor::cat(&[&a, &b], 0), tensor![1.0, 2.0]);
    assert_eq!(Tensor::stack(&[&a, &b], 0), Tensor::stack(&[a.clone(), b.clone()], 0));
    assert_eq!(einsum("i,i->", &[a, b]), Tensor::scalar(2.0));
}

#[test]
fn rusts_own_collections_and_sizes_convert() {
    let n: usize = 3;
    assert_eq!(Tensor::from(vec![0.0, 1.0]), tensor![0.0, 1.0]);
    assert_eq!((0..n).map(|k| k as f64).collect::<Tensor>(), tensor![0.0, 1.0, 2.0]);
    assert_eq!(Tensor::arange(0..n), Tensor::arange(0..3));
}

#[test]
fn a_state_is_taken_apart() {
    let rotate = |y: &Tensor| {
        let [position, velocity] = y.unpack();
        Tensor::stack(&[velocity, -position], 0)
    };
    assert_eq!(jacfwd(rotate).call(&tensor![1.0, 2.0]), tensor![[0.0, 1.0], [-1.0, 0.0]]);
    assert!(catch(|| rotate(&tensor![1.0, 2.0, 3.0])).is_err());
}

#[test]
fn masks_and_integers_have_means_and_products() {
    assert_eq!(tensor![true, false, true, true].mean().item::<f64>(), 0.75);
    let table = tensor![[1.0_f32, 2.0], [3.0, 4.0]];
    assert_eq!(tensor![1_i64].one_hot(2).matmul(&table), tensor![[3.0_f32, 4.0]]);
    assert_eq!(table.matmul(&tensor![false, true]), tensor![2.0_f32, 4.0]);
}

/// A float that comes from Rust's numbers, masks and integers alone takes the dtype of the tensor that it meets.
#[test]
fn plain_numbers_do_not_turn_a_model_to_f64() {
    let hidden =
        |x: &Tensor, mask: &Tensor| x + (1.0 - mask) * -1e9 + mask.if_else(0.0, -1.0) + Tensor::arange(0..2) * 0.5;
    let (x, mask) = (tensor![1.0_f32, 0.0], tensor![true, false]);
    assert_eq!(hidden(&x, &mask), tensor![1.0_f32, -1e9]);
    assert_eq!(jit(hidden).call(&x, &mask), hidden(&x, &mask));
    assert_eq!(vmap(hidden).in_dims((None, 0)).call(&x, &mask.unsqueeze(0)).at(0), hidden(&x, &mask));
    assert_eq!(mask.if_else(0.0, 0.1).to_vec::<f64>(), [0.0, 0.1]);
    assert!(catch(|| &x + tensor![1.0, 2.0]).is_err());
}

#[test]
fn trees_and_keys_need_no_further_import() {
    let pair = (tensor![3.0], tensor![4.0]);
    assert_close(&pair.norm(), &Tensor::scalar(5.0));
    let keys = Key::new(0).split(4);
    let each = vmap(|key: &Key| key.normal([2], DType::F64)).call(&keys);
    assert_eq!(keys.at(2).normal([2], DType::F64), each.at(2));
    assert_close(&laplacian(|x: &Tensor| x.square().sum()).call(&tensor![1.0, 2.0]), &Tensor::scalar(4.0));
}

#[test]
fn very_small_and_large_numbers_print_short() {
    let text = tensor![1e-30, 2.5e40].to_string();
    assert!(text.contains("1e-30") && text.contains("2.5e40"), "{text}");
}

#[test]
fn integers_shift() {
    let bits = tensor![13, -13];
    assert_eq!((&bits >> 2, &bits << 1), (tensor![3, -4], tensor![26, -26]));
    assert_eq!(1 << tensor![0, 3], tensor![1, 8]);
    assert_eq!(7 % tensor![4, -4], tensor![3, -1]);
}

#[test]
fn a_literal_holds_tensors_and_numbers() {
    let rotation = |t: &Tensor| tensor![[t.cos(), -t.sin(), 0], [t.sin(), t.cos(), 1.0]];
    assert_eq!(jacfwd(rotation).call(&Tensor::scalar(0.0_f32)), tensor![[0.0_f32, -1.0, 0.0], [1.0, 0.0, 0.0]]);
    let row = tensor![1, 2];
    assert_eq!(tensor![&row, 7, row], tensor![[1, 2], [7, 7], [1, 2]]);
    assert_eq!((tensor![1, 0.5].dtype(), tensor![0.1, 0.5_f32].dtype()), (DType::F64, DType::F32));
    assert_raises(ErrorKind::Shape, &["differ in shape"], || tensor![tensor![1], tensor![1, 2]]);
    assert_raises(ErrorKind::DType, &["differ in dtype"], || tensor![tensor![1.0], tensor![1.0_f32]]);
}

#[test]
fn an_ellipsis_stands_for_the_other_dimensions() {
    let mut x = Tensor::arange(0..24).reshape([2, 3, 4]);
    assert_eq!(x.slice(s![..., 1]), x.slice(s![.., .., 1]));
    assert_eq!(x.slice(s![1, ..., ..;2, gradstack::ndarray::NewAxis]), x.slice(s![1, .., ..;2]).unsqueeze(-1));
    assert_eq!((x.slice(s![...]), x.slice(s![0, 1, ..., 2])), (x.clone(), Tensor::scalar(6)));
    x.slice_mut(s![..., 0]).assign(0);
    assert_eq!(x.select(-1, 0).sum(), Tensor::scalar(0));
    assert_raises(ErrorKind::Dim, &["4 dimensions"], || x.slice(s![0, 0, ..., 0, 0]));
}

#[test]
fn a_count_of_steps_may_be_a_tensor() {
    let power = |x: &Tensor, n: &Tensor| for_loop(n, &x.ones_like(), |_, y| y * x);
    let slopes = jit(vmap(grad(power)).in_dims((None, 0)));
    assert_eq!(slopes.call(&Tensor::scalar(2.0), &tensor![-1, 0, 1, 3]), tensor![0.0, 0.0, 1.0, 12.0]);
    assert_raises(ErrorKind::DType, &["not i64"], || power(&tensor![1.0], &Tensor::scalar(2.0)));
}

#[test]
fn a_number_in_a_carry_is_told_to_be_a_tensor() {
    let count = || for_loop(2, &(tensor![1.0], 0), |_, (x, n)| (x * 2.0, n + 1));
    assert_raises(ErrorKind::Shape, &["expected 0, but found 1", "Tensor::scalar(0)"], count);
}

#[derive(Tree)]
#[tree(blocks = LineOf)]
struct Line {
    slope: Tensor,
    #[tree(static)]
    power: f64,
    offsets: Vec<Tensor>,
}

#[test]
fn a_hessian_keeps_the_names_of_fields() {
    let line = Line { slope: Tensor::scalar(3.0), power: 2.0, offsets: vec![Tensor::scalar(5.0)] };
    let h: LineOf<Line> = jit(hessian(|line: &Line| line.slope.pow(line.power) * &line.offsets[0])).call(&line);
    assert_eq!([&h.slope.slope, &h.slope.offsets[0], &h.offsets[0].slope].map(Tensor::item::<f64>), [10.0, 6.0, 6.0]);
}

#[test]
fn the_laplacian_gives_the_value_and_the_gradient_too() {
    let f = |x: &(Tensor, Tensor)| (x.0.sin() * x.1.sum(), x.1.square().sum(), Tensor::scalar(1.0), Aux(&x.0 + 1.0));
    let x = (Tensor::linspace(0.0, 1.0, 40), tensor![[1.0, 2.0]]);
    let found = jit(laplacian(f).with_value_and_gradient()).call(&x);
    let expected = (f(&x), jacfwd(f).call(&x), laplacian(f).call(&x));
    found.leaves().iter().zip(expected.leaves()).for_each(|(a, b)| assert_close(a, &b));
}

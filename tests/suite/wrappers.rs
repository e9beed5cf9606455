//! Users' own tensor types.

use gradstack::modes::{OpLog, with_mode};
use gradstack::{ErrorKind, Op, Result, Wrapper, prelude::*};

use crate::common::{assert_close, assert_raises};

/// `scale * values`. Its sum scales once, where the dense form would scale every element.
#[derive(Tree)]
pub struct Scaled {
    pub values: Tensor,
    pub scale: Tensor,
    pub unit: String,
}

impl Wrapper for Scaled {
    fn shape(&self) -> Vec<usize> {
        self.values.shape().to_vec()
    }
    fn dtype(&self) -> DType {
        self.values.dtype()
    }
    fn to_dense(&self) -> Tensor {
        &self.values * &self.scale
    }
    fn dispatch(&self, op: &Op, _: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        Ok(match op.name() {
            "sum" => Some(vec![op.apply(std::slice::from_ref(&self.values))?.remove(0) * &self.scale]),
            "neg" => Some(vec![Tensor::wrap(Self { scale: -&self.scale, ..self.map_leaves(Tensor::clone) })]),
            "sqrt" => Some(vec![self.scale.clone()]),
            _ => None,
        })
    }
    fn rewrap(&self, dense: &Tensor) -> Option<Self> {
        Some(Self { values: dense / &self.scale, ..self.map_leaves(Tensor::clone) })
    }
}

pub fn scaled(values: Tensor, scale: &Tensor, unit: &str) -> Tensor {
    Tensor::wrap(Scaled { values, scale: scale.clone(), unit: unit.into() })
}

fn example() -> Tensor {
    scaled(tensor![1.0, 2.0, 3.0], &Tensor::scalar(2.0), "m")
}

#[test]
fn the_handler_decides_and_the_dense_form_does_the_rest() {
    assert_eq!((example().sum(), example() + 1.0), (Tensor::scalar(12.0), tensor![3.0, 5.0, 7.0]));
    assert_eq!((-example()).as_wrapper::<Scaled>().unwrap().scale, Tensor::scalar(-2.0));
    assert_eq!(example().to_vec::<f64>(), [2.0, 4.0, 6.0]);
    assert_raises(ErrorKind::Shape, &["the wrapper Scaled", "sqrt"], || example().sqrt());
}

#[test]
fn transforms_work_through_a_wrapper_and_its_inner_tensors() {
    assert_close(&grad(|x: &Tensor| x.square().sum()).call(&example()), &tensor![4.0, 8.0, 12.0]);
    assert_close(&vmap(Tensor::square).call(&example()), &tensor![4.0, 16.0, 36.0]);

    let by_scale = |s: &Tensor| (-scaled(tensor![1.0, 2.0], s, "m") * s).sum() + scaled(tensor![5.0], s, "m").sum();
    assert_close(&vmap(grad(by_scale)).call(&tensor![1.0, 2.0]), &tensor![-1.0, -7.0]);
    let returned = vmap(|s: &Tensor| scaled(tensor![1.0, 2.0], s, "m")).call(&tensor![1.0, 3.0]);
    assert_close(&returned, &tensor![[1.0, 2.0], [3.0, 6.0]]);
    let in_loop =
        |s: &Tensor| for_loop(2, &scaled(tensor![1.0], s, "m"), |_, x| x * scaled(tensor![1.0], s, "m")).sum();
    assert_close(&grad(in_loop).call(&Tensor::scalar(2.0)), &Tensor::scalar(12.0));
}

#[test]
fn a_graph_holds_what_the_handler_computed() {
    let graph = trace(|x: &Tensor| (x.sum(), -x)).call(&example());
    assert!(!graph.to_string().contains("f64[3] = mul"), "{graph}");
    let results = graph.run(&[scaled(tensor![1.0, 1.0, 1.0], &Tensor::scalar(5.0), "m")]).unwrap();
    assert_eq!(results[0], Tensor::scalar(15.0));
    assert_eq!(results[1].as_wrapper::<Scaled>().unwrap().scale, Tensor::scalar(-5.0));
    let other_unit = scaled(tensor![1.0, 1.0, 1.0], &Tensor::scalar(5.0), "s");
    assert_eq!(graph.run(&[other_unit]).unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn modes_run_before_wrappers() {
    let (log, x) = (OpLog::default(), example());
    with_mode(log.clone(), || -x);
    assert_eq!(log.lines(), ["neg(f64[3]) -> f64[3]"]);
}

#[test]
fn views_and_writes_keep_the_type_and_value_semantics() {
    let before = example();
    let mut after = before.clone();
    after.slice_mut(s![0]).assign(10.0);
    let tail = after.slice(s![1..]);
    assert!(after.as_wrapper::<Scaled>().is_some() && tail.as_wrapper::<Scaled>().is_some());
    assert_eq!([before, after, tail], [tensor![2.0, 4.0, 6.0], tensor![10.0, 4.0, 6.0], tensor![4.0, 6.0]]);
}

#[test]
fn mapping_the_inner_tensors_checks_the_shape() {
    assert!(example().inner_tensors().unwrap().keys().eq(["values", "scale"]));
    assert_eq!(example().map_inner(|_, inner| inner * 2.0), tensor![8.0, 16.0, 24.0]);
    assert_raises(ErrorKind::Shape, &["Scaled", "[3]"], || example().map_inner(|_, inner| inner.sum()));
}

#[test]
fn storage_size_is_that_of_the_whole_buffer() {
    let x = tensor![1.0, 2.0, 3.0, 4.0];
    assert_eq!([x.slice(s![1..]), x.expand([9, 4]), example()].map(|x| x.storage_size()), [32; 3]);
}

//! What holds without a GPU. `tests/devices` has the rest.

use gradstack::{Device, ErrorKind, prelude::*};

#[test]
fn a_move_to_the_cpu_changes_nothing_under_any_transform() {
    let (f, x) = (|x: &Tensor| x.to_device(Device::cpu()).square().sum(), tensor![1.0, 2.0]);
    assert_eq!((x.device(), Device::all()[0]), (Device::cpu(), Device::cpu()));
    assert_eq!(jit(vmap(grad(f))).call(&x), tensor![2.0, 4.0]);
    assert_eq!(laplacian(f).call(&x), Tensor::scalar(4.0));
}

#[test]
fn a_device_that_the_machine_lacks_is_an_error_that_says_why() {
    let lacking = "opencl:200".parse::<Device>().unwrap_err();
    assert_eq!(lacking.kind(), ErrorKind::Device);
    let advice = if cfg!(feature = "opencl") { "opencl:200" } else { "feature" };
    assert!(lacking.to_string().contains(advice), "{lacking}");
    assert!("tpu".parse::<Device>().unwrap_err().to_string().contains("write `cpu`, `cuda`, `opencl`"));
}

#[test]
fn a_saved_graph_keeps_its_moves() -> gradstack::Result<()> {
    let x = tensor![1.0, 2.0];
    let graph = trace(|x: &Tensor| x.to_device(Device::cpu()) * 2.0).call(&x);
    let loaded = gradstack::Graph::from_bytes(&graph.to_bytes()?)?;
    assert!(loaded.to_string().contains("to_device"), "{loaded}");
    assert_eq!(loaded.run(&[x])?, [tensor![2.0, 4.0]]);
    Ok(())
}

//! This test needs a process of its own, in which nothing else has used rayon.

use gradstack::prelude::*;

#[test]
fn small_work_leaves_the_global_pool_for_the_user_to_build() {
    let a = tensor![[2.0, 1.0], [1.0, 3.0]];
    let f = |a: &Tensor| a.matmul(a).inv().sin().index_select(0, &tensor![1]).sort(1, true).0.sum();
    assert!(grad(f).call(&a).isfinite().all().item::<bool>());
    assert!(jit(grad(f)).call(&a).isfinite().all().item::<bool>());
    rayon::ThreadPoolBuilder::new().build_global().unwrap();
}

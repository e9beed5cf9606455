//! Branches and loops in compiled code: in shards of a batch, nested, forwards and in reverse.

use gradstack::{ErrorKind, prelude::*};

use super::{FLOATS, check, normal};
use crate::common::{assert_close, assert_raises};

const ON_ITS_OWN: &str = "each shard on its own";

/// Newton's method for the cube root, with a line search inside.
fn cube_root(a: &Tensor) -> Tensor {
    let miss = |x: &Tensor| (x.pow(3) - a).abs();
    let step = |x: &Tensor| {
        let full = (x.pow(3) - a) / (3.0 * x.square());
        x - while_loop(&full, |step| miss(&(x - step)).gt(miss(x)), |step| step / 2.0)
    };
    while_loop(&a.ones_like(), |x| miss(x).gt(1e-3), step)
}

#[test]
fn each_shard_of_a_batch_runs_a_whole_solver() {
    for (dtype, size) in FLOATS.into_iter().flat_map(|dtype| [16, 17, 33, 100, 1001].map(|size| (dtype, size))) {
        let plan = check(&[normal(1, &[size], dtype).exp()], &|x| vmap(grad_and_value(cube_root)).call(&x[0]).leaves());
        assert!(plan.contains(ON_ITS_OWN) && !plan.contains("eager") && !plan.contains("gather"), "{plan}");
    }
}

#[test]
fn a_solver_of_scalars_has_no_step_outside_its_kernels() {
    let plan = check(&[Tensor::scalar(70.0)], &|x| grad_and_value(cube_root).call(&x[0]).leaves());
    assert!(!plan.contains("eager"), "{plan}");
}

#[test]
fn shards_add_up_the_gradient_of_what_they_share() {
    let inputs = [normal(1, &[5, 5], DType::F64) / 3.0, normal(2, &[70, 9, 5], DType::F64)];
    let plan = check(&inputs, &|x| {
        let last =
            |w: &Tensor, series: &Tensor| scan(&series.at(0), series, |h, x| ((w.matmul(h) + x).tanh(), ())).0.sum();
        vec![grad(|w: &Tensor| vmap(last).in_dims((None, 0)).call(w, &x[1]).square().sum()).call(&x[0])]
    });
    assert_eq!(plan.matches(ON_ITS_OWN).count(), 2, "{plan}");
}

#[test]
fn examples_that_mix_are_not_cut_apart() {
    let steps: [fn(&Tensor, &Tensor) -> Tensor; 6] = [
        |i, y| y.sin().scatter(0, &i.unsqueeze(0), &tensor![1.0]),
        |_, y| y - y.mean(),
        |_, y| y.flip(0) * 0.5 + y.sin(),
        |_, y| y * y.argmax().to_dtype(DType::F64).cos(),
        |_, y| y.index_select(0, &y.gt(0.0).to_dtype(DType::I64)) + y,
        |_, y| cond(&y.gt(2.0).any(), || y * 0.5, || y + 0.3),
    ];
    for step in steps {
        let plan = check(&[normal(1, &[200], DType::F64)], &|x| vec![for_loop(4, &x[0], step)]);
        assert!(!plan.contains(ON_ITS_OWN), "{plan}");
    }
}

#[test]
fn a_guard_still_guards_in_a_shard() {
    let (table, index) = (normal(1, &[40], DType::F64), Tensor::arange(0..100) - 30);
    let look_up = |table: &Tensor, i: &Tensor| table.index_select(0, &i.unsqueeze(0)).at(0);
    let plan = check(&[table.clone(), index.clone()], &|x| {
        let guarded = |i: &Tensor| cond(&(i.ge(0) & i.lt(40)), || look_up(&x[0], i), || x[0].sum());
        let to_the_end = |i: &Tensor| {
            while_loop(&(i.abs(), x[0].at(0)), |(i, _)| i.lt(40), |(i, sum)| (i + 1, sum + look_up(&x[0], i))).1
        };
        let to_zero = |i: &Tensor| cond(&i.ge(0), || while_loop(i, |i| i.not_equal(0), |i| i - 1), || i.clone());
        vmap(|i: &Tensor| (guarded(i), to_the_end(i), to_zero(i))).call(&x[1]).leaves()
    });
    assert!(plan.contains(ON_ITS_OWN), "{plan}");

    let careless = |i: &Tensor| cond(&i.ge(0), || look_up(&table, i), || table.sum());
    assert_raises(ErrorKind::Index, &["index 40"], || jit(vmap(careless)).call(&index));
}

#[test]
fn solves_and_nested_batches_run_in_shards() {
    let inputs =
        [normal(1, &[20, 10, 10], DType::F64) + 6.0 * Tensor::eye(10, DType::F64), normal(2, &[20, 3, 10], DType::F64)];
    let plan = check(&inputs, &|x| {
        let shrink = |a: &Tensor, b: &Tensor| while_loop(b, |b| b.norm().gt(0.01), |b| a.solve(b));
        vec![vmap(vmap(shrink).in_dims((None, 0))).call(&x[0], &x[1])]
    });
    assert!(plan.contains(ON_ITS_OWN), "{plan}");
}

#[test]
fn a_loop_drops_the_carries_and_outputs_that_nothing_reads() {
    let plan = check(&[normal(1, &[5], DType::F64)], &|x| {
        let step = |(a, b): &(Tensor, Tensor), x: &Tensor| ((a.sin() + x, b.tanh() + a), x.exp());
        vec![scan(&(x[0].at(0), x[0].at(1)), &x[0], step).0.0]
    });
    assert!(!plan.contains("tanh") && !plan.contains("exp"), "{plan}");
}

#[test]
fn a_loop_writes_to_its_carry_in_place() {
    let plan = check(&[normal(1, &[1000], DType::F64)], &|x| {
        let write =
            |i: &Tensor, y: &Tensor| y.scatter(0, &(i + 1).unsqueeze(0), &y.index_select(0, &i.unsqueeze(0)).sin());
        vec![for_loop(20, &x[0], write)]
    });
    let body = plan.lines().filter(|line| line.starts_with("        "));
    assert!(body.clone().count() > 0 && body.clone().all(|line| !line.contains("1000")), "{plan}");
}

#[test]
fn a_profile_gives_each_steps_line_and_how_often_it_ran() {
    let (f, line) = (jit(|x: &Tensor| for_loop(7, x, |_, y| y.polygamma(13) + y.mean())), line!());
    let profile = f.profile(&(Tensor::ones([64], DType::F64),)).to_string();
    let step = profile.lines().find(|step| step.contains("not vectorised: polygamma")).expect(&profile);
    assert!(step.contains(&format!("loops.rs:{line}")) && step.contains(" 7 "), "{profile}");
}

#[test]
fn a_compiled_loop_may_read_an_empty_argument() {
    // A problem that happens to have no constraints.
    let descend = jit(|x: &Tensor, constraints: &Tensor| {
        for_loop(3, x, |_, x| x * 0.5 - constraints.matmul(x).relu().matmul(constraints))
    });
    assert_close(&descend.call(&tensor![8.0, 16.0], &Tensor::zeros([0, 2], DType::F64)), &tensor![1.0, 2.0]);
}

//! Ranks that compute different things between collectives still meet.

use gradstack::prelude::*;
use gradstack::{Context, ErrorKind, Result, Setup, callback};
use gradstack_mpi::Communicator;

use crate::common::{ENCLOSURES, Map, assert_close, assert_raises, normal};
use crate::derivatives::{FURTHER, UP_TO_SECOND};
use crate::launch::on_ranks;

/// How many messages `f` takes.
fn messages<T>(world: Communicator, f: impl FnOnce() -> T) -> u64 {
    let before = world.messages();
    f();
    world.messages() - before
}

/// Rank 0 alone has a variable, and rank 1 alone uses it. Rank 2 passes a constant, and drops the result.
#[test]
fn a_rank_without_a_tangent_or_cotangent_takes_part() {
    on_ranks(&[3], |world| {
        let (rank, nothing) = (world.rank(), Tensor::zeros([2], DType::F64));
        let (x, v) = (normal(0, &[3, 2]), normal(1, &[3, 2]));
        let alone = |x: &Tensor| Tensor::stack(&[nothing.clone(), x.at(0).sin().exp(), nothing.clone()], 0);
        let f = |x: &Tensor| {
            let shared = world.broadcast(&if rank == 0 { x.sin() } else { nothing.clone() }, 0);
            if rank == 1 { shared.exp() } else { nothing.clone() }
        };
        // Under `vmap` the value itself would be a batch on one rank alone.
        for (inside, enclose) in ENCLOSURES.into_iter().filter(|(name, _)| *name != "vmap") {
            for (derived, derive) in UP_TO_SECOND.iter().chain(&FURTHER).filter(|(name, _)| *name != "vmap of grad") {
                let found = derive(&|x| enclose(&f, x), &x.at(rank), &v.at(rank));
                assert_close(&format!("{derived} in {inside}"), &found, &derive(&alone, &x, &v).at(rank));
            }
            let (own, loss) = (x.at(rank), |x: &Tensor| enclose(&f, x).sum());
            let expected = hessian(|x: &Tensor| alone(x).sum()).call(&x).sum_dim(2).at(rank);
            assert_close(inside, &hessian(loss).call(&own), &expected);
        }
    });
}

#[test]
fn a_compiled_way_back_gives_what_only_other_ranks_asked_for() {
    on_ranks(&[2], |world| {
        let both = jit(|(a, b): &(Tensor, Tensor)| (world.all_sum(&a.square()), world.all_sum(&b.pow(3))));
        let loss = |pair: &(Tensor, Tensor)| both.call(pair).leaves().remove(world.rank());
        let gradients = grad(loss).call(&(Tensor::scalar(3.0), Tensor::scalar(2.0)));
        assert_eq!(gradients, (Tensor::scalar(6.0), Tensor::scalar(12.0)));
    });
}

#[test]
fn nothing_is_dropped_shared_moved_or_repeated() {
    on_ranks(&[2], |world| {
        let (rank, x) = (world.rank(), tensor![1.0, 2.0]);

        let unread = |x: &Tensor| [world.all_sum(x), x.clone()][rank].clone();
        assert_eq!(messages(world, || jit(unread).call(&x)), 1);

        let twins = |x: &Tensor| world.all_sum(x) + world.all_sum(&if rank == 0 { x.clone() } else { -x });
        assert_eq!(jit(twins).call(&x), 2.0 * &x);

        let invariant = |x: &Tensor| for_loop(3, x, |_, y| y + world.all_sum(if rank == 0 { x } else { y }));
        assert_eq!(messages(world, || jit(invariant).call(&x)), 3);

        // Each rank needs the other result first.
        let crossed = |x: &Tensor| {
            let sums = [world.all_sum(x), world.all_sum(&(10.0 * x))];
            sums[rank].exp().log().sum() * 0.0 + &sums[1 - rank]
        };
        assert_close("order", &jit(crossed).call(&x), &(&x * [20.0, 2.0][rank]));

        // A masked NaN refutes the first plan on rank 1 alone, between two collectives.
        let slope = grad(|x: &Tensor| x.gt(0.0).if_else(x.sqrt(), 0.0).sum());
        let restarting = jit(|x: &Tensor| (world.all_sum(x), world.all_sum(&slope.call(x))));
        let own = tensor![4.0, [1.0, -1.0][rank]];
        assert_eq!(restarting.call(&own), (tensor![8.0, 0.0], tensor![0.5, 0.5]));
        assert_eq!(messages(world, || restarting.call(&own)), 2);

        // A batch that is large enough to be cut into tiles.
        let (w, batch) = (normal(0, &[32, 32]), normal(1, &[4096, 32]));
        let layer = |x: &Tensor| world.all_sum(&w.matmul(x).tanh()).square().sum();
        assert_eq!(messages(world, || jit(vmap(layer)).call(&batch)), 1);
        assert_eq!(messages(world, || jit(vmap(grad(layer))).call(&batch)), 2);
        assert_eq!(messages(world, || vmap(vmap(layer)).call(&batch.narrow(0, 0, 6).reshape([2, 3, 32]))), 1);
        assert_eq!(messages(world, || trace(layer).call(&batch.at(0))), 0);
    });
}

/// The identity, with the gradients of all ranks summed.
struct SumGradient(Communicator);

impl Function for SumGradient {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = ();
    const GENERATE_VMAP_RULE: bool = true;
    const IS_COLLECTIVE: bool = true;

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }
    fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}
    fn backward(&self, _: &Context<()>, grad: &Tensor) -> Result<Tensor> {
        Ok(self.0.all_sum(grad))
    }
}

#[test]
fn a_collective_rule_of_the_user_runs_on_every_rank() {
    on_ranks(&[2], |world| {
        let f = |x: &Tensor| [SumGradient(world).apply(x).square(), x.zeros_like()][world.rank()].clone();
        for (inside, enclose) in ENCLOSURES.into_iter().filter(|(name, _)| *name != "vmap") {
            let slope = grad(|x: &Tensor| enclose(&f, x)).call(&Tensor::scalar(3.0));
            assert_close(inside, &slope, &Tensor::scalar(6.0));
        }
    });
}

#[test]
fn a_condition_that_differs_by_example_is_refused() {
    on_ranks(&[2], |world| {
        let (xs, shared) = (tensor![1.0, -1.0], Tensor::scalar(2.0));
        let programs: [Map; 5] = [
            &|x| cond(&x.gt(0.0), || world.all_sum(x), || x.clone()),
            &|x| cond(&x.gt(0.0), || x.clone(), || x * world.all_sum(&shared)),
            &|x| cond(&x.gt(0.0), || for_loop(2, x, |_, y| y + world.shift(&shared, 1)), || x.clone()),
            &|x| while_loop(x, |y| y.lt(5.0), |y| y + world.all_sum(&shared)),
            &|x| while_loop(x, |y| world.all_max(y).lt(5.0), |y| y + 1.0),
        ];
        for f in programs {
            assert_raises(ErrorKind::Transform, &["differs by example"], || vmap(f).call(&xs));
            assert_raises(ErrorKind::Transform, &["differs by example"], || jit(vmap(grad(f))).call(&xs));
        }
        assert_eq!(world.messages(), 1, "only the last loop's first test, which all examples reach");

        let one_condition = |x: &Tensor| cond(&world.all_sum(&shared).gt(0.0), || world.all_sum(x), || x.clone());
        assert_eq!(vmap(grad(one_condition)).call(&xs), tensor![2.0, 2.0]);

        // A result that is detached is a constant again.
        let doubled = |x: &Tensor| callback(x, x, |x| Ok(x * 2.0));
        let scaled = |x: &Tensor| x * doubled(&world.all_sum(&shared).detach());
        assert_eq!(jvp(scaled, &shared, &shared).1, Tensor::scalar(16.0));
    });
}

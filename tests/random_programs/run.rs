//! Running a body: with the library's control flow, with Rust's own, or with rounding errors added.

use std::sync::Arc;

use gradstack::{Context, Setup, callback, prelude::*, scan_reverse, switch};

use crate::data::{Rng, Tensors, floats, half, indices, re, with_floats};
use crate::program::{Body, Kind, Program, Step, Wrap};

/// How to run a program.
#[derive(Clone, Copy)]
pub struct Way {
    pub dtype: DType,
    pub is_hostile: bool,
    /// With Rust's own loops and branches in place of `vmap`, `scan` and the others.
    pub is_plain: bool,
    /// With rounding errors of this size added, from this seed.
    pub jitter: Option<(f64, u64)>,
}

impl Program {
    pub fn way(&self) -> Way {
        Way { dtype: self.dtype, is_hostile: self.is_hostile, is_plain: false, jitter: None }
    }
}

/// The values that have been computed, by number.
pub type Values = Vec<Option<Tensor>>;

/// A body as a custom function, with the body's own derivatives for rules.
struct Custom(Arc<dyn Fn(&Tensors) -> Tensor + Send + Sync>);

impl Function for Custom {
    type Input = Tensors;
    type Output = Tensor;
    type Saved = Tensors;

    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, xs: &Tensors) -> gradstack::Result<Tensor> {
        Ok(self.0(xs))
    }

    fn setup_context(&self, _: &mut Setup, xs: &Tensors, _: &Tensor) -> Tensors {
        xs.clone()
    }

    fn backward(&self, ctx: &Context<Tensors>, g: &Tensor) -> gradstack::Result<Tensors> {
        let xs = ctx.saved();
        let mut found = vjp(|fs: &Tensors| self.0(&with_floats(xs, fs)), &floats(xs)).1.call(g).into_iter();
        let slope = |x: &Tensor| x.dtype().is_differentiable().then(|| found.next().unwrap());
        Ok(xs.iter().map(slope).map(|slope| slope.unwrap_or_else(Tensor::symbolic_zero)).collect())
    }

    fn jvp(&self, ctx: &Context<Tensors>, ts: &Tensors) -> gradstack::Result<Tensor> {
        let xs = ctx.saved();
        let ts = ts.iter().zip(xs).filter(|(_, x)| x.dtype().is_differentiable()).map(|(t, _)| t.clone()).collect();
        Ok(jvp(|fs: &Tensors| self.0(&with_floats(xs, fs)), &floats(xs), &ts).1)
    }
}

impl Body {
    pub fn run(&self, outer: &Values, args: &[Tensor], way: Way) -> Tensors {
        let mut values = outer.clone();
        self.params.iter().zip(args).for_each(|(&id, arg)| values[id] = Some(arg.clone()));
        for step in &self.steps {
            let args: Tensors = step.args.iter().map(|&id| values[id].clone().unwrap()).collect();
            let outs = step.run(&values, &args, way);
            step.outs.iter().zip(outs).for_each(|(&id, out)| values[id] = Some(out));
        }
        self.results.iter().map(|&id| values[id].clone().unwrap()).collect()
    }
}

impl Step {
    pub fn run(&self, values: &Values, args: &[Tensor], way: Way) -> Tensors {
        match &self.kind {
            Kind::Op(op, rounds) => {
                let out = op(args);
                match way.jitter.filter(|_| *rounds && out.dtype().is_differentiable()) {
                    Some(jitter) => vec![self.jittered(out, args, jitter, way)],
                    None => vec![out],
                }
            }
            Kind::Switch(bodies) => {
                let branches: Vec<_> = bodies.iter().map(|body| move || body.run(values, &[], way)).collect();
                let which = indices(&args[0], bodies.len());
                match bodies.len() {
                    _ if way.is_plain => branches[which.item::<i64>() as usize](),
                    2 => cond(&which.equal(0), branches[0], branches[1]),
                    _ => switch(&which, &branches.iter().map(|f| f as &dyn Fn() -> Tensors).collect::<Vec<_>>()),
                }
            }
            Kind::Scan(body, is_reversed) => body.run_scan(values, args, *is_reversed, way),
            Kind::While(body, most, looks) => body.run_while(values, args, *most, *looks, way),
            Kind::Vmap(body, chunk) => {
                let one = |row: &Tensors| body.run(values, row, way).remove(0);
                let row = |at: usize| one(&args.iter().map(|x| x.at(at)).collect());
                vec![match chunk {
                    _ if way.is_plain => Tensor::stack(&(0..args[0].shape()[0]).map(row).collect::<Tensors>(), 0),
                    Some(chunk) => vmap(one).chunk_size(*chunk).call(&args.to_vec()),
                    None => vmap(one).call(&args.to_vec()),
                }]
            }
            Kind::Wrapped(body, how) => vec![body.run_wrapped(values, &args[0], *how, way)],
        }
    }

    fn jittered(&self, out: Tensor, args: &[Tensor], (size, seed): (f64, u64), way: Way) -> Tensor {
        let mut rng = Rng::of(seed, self.outs[0]);
        let relative = rng.tensor(out.shape(), out.dtype().to_real(), false) * size + 1.0;
        let absolute = rng.tensor(out.shape(), out.dtype(), false) * size;
        // A sum loses the digits of its largest term.
        let terms = args[0].detach().abs().to_dtype(out.dtype().to_real()).nan_to_num(0.0, Some(0.0), None).sum();
        let out = terms.gt(1e9).if_else(&out + &absolute * &terms, &out);
        // What has all but cancelled may be exactly 0 in another order. The first seed tries that.
        if seed == 0 {
            return out.detach().abs().lt((terms + 1.0) * size.abs()).if_else(&out - out.detach(), &out);
        }
        // The zeros of a hostile program stay where they are, but for those that a transform rounds.
        let keeps_zeros = way.is_hostile && !self.text.contains("fft");
        let is_kept = out.equal(0.0) & Tensor::scalar(keeps_zeros);
        is_kept.if_else(&out * &relative, &out * &relative + absolute)
    }
}

impl Body {
    /// The arguments are the carries, and then what is scanned.
    fn run_scan(&self, values: &Values, args: &[Tensor], is_reversed: bool, way: Way) -> Tensors {
        let step = |carries: &Tensors, (x, at): &(Tensor, Tensor)| {
            let mut outs = self.run(values, &[&carries[..], &[x.clone(), at.clone()]].concat(), way);
            let y = outs.pop().unwrap();
            (outs, y)
        };
        let (xs, mut carries) = args.split_last().map(|(xs, carries)| (xs, carries.to_vec())).unwrap();
        let length = xs.size(0).get();
        let counter = match length {
            Some(length) => Tensor::arange(0..length as i64),
            None => Tensor::ones([xs.size(0)], DType::I64).cumsum(0) - 1,
        };
        let (carries, ys) = if let Some(length @ 1..) = length.filter(|_| way.is_plain) {
            let mut ys = vec![xs.clone(); length];
            for at in (0..length).map(|at| if is_reversed { length - 1 - at } else { at }) {
                (carries, ys[at]) = step(&carries, &(xs.at(at), counter.at(at)));
            }
            (carries, Tensor::stack(&ys, 0))
        } else if is_reversed {
            scan_reverse(&carries, &(xs.clone(), counter), step)
        } else {
            scan(&carries, &(xs.clone(), counter), step)
        };
        [carries, vec![ys]].concat()
    }

    /// The arguments are the carries, and then the knob that sets the number of steps.
    fn run_while(&self, values: &Values, args: &[Tensor], most: usize, looks: bool, way: Way) -> Tensors {
        let (knob, carries) = args.split_last().unwrap();
        let steps = indices(knob, most + 1);
        let goes_on = |(at, carries): &(Tensor, Tensors)| match looks {
            true => at.lt(&steps) & !(half(&carries[0]).all() & at.gt(0)),
            false => at.lt(&steps),
        };
        let step = |(at, carries): &(Tensor, Tensors)| {
            (at + 1, self.run(values, &[&carries[..], std::slice::from_ref(at)].concat(), way))
        };
        let mut state = (Tensor::scalar(0_i64), carries.to_vec());
        while way.is_plain && goes_on(&state).item::<bool>() {
            state = step(&state);
        }
        if way.is_plain { state.1 } else { while_loop(&state, goes_on, step).1 }
    }

    fn run_wrapped(&self, values: &Values, x: &Tensor, how: Wrap, way: Way) -> Tensor {
        let open = |x: &Tensor| self.run(values, std::slice::from_ref(x), way).remove(0);
        let closed = || {
            let (captures, size) = (self.captures(), values.len());
            let all: Tensors = captures.iter().map(|&id| values[id].clone().unwrap()).chain([x.clone()]).collect();
            let body = Body { params: [captures, self.params.clone()].concat(), ..self.clone() };
            (all, move |all: &Tensors| body.run(&vec![None; size], all, way).remove(0))
        };
        let custom = || {
            let (all, f) = closed();
            Custom(Arc::new(f)).apply(&all)
        };
        match how {
            Wrap::Grad => grad(|x: &Tensor| re(&open(x)).sum()).call(x),
            Wrap::Jvp => jvp(open, x, x).1,
            // What a custom function keeps absent is its own affair, so it stays in hostile programs.
            Wrap::Custom if !way.is_plain || way.is_hostile => custom(),
            Wrap::Custom => open(x),
            _ if way.is_plain => open(x),
            Wrap::Checkpoint => checkpoint(open).call(x),
            Wrap::CapturingJit => jit(open).call(x),
            Wrap::Jit => {
                let (all, f) = closed();
                jit(f).call(&all)
            }
            Wrap::Callback => {
                let y = open(x);
                let mask = half(&y);
                callback(&mask, &mask, |mask| Ok(mask.clone())).if_else(&y, &y)
            }
        }
    }
}

//! The transforms around a program, and the arguments that they need.

use std::rc::Rc;

use gradstack::prelude::*;

use crate::data::{Rng, Tensors, count, floats, re, with_floats};
use crate::program::{Body, Layer, Program};
use crate::run::{Values, Way};

pub type Map = Rc<dyn Fn(&Tensors) -> Tensors>;

impl Program {
    /// The program under its transforms, and arguments for it.
    pub fn build(&self, way: Way) -> (Map, Tensors) {
        let sample = |id: usize| match &self.samples[id] {
            x if x.dtype().is_differentiable() => x.to_dtype(way.dtype),
            x => x.clone(),
        };
        let mut values: Values = vec![None; self.samples.len()];
        self.constants.iter().for_each(|&(id, _)| values[id] = Some(sample(id)));
        let main = Body { params: self.inputs.clone(), ..self.main.clone() };
        let f: Map = Rc::new(move |xs| main.run(&values, xs, way));
        let xs = self.inputs.iter().map(|&id| sample(id)).collect();
        self.layers.iter().fold((f, xs), |(f, xs), &(layer, seed)| wrap(layer, seed, f, xs, way))
    }
}

/// Puts one transform around `f`, which takes arguments like `xs`.
fn wrap(layer: Layer, seed: u64, f: Map, xs: Tensors, way: Way) -> (Map, Tensors) {
    let mut rng = Rng::of(seed, 0);
    let (style, keeps_values) = (rng.below(4), rng.one_in(2));
    let draw = move |at: usize, shape: &[usize], dtype| Rng::of(seed, at + 1).tensor(shape, dtype, way.is_hostile);
    match layer {
        Layer::Grad | Layer::Jvp | Layer::Jacobian if floats(&xs).is_empty() => (f, xs),
        Layer::Grad => {
            // The results beside their gradient give the compiler the same work twice.
            let repeats_work = rng.one_in(6);
            let g = move |xs: &Tensors| {
                let term = |(at, y): (usize, &Tensor)| match style {
                    0 => re(y).sum(),
                    1 => re(&y.square()).sum(),
                    2 if way.is_hostile => y.isfinite().if_else(re(y), 0.0).sum(),
                    _ => re(&(y * draw(at, y.shape(), y.dtype()))).sum(),
                };
                let loss = |fs: &Tensors| {
                    floats(&f(&with_floats(xs, fs))).iter().enumerate().map(term).reduce(|a, b| a + b).unwrap()
                };
                let (slopes, value) = grad_and_value(loss).call(&floats(xs));
                let results = if repeats_work { f(xs) } else { vec![] };
                slopes.into_iter().chain(keeps_values.then(|| value.to_dtype(way.dtype))).chain(results).collect()
            };
            (Rc::new(g), xs)
        }
        Layer::Jvp => {
            let tangents: Tensors =
                floats(&xs).iter().enumerate().map(|(at, x)| draw(at, x.shape(), x.dtype())).collect();
            let (n, args) = (xs.len(), if style < 2 { xs } else { [xs, tangents.clone()].concat() });
            let g = move |args: &Tensors| {
                let (xs, tangents) = (&args[..n], if style < 2 { tangents.clone() } else { args[n..].to_vec() });
                let (ys, slopes) = jvp(|fs: &Tensors| f(&with_floats(xs, fs)), &floats(xs), &tangents);
                if keeps_values { [slopes, ys].concat() } else { slopes }
            };
            (Rc::new(g), args)
        }
        Layer::Vmap(batch) => {
            let sure = rng.below(xs.len());
            let dim = |(at, x): (usize, &Tensor)| {
                let shared = if x.dtype().is_differentiable() { 3 } else { 6 };
                let (is_mapped, dim) = (at == sure || !rng.one_in(shared), rng.below(x.ndim() + 1));
                is_mapped.then_some(if style == 0 { dim } else { 0 })
            };
            let dims: Vec<Option<usize>> = xs.iter().enumerate().map(dim).collect();
            let batched = |(at, x): (usize, &Tensor)| {
                let shape = |dim| [&x.shape()[..dim], &[batch], &x.shape()[dim..]].concat();
                let Some(dim) = dims[at] else { return x.clone() };
                let drawn = draw(at, &shape(dim), x.dtype());
                // Whole shards then agree on their way.
                let is_sorted = x.dtype() == DType::I64 && x.ndim() == 0 && style == 1;
                if is_sorted { drawn.remainder(3).sort(0, false).0 } else { drawn }
            };
            let args = xs.iter().enumerate().map(batched).collect();
            let g = move |args: &Tensors| {
                let mapped: Tensors =
                    args.iter().zip(&dims).filter_map(|(x, dim)| Some(x.movedim((*dim)?, 0))).collect();
                let one = |mapped: &Tensors| {
                    let mut mapped = mapped.iter();
                    let arg =
                        |(x, dim): (&Tensor, &Option<usize>)| dim.and_then(|_| mapped.next()).unwrap_or(x).clone();
                    f(&args.iter().zip(&dims).map(arg).collect())
                };
                if !way.is_plain || batch == 0 {
                    return vmap(one).call(&mapped);
                }
                let rows: Vec<Tensors> = (0..batch).map(|at| one(&mapped.iter().map(|x| x.at(at)).collect())).collect();
                let stacked = |out: usize| {
                    Tensor::stack(&rows.iter().map(|row: &Tensors| row[out].clone()).collect::<Tensors>(), 0)
                };
                (0..rows[0].len()).map(stacked).collect()
            };
            (Rc::new(g), args)
        }
        Layer::Jacobian => {
            let places: Vec<usize> = (0..xs.len()).filter(|&at| xs[at].dtype().is_differentiable()).collect();
            let (which, out) = (rng.pick(&places), rng.below(64));
            let g = move |xs: &Tensors| {
                let part = |x: &Tensor| {
                    let mut ys = f(&[&xs[..which], std::slice::from_ref(x), &xs[which + 1..]].concat());
                    ys.remove(out % ys.len())
                };
                match (style < 2, count(xs[which].shape()) <= 72) {
                    (true, true) => vec![jacfwd(part).call(&xs[which])],
                    _ if count(part(&xs[which]).shape()) <= 72 => vec![jacrev(part).call(&xs[which])],
                    _ => f(xs),
                }
            };
            (Rc::new(g), xs)
        }
        _ if way.is_plain => (f, xs),
        Layer::Checkpoint => (Rc::new(move |xs| checkpoint(|xs: &Tensors| f(xs)).call(xs)), xs),
        Layer::Functionalize => (Rc::new(move |xs| functionalize(|xs: &Tensors| f(xs)).call(xs)), xs),
        Layer::Jit => {
            let compiled = jit(move |xs: &Tensors| f(xs));
            (Rc::new(move |xs| compiled.call(xs)), xs)
        }
    }
}

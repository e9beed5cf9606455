//! Random programs under random stacks of transforms, against their definitions.
//!
//! The reference runs each construct as plain Rust: `vmap` is a loop, a branch is an `if`, a write is a
//! pure formula, and every derivative is taken in forward mode, which is checked against finite differences.

use approx::relative_eq;
use gradstack::{Backend, Context, ErrorKind, Graph, Result, Setup, prelude::*, scan_reverse};
use quickcheck::{Arbitrary, Gen, QuickCheck, TestResult};

/// Every value is a vector of this length.
const N: usize = 3;

/// Takes two vectors to one, and keeps ordinary values ordinary.
#[derive(Clone, Debug)]
pub enum Program {
    Formula(u8),
    Write(u8),
    Custom,
    /// `second(first(a, b), a)`
    Then(Box<[Program; 2]>),
    Cond(Box<[Program; 2]>),
    Scan {
        reverse: bool,
        body: Box<Program>,
    },
    For(Box<Program>),
    While(Box<Program>),
    Under(Transform, Box<Program>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    Grad,
    Jvp,
    Linearize,
    /// Which arguments are mapped, and along which dimension.
    Vmap {
        a: bool,
        b: bool,
        dim: usize,
        chunked: bool,
    },
    Functionalize {
        remove_views: bool,
    },
    Replay,
    Checkpoint,
    Jit,
}

fn below(g: &mut Gen, count: u8) -> u8 {
    u8::arbitrary(g) % count
}

impl Transform {
    fn draw(g: &mut Gen) -> Self {
        match below(g, 12) {
            0..=2 => Self::Grad,
            3 => Self::Jvp,
            4 => Self::Linearize,
            5..=7 => {
                let mapped = 1 + below(g, 3);
                Self::Vmap {
                    a: mapped & 1 == 1,
                    b: mapped & 2 == 2,
                    dim: below(g, 2).into(),
                    chunked: below(g, 4) == 0,
                }
            }
            8 => Self::Functionalize { remove_views: bool::arbitrary(g) },
            9 => Self::Replay,
            10 => Self::Jit,
            _ => Self::Checkpoint,
        }
    }
}

impl Program {
    fn draw(g: &mut Gen, depth: usize) -> Self {
        let inner = |g: &mut Gen| Self::draw(g, depth.saturating_sub(1));
        match below(g, if depth == 0 { 6 } else { 16 }) {
            0..=3 => Self::Formula(below(g, 10)),
            4 => Self::Write(below(g, 3)),
            5 => Self::Custom,
            6..=9 => Self::Then(Box::new([inner(g), inner(g)])),
            10 | 11 => Self::Cond(Box::new([inner(g), inner(g)])),
            12 => Self::Scan { reverse: bool::arbitrary(g), body: Box::new(inner(g)) },
            13 => Self::For(Box::new(inner(g))),
            14 => Self::While(Box::new(inner(g))),
            _ => Self::Under(Transform::draw(g), Box::new(inner(g))),
        }
    }

    fn parts(&self) -> &[Program] {
        match self {
            Self::Formula(_) | Self::Write(_) | Self::Custom => &[],
            Self::Then(parts) | Self::Cond(parts) => &parts[..],
            Self::Scan { body, .. } | Self::For(body) | Self::While(body) | Self::Under(_, body) => {
                std::slice::from_ref(body)
            }
        }
    }

    /// Whether a `while_loop` lies under two reverse passes, of which `passes` are outside this program.
    fn reverses_a_while_twice(&self, passes: usize) -> bool {
        let passes = passes + usize::from(matches!(self, Self::Under(Transform::Grad, _)));
        (matches!(self, Self::While(_)) && passes >= 2)
            || self.parts().iter().any(|part| part.reverses_a_while_twice(passes))
    }
}

impl Arbitrary for Program {
    fn arbitrary(g: &mut Gen) -> Self {
        (0..1 + below(g, 3)).fold(Self::draw(g, 2), |program, _| Self::Under(Transform::draw(g), Box::new(program)))
    }

    fn shrink(&self) -> Box<dyn Iterator<Item = Self>> {
        let mut smaller = self.parts().to_vec();
        if let Self::Under(transform, body) = self {
            smaller.extend(body.shrink().map(|body| Self::Under(*transform, body)));
        }
        Box::new(smaller.into_iter())
    }
}

fn formula(which: u8, a: &Tensor, b: &Tensor) -> Tensor {
    match which {
        0 => (a * b).sin(),
        1 => a.tanh() - 0.5 * b,
        2 => a / (1.0 + b.square()),
        3 => a.outer(b).cos().matmul(a) / 3.0,
        4 => a.gt(0.013).if_else((a + 1.0).sqrt(), b),
        5 => a.softmax(0) * b.logsumexp(),
        6 => a.sin().cumprod(0) + b.flip(0).cumsum(0) / 3.0,
        7 => Tensor::cat(&[a.slice(s![1..]), b.amax().unsqueeze(0)], 0),
        8 => a.index_select(0, &tensor![2_i64, 0, 2]) * b.mean(),
        _ => (a.outer(a) + Tensor::eye(N, DType::F64)).solve(b),
    }
}

fn write(which: u8, a: &Tensor, b: &Tensor, is_reference: bool) -> Tensor {
    let mut out = if which == 0 { Tensor::zeros([N], DType::F64) } else { a.clone() };
    match (which, is_reference) {
        (0, false) => out.slice_mut(s![..;2]).assign((a * b).slice(s![1..])),
        (0, true) => out = Tensor::stack(&[a.at(1) * b.at(1), Tensor::scalar(0.0), a.at(2) * b.at(2)], 0),
        (1, false) => out.view_mut().reshape([1, N]).transpose(0, 1).at(1).mul_(b.at(0).sin()),
        (1, true) => out = a * tensor![false, true, false].if_else(b.at(0).sin(), 1.0),
        (_, false) => out.index_add_(0, &tensor![0_i64, 0, 2], 0.5 * b),
        (_, true) => out = a + tensor![[0.5, 0.5, 0.0], [0.0, 0.0, 0.0], [0.0, 0.0, 0.5]].matmul(b),
    }
    out
}

/// `a * sin(b)`, with its true rules.
struct Custom;

impl Function for Custom {
    type Input = (Tensor, Tensor);
    type Output = Tensor;
    type Saved = (Tensor, Tensor);
    const GENERATE_VMAP_RULE: bool = true;
    const TRANSPOSE_MISSING_RULE: bool = true;

    fn forward(&self, (a, b): &Self::Input) -> Result<Tensor> {
        Ok((a * b.sin()).detach())
    }
    fn setup_context(&self, _: &mut Setup, input: &Self::Input, _: &Tensor) -> Self::Saved {
        input.clone()
    }
    fn backward(&self, ctx: &Context<Self::Saved>, g: &Tensor) -> Result<Self::Input> {
        let (a, b) = ctx.saved();
        Ok((g * b.sin(), g * a * b.cos()))
    }
}

type Binary<'a> = &'a dyn Fn(&Tensor, &Tensor) -> Tensor;

fn weights() -> Tensor {
    tensor![0.5, -0.3, 0.2]
}

/// Three examples near `x`, along `dim`.
fn examples(x: &Tensor, dim: usize) -> Tensor {
    Tensor::stack(&[x.clone(), -x.flip(0), 0.7 * x + 0.1], dim)
}

/// A loop's state: the value, and a clock whose pace depends on the data.
fn tick(body: Binary, (x, clock): &(Tensor, Tensor), b: &Tensor) -> (Tensor, Tensor) {
    (body(x, b).tanh(), clock + 0.41 + b.at(0).sin().square())
}

fn transformed(transform: Transform, f: Binary, a: &Tensor, b: &Tensor) -> Tensor {
    let of_pair = |(a, b): &(Tensor, Tensor)| f(a, b);
    let (pair, direction) = ((a.clone(), b.clone()), (b.clone(), weights()));
    match transform {
        Transform::Grad => {
            let (by_a, by_b) = grad(|a: &Tensor, b: &Tensor| f(a, b).dot(&weights())).wrt(All).call(a, b);
            by_a - by_b
        }
        Transform::Jvp => jvp(of_pair, &pair, &direction).1,
        Transform::Linearize => linearize(of_pair, &pair).1.call(&direction),
        Transform::Vmap { a: maps_a, b: maps_b, dim, chunked } => {
            let batch = |x: &Tensor, maps: bool| if maps { examples(x, dim) } else { x.clone() };
            let mapped = vmap(f).in_dims((maps_a.then_some(dim as isize), maps_b.then_some(dim as isize))).out_dims(1);
            let mapped = if chunked { mapped.chunk_size(2) } else { mapped };
            mapped.call(&batch(a, maps_a), &batch(b, maps_b)).matmul(&weights())
        }
        Transform::Functionalize { remove_views: true } => functionalize(f).remove_views().call(a, b),
        Transform::Functionalize { remove_views: false } => functionalize(f).call(a, b),
        Transform::Replay => trace(f).call(a, b).run(&pair.leaves()).unwrap_or_else(|error| error.raise()).remove(0),
        Transform::Checkpoint => checkpoint(f).call(a, b),
        Transform::Jit => jit(f).call(a, b),
    }
}

fn by_definition(transform: Transform, f: Binary, a: &Tensor, b: &Tensor) -> Tensor {
    let along = |da: Tensor, db: Tensor| jvp(|(a, b): &(Tensor, Tensor)| f(a, b), &(a.clone(), b.clone()), &(da, db)).1;
    let each = |entry: &dyn Fn(usize) -> Tensor| Tensor::stack(&(0..N).map(entry).collect::<Vec<_>>(), -1);
    match transform {
        Transform::Grad => {
            each(&|i| along(Tensor::eye(N, DType::F64).at(i), -Tensor::eye(N, DType::F64).at(i)).dot(&weights()))
        }
        Transform::Jvp | Transform::Linearize => along(b.clone(), weights()),
        Transform::Vmap { a: maps_a, b: maps_b, .. } => {
            let example = |x: &Tensor, maps: bool, i: usize| if maps { examples(x, 0).at(i) } else { x.clone() };
            each(&|i| f(&example(a, maps_a, i), &example(b, maps_b, i))).matmul(&weights())
        }
        _ => f(a, b),
    }
}

impl Program {
    pub fn run(&self, a: &Tensor, b: &Tensor) -> Tensor {
        let body = |a: &Tensor, b: &Tensor| self.parts()[0].run(a, b);
        match self {
            Self::Formula(which) => formula(*which, a, b),
            Self::Write(which) => write(*which, a, b, false),
            Self::Custom => Custom.apply(&(a.clone(), b.clone())),
            Self::Then(parts) => parts[1].run(&body(a, b), a),
            Self::Cond(parts) => cond(&a.sum().gt(0.017), || body(a, b), || parts[1].run(b, a)),
            Self::Scan { reverse, .. } => {
                let step = |x: &Tensor, entry: &Tensor| (body(x, &(a * entry)).tanh(), x.mean());
                let (last, means) = if *reverse { scan_reverse(a, b, step) } else { scan(a, b, step) };
                last + means
            }
            Self::For(_) => for_loop(2, a, |i, x| body(x, &(b / (i + 1))).tanh()),
            Self::While(_) => {
                while_loop(&(a.clone(), Tensor::scalar(0.0)), |state| state.1.lt(1.0), |state| tick(&body, state, b)).0
            }
            Self::Under(transform, _) => transformed(*transform, &body, a, b),
        }
    }

    fn reference(&self, a: &Tensor, b: &Tensor) -> Tensor {
        let body = |a: &Tensor, b: &Tensor| self.parts()[0].reference(a, b);
        match self {
            Self::Formula(which) => formula(*which, a, b),
            Self::Write(which) => write(*which, a, b, true),
            Self::Custom => a * b.sin(),
            Self::Then(parts) => parts[1].reference(&body(a, b), a),
            Self::Cond(_) if a.sum().item::<f64>() > 0.017 => body(a, b),
            Self::Cond(parts) => parts[1].reference(b, a),
            Self::Scan { reverse, .. } => {
                let (mut x, mut means) = (a.clone(), vec![a.mean(); N]);
                for i in (0..N).map(|step| if *reverse { N - 1 - step } else { step }) {
                    (means[i], x) = (x.mean(), body(&x, &(a * b.at(i))).tanh());
                }
                x + Tensor::stack(&means, 0)
            }
            Self::For(_) => (0..2).fold(a.clone(), |x, i| body(&x, &(b / (i + 1))).tanh()),
            Self::While(_) => {
                let mut state = (a.clone(), Tensor::scalar(0.0));
                while state.1.item::<f64>() < 1.0 {
                    state = tick(&body, &state, b);
                }
                state.0
            }
            Self::Under(transform, _) => by_definition(*transform, &body, a, b),
        }
    }
}

pub fn inputs() -> (Tensor, Tensor) {
    (tensor![0.31, -0.74, 0.92], tensor![-0.45, 0.83, 0.27])
}

/// Whether `run` gives the reference's value, or else the one error that is allowed.
fn agrees(program: &Program, run: impl FnOnce(&Tensor, &Tensor) -> Tensor) -> TestResult {
    let (a, b) = inputs();
    let expected = program.reference(&a, &b);
    match catch(|| run(&a, &b)) {
        Ok(found) if relative_eq!(found, expected, epsilon = 1e-9, max_relative = 1e-9) => TestResult::passed(),
        Err(error) if error.kind() == ErrorKind::MissingRule && program.reverses_a_while_twice(0) => {
            TestResult::discard()
        }
        found => TestResult::error(format!("{found:?} is not {expected:?}")),
    }
}

pub fn holds(seed: u64, cases: u64, property: fn(Program) -> TestResult) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, seed)).tests(cases).min_tests_passed(cases).quickcheck(property);
}

#[test]
fn a_transform_means_its_definition() {
    holds(1, 1500, |program| agrees(&program, |a, b| program.run(a, b)));
}

#[test]
fn a_compiled_program_means_its_definition_on_each_back_end() {
    holds(4, 600, |program| {
        let compiled = |backend| jit(|a: &Tensor, b: &Tensor| program.run(a, b)).backend(backend);
        let mut results =
            Backend::available().iter().map(|&backend| agrees(&program, |a, b| compiled(backend).call(a, b)));
        results.find(TestResult::is_failure).unwrap_or(TestResult::passed())
    });
}

#[test]
fn a_graph_means_the_same_after_a_round_trip_through_bytes() {
    holds(2, 400, |program| {
        agrees(&program, |a, b| {
            let bytes = trace(|a: &Tensor, b: &Tensor| program.run(a, b)).call(a, b).to_bytes().unwrap();
            Graph::from_bytes(&bytes).unwrap().run(&[a.clone(), b.clone()]).unwrap().remove(0)
        })
    });
}

#[test]
fn the_references_derivative_matches_finite_differences() {
    holds(3, 200, |program| {
        let ((a, b), step) = (inputs(), 1e-6);
        let f = |t: &Tensor| program.reference(&(&a + t * weights()), &(&b - t));
        let difference = (f(&Tensor::scalar(step)) - f(&Tensor::scalar(-step))) / (2.0 * step);
        let slope = jvp(f, &Tensor::scalar(0.0), &Tensor::scalar(1.0)).1;
        TestResult::from_bool(relative_eq!(slope, difference, epsilon = 1e-6, max_relative = 1e-5))
    });
}

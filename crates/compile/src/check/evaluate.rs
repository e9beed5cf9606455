//! What a program means. Each node is a row-major list of elements, and is computed by its definition.

use std::borrow::Cow;

use crate::eager::{self, Array};
use crate::ir::{Category, DType, Element, Layout, Primitive, Scalar, Type, sizes};
use crate::program::{
    Access, Callee, Elementwise, Fold, Join, Kind, Node, OpNumber, Program, Region, RegionKind, Role, Sharding, Source,
    Write,
};

/// Elements in row-major order.
pub type Value = Vec<Scalar>;

/// The most elements that one evaluation reads, which takes a fraction of a second.
const BUDGET: usize = 1 << 22;

/// Where it gives `None`, the program failed, deoptimised, reached a callback or was too long to evaluate.
pub struct Evaluator<'a> {
    budget: usize,
    /// Sees a program or body with the values of all its nodes, after each run of it.
    observe: &'a mut dyn FnMut(&Program, &[Value]),
    /// Runs an effect on these operands, if it can be run again.
    effects: &'a dyn Fn(OpNumber, Vec<Array>) -> Option<Vec<Value>>,
}

/// Where each element of a view lies in the value of a node that has this shape.
fn positions(view: &Access, shape: &[usize]) -> Vec<usize> {
    let layout = view.layout_in(&Layout::row_major(shape));
    let mut positions = vec![layout.offset];
    for (size, stride) in layout.dims() {
        positions = positions.iter().flat_map(|start| (0..size as isize).map(move |at| start + at * stride)).collect();
    }
    positions.into_iter().map(isize::cast_unsigned).collect()
}

/// The elements of a view, given the values of the program's nodes.
pub fn read(program: &Program, values: &[Value], view: &Access) -> Value {
    positions(view, &program.nodes[view.node].shape).into_iter().map(|at| values[view.node][at]).collect()
}

pub fn to_value(array: &Array) -> Option<Value> {
    let dtype = array.dtype();
    match dtype.category() {
        Category::Bool | Category::Integer => {
            Some(array.to_vec().ok()?.into_iter().map(|x| Scalar::I64(x).cast(dtype)).collect())
        }
        Category::Float => Some(array.to_vec().ok()?.into_iter().map(|x| Scalar::F64(x).cast(dtype)).collect()),
        Category::Complex => unreachable!("a program has only the parts of complex numbers"),
    }
}

fn run_kernel(primitive: &Primitive, operands: Vec<Array>, results: &[Type]) -> Option<Vec<Value>> {
    let mut operands: Vec<_> = operands.into_iter().map(Cow::Owned).collect();
    eager::run(primitive, &mut operands, results).ok()?.iter().map(to_value).collect()
}

fn is_true(element: Scalar) -> bool {
    bool::from_scalar(element)
}

/// The entry that an index chooses among `size`.
fn chosen(index: Scalar, size: usize) -> Option<usize> {
    usize::try_from(i64::from_scalar(index)).ok().filter(|&at| at < size)
}

fn map(function: Elementwise, dtype: DType, args: &[Value]) -> Option<Value> {
    let primitive = match function {
        Elementwise::Copy | Elementwise::Active => return Some(args[0].clone()),
        Elementwise::Assume => return args[1].iter().copied().all(is_true).then(|| args[0].clone()),
        Elementwise::CheckedValue if args[0].iter().any(|&x| f64::from_scalar(x).is_nan()) => return None,
        Elementwise::Unmasked(_) => function.primitive()?.unmasked()?,
        _ => function.primitive()?,
    };
    let shape = [args[0].len()];
    let operands = args.iter().map(|arg| Array::from_scalars(arg, arg[0].dtype(), &shape)).collect();
    run_kernel(&primitive, operands, &[Type::new(dtype, sizes(&shape))])?.pop()
}

/// Folds elements in order. Floats are folded in `f64`, and rounded once.
fn folded(fold: Fold, terms: &[Scalar]) -> Scalar {
    let (dtype, floats) = (terms[0].dtype(), terms.iter().map(|&term| f64::from_scalar(term)));
    let integers = terms.iter().map(|&term| i64::from_scalar(term));
    let total = match fold {
        Fold::Sum | Fold::Dot => Scalar::F64(floats.sum()),
        Fold::Product => Scalar::F64(floats.product()),
        Fold::Max | Fold::Min if floats.clone().any(f64::is_nan) => Scalar::F64(f64::NAN),
        Fold::Max => Scalar::F64(floats.fold(f64::NEG_INFINITY, f64::max)),
        Fold::Min | Fold::Least => Scalar::F64(floats.fold(f64::INFINITY, f64::min)),
        Fold::IntegerSum => Scalar::I64(integers.fold(0, i64::wrapping_add)),
        Fold::IntegerMax | Fold::Any => Scalar::I64(integers.fold(i64::MIN, i64::max)),
        Fold::IntegerMin | Fold::All => Scalar::I64(integers.fold(i64::MAX, i64::min)),
    };
    total.cast(dtype)
}

/// Folds one factor, or the product of two, into `count` elements.
fn reduce(fold: Fold, times: Elementwise, factors: &[Value], count: usize) -> Option<Value> {
    let terms = if factors.len() == 2 { map(times, factors[0][0].dtype(), factors)? } else { factors[0].clone() };
    Some(terms.chunks(terms.len() / count).map(|terms| folded(fold, terms)).collect())
}

fn gather(source: &[Scalar], index: &[Scalar]) -> Option<Value> {
    let rows = source.chunks(source.len() / index.len());
    rows.zip(index).map(|(row, &index)| Some(row[chosen(index, row.len())?])).collect()
}

fn update(node: &Node, Write { place, add, source }: &Write, args: &[Value]) -> Option<Value> {
    let places = positions(place, &node.shape);
    let (places, written) = match source {
        Source::Value => (places, args[1].clone()),
        Source::Product => {
            let product = reduce(Fold::Sum, Elementwise::TIMES, &args[1..], places.len())?;
            (places, product)
        }
        Source::Indexed => {
            let rows = places.chunks(places.len() / args[2].len());
            let indexed = rows.zip(&args[2]).map(|(row, &index)| Some(row[chosen(index, row.len())?]));
            (indexed.collect::<Option<_>>()?, args[1].clone())
        }
    };
    let mut updated = args[0].clone();
    for (at, element) in places.into_iter().zip(written) {
        updated[at] = if *add { folded(Fold::addition(node.dtype), &[updated[at], element]) } else { element };
    }
    Some(updated)
}

/// Where the entries `start..start + len` of one dimension lie in a value of this shape.
fn positions_of_part(shape: &[usize], dim: usize, start: usize, len: usize) -> Vec<usize> {
    positions(&Access::whole(0, shape).narrow(dim, start, len), shape)
}

impl<'a> Evaluator<'a> {
    pub fn new(
        observe: &'a mut dyn FnMut(&Program, &[Value]),
        effects: &'a dyn Fn(OpNumber, Vec<Array>) -> Option<Vec<Value>>,
    ) -> Self {
        Self { budget: BUDGET, observe, effects }
    }

    /// The outputs of a program that has passed its verifier.
    pub fn program(&mut self, program: &Program, inputs: &[Value]) -> Option<Vec<Value>> {
        let mut values: Vec<Value> = vec![];
        // The results of each call, by its node.
        let mut results: Vec<Vec<Value>> = vec![vec![]; program.nodes.len()];
        for (id, node) in program.nodes.iter().enumerate() {
            self.spend(node.count())?;
            let args = self.read_all(program, &values, &node.args)?;
            values.push(match &node.kind {
                Kind::Input(at) => inputs[*at].clone(),
                Kind::Scalar(value) => vec![*value],
                Kind::Constant(at) => to_value(&program.constants[*at])?,
                Kind::Positions => (0..node.count() as i64).map(|at| Scalar::I64(at).cast(node.dtype)).collect(),
                Kind::Undef => vec![Scalar::zero(node.dtype); node.count()],
                Kind::Map(function) => map(*function, node.dtype, &args)?,
                Kind::Reduce { fold, times } => reduce(*fold, *times, &args, node.count())?,
                Kind::Product => reduce(Fold::Sum, Elementwise::TIMES, &args, node.count())?,
                Kind::Gather => gather(&args[0], &args[1])?,
                Kind::Update(write) => update(node, write, &args)?,
                Kind::Concat(concat) => {
                    let mut whole = vec![concat.rest; node.count()];
                    for (place, piece) in concat.places.iter().zip(args).rev() {
                        for (at, x) in positions(place, &node.shape).into_iter().zip(piece) {
                            whole[at] = x;
                        }
                    }
                    whole
                }
                Kind::Call(callee) => {
                    results[id] = self.call(program, node, &program.callees[*callee], args)?;
                    // A call has no value of its own, but its results name it as their argument.
                    vec![Scalar::zero(node.dtype)]
                }
                Kind::Result(at) => results[node.args[0].node][*at].clone(),
            });
        }
        (self.observe)(program, &values);
        self.read_all(program, &values, &program.outputs)
    }

    fn spend(&mut self, elements: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(elements)?;
        Some(())
    }

    fn read_all(&mut self, program: &Program, values: &[Value], views: &[Access]) -> Option<Vec<Value>> {
        views.iter().try_for_each(|view| self.spend(view.count()))?;
        Some(views.iter().map(|view| read(program, values, view)).collect())
    }

    fn call(&mut self, program: &Program, call: &Node, callee: &Callee, args: Vec<Value>) -> Option<Vec<Value>> {
        let arrays =
            call.args.iter().zip(&args).map(|(view, arg)| Array::from_scalars(arg, program.dtype(view), &view.shape()));
        match callee {
            Callee::Primitive(primitive, results) => run_kernel(primitive, arrays.collect(), results),
            Callee::Effect { op, .. } => (self.effects)(*op, arrays.collect()),
            Callee::Region(region) => match &region.kind {
                RegionKind::Cond => self.program(&region.bodies[usize::from(!is_true(args[0][0]))], &args),
                &RegionKind::Scan { length, reverse } => self.scan(region, args, length, reverse),
                RegionKind::While => self.while_loop(region, args),
                RegionKind::Shards(sharding) => self.shards(region, call, &args, sharding),
            },
        }
    }

    /// Runs a body, and replaces the arguments that it feeds. Gives its other outputs.
    fn step(&mut self, region: &Region, body: usize, args: &mut [Value]) -> Option<Vec<Value>> {
        let mut outputs = self.program(&region.bodies[body], args)?.into_iter();
        for (at, output) in region.fed_by(body).into_iter().zip(&mut outputs) {
            args[at] = output;
        }
        Some(outputs.collect())
    }

    fn scan(&mut self, region: &Region, args: Vec<Value>, length: usize, reverse: bool) -> Option<Vec<Value>> {
        let (mut state, mut entries) = (args.clone(), vec![vec![]; length]);
        for step in 0..length {
            let at = if reverse { length - 1 - step } else { step };
            for arg in (0..args.len()).filter(|&arg| region.roles[arg] == Role::Stacked) {
                state[arg] = args[arg].chunks(args[arg].len() / length).nth(at)?.to_vec();
            }
            entries[at] = self.step(region, 0, &mut state)?;
        }
        let stack = |output: usize| entries.iter().flat_map(|outputs| outputs[output].clone()).collect();
        let carries = region.fed_by(0).into_iter().map(|at| state[at].clone());
        Some(carries.chain((0..entries[0].len()).map(stack)).collect())
    }

    fn while_loop(&mut self, region: &Region, mut state: Vec<Value>) -> Option<Vec<Value>> {
        let mut history = vec![];
        while is_true(state[0][0]) {
            history.push(state.clone());
            self.step(region, 0, &mut state)?;
        }
        if region.bodies.len() > 1 {
            for earlier in history.into_iter().rev() {
                for at in region.fed_by(0) {
                    state[at] = earlier[at].clone();
                }
                self.step(region, 1, &mut state)?;
            }
        }
        Some(region.fed_by(region.bodies.len() - 1).into_iter().map(|at| state[at].clone()).collect())
    }

    fn shards(&mut self, region: &Region, call: &Node, args: &[Value], sharding: &Sharding) -> Option<Vec<Value>> {
        let mut results: Vec<Value> = vec![vec![]; sharding.joins.len()];
        for shard in 0..sharding.count {
            let (start, is_last) = (shard * sharding.size, shard + 1 == sharding.count);
            let (body, size) =
                if is_last { (region.bodies.last()?, sharding.last_size) } else { (&region.bodies[0], sharding.size) };
            let mut inputs = args.to_vec();
            for (arg, role) in region.roles.iter().enumerate() {
                let part = match *role {
                    Role::Split(dim) => positions_of_part(&call.args[arg].shape(), dim, start, size),
                    Role::Stacked => positions_of_part(&call.args[arg].shape(), 0, shard, 1),
                    _ => continue,
                };
                inputs[arg] = part.into_iter().map(|at| args[arg][at]).collect();
            }
            for (at, output) in self.program(body, &inputs)?.into_iter().enumerate() {
                let dim = match sharding.joins[at] {
                    Join::Along(dim) => dim,
                    Join::Summed if shard > 0 => {
                        let add =
                            |(&total, term): (&Scalar, Scalar)| folded(Fold::addition(term.dtype()), &[total, term]);
                        results[at] = results[at].iter().zip(output).map(add).collect();
                        continue;
                    }
                    Join::Stacked | Join::Summed => {
                        results[at].extend(output);
                        continue;
                    }
                };
                let mut shape = body.outputs[at].shape();
                shape[dim] = sharding.examples();
                results[at].resize(shape.iter().product(), output[0]);
                let part = positions_of_part(&shape, dim, start, size);
                for (place, element) in part.into_iter().zip(output) {
                    results[at][place] = element;
                }
            }
        }
        Some(results)
    }
}

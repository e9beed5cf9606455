//! Running a graph on sets, with its branches, loops and calls.

use super::grid::{filled, from_sets, run, to_sets};
use super::sets::{Sets, ZERO};
use super::value::{Value, shape_of};
use crate::error::{Result, error};
use crate::graph::{Control, Graph, Node, Scan, While};
use crate::ir::{Primitive, SliceDim, Type, View};
use crate::sparse::memory::ensure_room;

/// A `while_loop` whose test is known is followed for this many steps.
const MAX_KNOWN_STEPS: usize = 1000;
/// From this step on, a scan is asked now and then whether it has settled.
const FIRST_CHECK: usize = 16;

/// Entry `at` along dimension 0.
fn entry(value: &Value, at: usize) -> Result<Value> {
    let cuts = (0..value.shape().len()).map(|dim| if dim == 0 { SliceDim::Index(at.into()) } else { SliceDim::All });
    value.moved(&Primitive::View(View::Slice(cuts.collect())))
}

fn stacked(entries: Vec<Value>, ty: &Type) -> Result<Value> {
    if entries.is_empty() {
        return Ok(Value::Unknown { grid: filled(ZERO, shape_of(ty)), varies: false });
    }
    let lifted = Primitive::View(View::Reshape([&[1.into()], &ty.shape[1..]].concat().into()));
    let entries = entries.iter().map(|entry| entry.moved(&lifted)).collect::<Result<Vec<_>>>()?;
    if let Some(arrays) = entries.iter().map(|entry| entry.constant().cloned()).collect() {
        return run(&Primitive::Cat(0), arrays).map(Value::Constant);
    }
    let varies = entries.iter().any(Value::varies);
    let grids = entries.into_iter().map(Value::into_grid).collect::<Result<_>>()?;
    Ok(Value::Unknown { grid: run(&Primitive::Cat(0), grids)?, varies })
}

impl Sets {
    /// A value is handed over at its last use, so that it can be written in place.
    pub fn walk(&mut self, graph: &Graph, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let mut values: Vec<Option<Value>> = vec![None; graph.types.len()];
        for (&var, input) in graph.inputs.iter().zip(inputs) {
            values[var] = Some(input);
        }
        for (var, constant) in &graph.constants {
            values[*var] = constant.plain_data().map(|data| Value::Constant(data.into_owned()));
        }
        let mut uses = vec![0_usize; graph.types.len()];
        for &var in graph.nodes.iter().flat_map(|node| &node.operands).chain(&graph.outputs) {
            uses[var] += 1;
        }
        let mut read = |values: &mut [Option<Value>], vars: &[usize]| {
            let each = vars.iter().map(|&var| {
                uses[var] -= 1;
                if uses[var] == 0 { values[var].take() } else { values[var].clone() }
            });
            each.collect::<Option<Vec<_>>>().ok_or_else(|| error!(Transform, "a captured tensor has no data"))
        };
        for node in &graph.nodes {
            let results = self.node(graph, node, read(&mut values, &node.operands)?)?;
            for (&var, result) in node.results.iter().zip(results) {
                values[var] = Some(result);
            }
        }
        read(&mut values, &graph.outputs)
    }

    fn node(&mut self, graph: &Graph, node: &Node, mut operands: Vec<Value>) -> Result<Vec<Value>> {
        let results: Vec<_> = node.results.iter().map(|&var| &graph.types[var]).collect();
        if let Some(primitive) = node.op.primitive() {
            let takes_floats = node.operands.iter().any(|&var| graph.types[var].dtype.is_differentiable());
            return self.primitive(primitive, operands, takes_floats, &results);
        }
        match node.op.control() {
            // A call is made for its value here: its rules have already run, and left their own operations.
            Some(Control::Checkpoint(body) | Control::Call { forward: body, .. }) => self.walk(body, operands),
            Some(Control::Cond { then, otherwise }) => match operands.remove(0).truth() {
                Some(is_true) => self.walk(if is_true { then } else { otherwise }, operands),
                None => {
                    let (then, otherwise) = (self.walk(then, operands.clone())?, self.walk(otherwise, operands)?);
                    then.into_iter().zip(otherwise).map(|(a, b)| self.either(a, b)).collect()
                }
            },
            Some(Control::Scan(scan)) => self.scan(scan, operands, &results),
            Some(Control::While(while_loop)) => self.while_loop(while_loop, operands),
            None => self.dense(operands, 0, &results),
        }
    }

    fn either(&mut self, a: Value, b: Value) -> Result<Value> {
        let (varies, shape) = (a.varies() || b.varies(), a.shape().to_vec());
        Ok(Value::Unknown { grid: self.sum(a.into_grid()?, b.into_grid()?, &shape)?, varies })
    }

    /// Follows each step, so that a stencil widens only as far as it does, and a step's number is a known index.
    fn scan(&mut self, scan: &Scan, mut operands: Vec<Value>, results: &[&Type]) -> Result<Vec<Value>> {
        let length = scan.length.get().expect("the sizes are static");
        let (xs, mut carries) = (operands.split_off(scan.captures + scan.carries), operands.split_off(scan.captures));
        let (captures, mut ys) = (operands, vec![vec![]; results.len() - scan.carries]);
        results[scan.carries..].iter().try_for_each(|ty| ensure_room(shape_of(ty).iter().product()))?;
        let may_settle = ys.is_empty() && !xs.iter().any(Value::varies);
        for step in 0..length {
            if may_settle
                && step >= FIRST_CHECK
                && step.is_power_of_two()
                && let Some(settled) = self.settled(&scan.body, &captures, &carries)?
            {
                return Ok(settled);
            }
            let at = if scan.reverse { length - 1 - step } else { step };
            let entries = xs.iter().map(|x| entry(x, at)).collect::<Result<Vec<_>>>()?;
            carries = self.walk(&scan.body, captures.iter().cloned().chain(carries).chain(entries).collect())?;
            for (all, y) in ys.iter_mut().zip(carries.split_off(scan.carries)) {
                all.push(y);
            }
        }
        for (mut entries, ty) in ys.into_iter().zip(&results[scan.carries..]) {
            if scan.reverse {
                entries.reverse();
            }
            carries.push(stacked(entries, ty)?);
        }
        Ok(carries)
    }

    /// The carries, if no further step can change their sets. A loop over constants alone is run to its end.
    fn settled(&mut self, body: &Graph, captures: &[Value], carries: &[Value]) -> Result<Option<Vec<Value>>> {
        if carries.iter().all(|carry| carry.constant().is_some()) {
            return Ok(None);
        }
        let forgotten =
            |(carry, ty): (&Value, &Type)| carry.constant().map_or_else(|| carry.clone(), |_| Value::free(ty));
        let mut types = body.input_types().skip(captures.len());
        let before: Vec<_> = carries.iter().zip(types.by_ref()).map(forgotten).collect();
        let after = self.walk(body, [captures, &before, &types.map(Value::free).collect::<Vec<_>>()].concat())?;
        for (before, after) in before.iter().zip(after) {
            let (before, after) = (to_sets(&before.clone().into_grid()?)?, to_sets(&after.into_grid()?)?);
            let is_same = |(a, b): (&i64, &i64)| (*a == ZERO) == (*b == ZERO) && self.listed(a) == self.listed(b);
            if !before.iter().zip(&after).all(is_same) {
                return Ok(None);
            }
        }
        Ok(Some(before))
    }

    fn while_loop(&mut self, while_loop: &While, mut operands: Vec<Value>) -> Result<Vec<Value>> {
        let While { test, step, back, captures } = while_loop;
        let (mut adjoints, mut carries) = (operands.split_off(step.inputs.len()), operands.split_off(*captures));
        let (captures, mut history) = (operands, vec![]);
        for taken in 0.. {
            match self.walk(test, [&captures[..], &carries].concat())?[0].truth() {
                Some(false) => break,
                Some(true) if taken < MAX_KNOWN_STEPS => {
                    history.extend(back.is_some().then(|| carries.clone()));
                    carries = self.walk(step, captures.iter().cloned().chain(carries).collect())?;
                }
                _ => {
                    carries = self.any_number_of(step, &captures, carries)?;
                    if let Some(back) = back {
                        adjoints = self.any_number_of(back, &[&captures[..], &carries].concat(), adjoints)?;
                    }
                    break;
                }
            }
        }
        let Some(back) = back else { return Ok(carries) };
        let step_back =
            |adjoints: Vec<_>, carries: &Vec<_>| self.walk(back, [&captures[..], carries, &adjoints].concat());
        history.iter().rev().try_fold(adjoints, step_back)
    }

    /// The carries after any number of steps. One walk finds them: each element is a set that contains what it
    /// started as, and what a step makes of all those sets.
    fn any_number_of(&mut self, step: &Graph, shared: &[Value], first: Vec<Value>) -> Result<Vec<Value>> {
        step.output_types().try_for_each(|ty| ensure_room(shape_of(ty).iter().product()))?;
        let may_vary = shared.iter().chain(&first).any(Value::varies);
        let promised = |ty: &Type| match may_vary && ty.dtype.is_differentiable() {
            true => {
                let count = shape_of(ty).iter().product();
                Value::varying(from_sets((0..count).map(|_| self.promise()).collect(), shape_of(ty)))
            }
            false => Value::free(ty),
        };
        let carries: Vec<_> = step.output_types().map(promised).collect();
        let next = self.walk(step, [shared, &carries].concat())?;
        for ((carry, first), next) in carries.iter().zip(first).zip(next).filter(|((carry, _), _)| carry.varies()) {
            let contents = to_sets(&self.either(first, next)?.into_grid()?)?;
            let promises = to_sets(&carry.clone().into_grid()?)?;
            for (promise, contents) in promises.into_iter().zip(contents) {
                self.fulfil(promise, contents);
            }
        }
        Ok(carries)
    }
}

//! The check of each pass: an import step against eager code, and a rewrite against the program before it.

use gradstack_compile::audit::Audit;
use gradstack_compile::check::{Evaluator, Tolerance, Value, largest, read, to_value};
use gradstack_compile::coverage::Event;
use gradstack_compile::import::Builder;
use gradstack_compile::program::{Access, Elementwise, ImportStep, Kind, Node, Program, RegionKind};
use gradstack_compile::rewrite::Pass;

use super::import::{Imported, import_with_steps, takes_unmasked_form};
use crate::cpu::Array;
use crate::error::{Result, catch, error};
use crate::graph::Graph;
use crate::ir::Primitive;
use crate::tensor::{GeneratorState, Op, Tensor, bind_all};

/// Fails with the name of the first pass that changes what the graph gives for these inputs, or that breaks the
/// program. Where an evaluation stops early, as on an assumption that fails, the check ends there.
pub fn check_passes(graph: &Graph, builder: Builder, inputs: &[Tensor], passes: &[Pass]) -> Result<()> {
    let arrays = inputs.iter().map(Tensor::data).collect::<Result<Vec<_>>>()?;
    let inputs = arrays.iter().flat_map(|array| array.parts()).map(to_value);
    let Some(inputs) = inputs.collect::<Option<Vec<_>>>() else { return Ok(()) };
    let (target, speculation) = (builder.target.clone(), builder.speculation);
    let Imported { mut program, ops } = import_with_steps(graph, builder)?;
    program.verify().map_err(|error| error.within("the import broke the program"))?;
    let (tolerance, is_unmasked) = (Tolerance::of(&program), takes_unmasked_form(graph, speculation));

    // A transformed `jit` may hand on all that a guarded branch gave, of which only the active examples are ever read.
    let outputs = std::mem::take(&mut program.outputs);
    program.outputs = outputs.into_iter().filter(|output| !is_result_of_guarded_branch(&program, output)).collect();

    let mut fault = None;
    let mut expected = evaluate(&program, &ops, &inputs, &mut |body, values| {
        // Bodies end before the programs around them, so the first fault is the innermost.
        if fault.is_none() {
            fault = body
                .import_steps
                .iter()
                .find_map(|step| check_step(&ops[step.op], step, body, values, is_unmasked, tolerance).err());
        }
    });
    fault.map_or(Ok(()), Err)?;

    for pass in [&Pass::PRUNE].into_iter().chain(passes) {
        let name = pass.name;
        (pass.apply)(&mut program, &*target, speculation);
        program.verify().map_err(|error| error.within(format_args!("the pass `{name}` broke the program")))?;
        let Some(found) = evaluate(&program, &ops, &inputs, &mut |_, _| {}) else { return Ok(()) };
        if let Some(difference) = expected.and_then(|expected| tolerance.difference(&found, &expected)) {
            return Err(error!(Value, "the pass `{name}` changed the program's meaning: {difference}\n{program}"));
        }
        expected = Some(found);
    }
    Event::Evaluated.count();
    Ok(())
}

fn is_result_of_guarded_branch(program: &Program, output: &Access) -> bool {
    let source = |node: &Node| node.args.first().map(|arg| &program.nodes[arg.node]);
    let Some(call) = source(&program.nodes[output.node]) else { return false };
    let mask = source(call).and_then(source);
    program.region(call).is_some_and(|region| matches!(region.kind, RegionKind::Cond))
        && mask.is_some_and(|mask| mask.kind == Kind::Map(Elementwise::Active))
}

/// Each evaluation makes the draws that the real run will make, and meets no compiled code.
fn evaluate(
    program: &Program,
    ops: &[Op],
    inputs: &[Value],
    observe: &mut dyn FnMut(&Program, &[Value]),
) -> Option<Vec<Value>> {
    let (generator, uncompiled) = (GeneratorState::current(), Audit { stays_eager: true, ..Audit::default() });
    let repeat = |op: usize, operands: Vec<Array>| {
        if ops[op].effects().can_be_repeated() { run_eagerly(&ops[op], operands.into_iter()) } else { None }
    };
    let outputs = uncompiled.run(|| Evaluator::new(observe, &repeat).program(program, inputs));
    generator.restore();
    outputs
}

/// The parts of what eager code gives for an operation.
fn run_eagerly(op: &Op, operands: impl Iterator<Item = Array>) -> Option<Vec<Value>> {
    let results = catch(|| bind_all(op, operands.map(Tensor::from_array).collect())).ok()?;
    let arrays: Vec<_> = results.iter().map(Tensor::plain_data).collect::<Option<_>>()?;
    arrays.iter().flat_map(|array| array.parts()).map(to_value).collect()
}

/// Runs an operation eagerly on the operands that the program computed, so that rounding cannot build up.
fn check_step(
    op: &Op,
    step: &ImportStep,
    program: &Program,
    values: &[Value],
    is_unmasked: bool,
    tolerance: Tolerance,
) -> Result<()> {
    let primitive = op.primitive();
    if is_unmasked && primitive == Some(&Primitive::IsAbsent) {
        return Ok(());
    }
    let [operands, found] = [&step.operands, &step.results]
        .map(|views| views.iter().map(|view| read(program, values, view)).collect::<Vec<_>>());
    let parts =
        step.operands.iter().zip(&operands).map(|(view, x)| Array::from_scalars(x, program.dtype(view), &view.shape()));
    let Some(expected) = run_eagerly(op, Array::joined(parts, step.dtypes.iter().copied())) else {
        return Ok(());
    };

    let magnitude = operands.iter().map(|operand| largest(operand)).fold(0.0, f64::max);
    let multiplies = matches!(primitive, Some(Primitive::Contract(_) | Primitive::StrongContract(..)));
    let mut tolerance = tolerance.for_terms_of(if multiplies { magnitude * magnitude } else { magnitude });
    tolerance.excuses_nan = is_unmasked && primitive.is_none_or(|primitive| primitive.unmasked().is_some());
    let Some(difference) = tolerance.difference(&found, &expected) else { return Ok(()) };
    let location = step.site.map_or(String::new(), |site| format!(" at {}", site.location));
    Err(error!(Value, "the pass `import` changed the meaning of `{}`{location}: {difference}\n{program}", op.name()))
}

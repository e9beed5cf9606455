//! Has a back end emit a plan's code. A loop or branch that holds nothing but kernels for one thread is emitted whole.

use indexmap::IndexMap;

use crate::compile::backend::{Backend, CompiledKernel, Native, Script, Statement};
use crate::compile::coverage::Event;
use crate::compile::plan::{Action, Plan, Step};
use crate::compile::target::TASKS_PER_THREAD;

/// Tells which back end the plan got.
pub fn emit(plan: &mut Plan, backend: Backend) -> Backend {
    if backend == Backend::Interpreter {
        return backend;
    }
    write_scripts(&mut plan.scope.steps);
    emit_steps(&plan.scope.steps, backend, true)
}

/// Emits each kernel by itself as well, so that a profile can take the steps one by one.
pub fn emit_each_kernel(plan: &Plan, backend: Backend) {
    emit_steps(&plan.scope.steps, backend, false);
}

fn emit_steps(steps: &Vec<Step>, backend: Backend, takes_scripts: bool) -> Backend {
    let (mut kernels, mut natives, mut pending) = (IndexMap::new(), vec![], vec![steps]);
    while let Some(steps) = pending.pop() {
        for Step { action, native, .. } in steps {
            match (native, action) {
                (Some(native), _) if takes_scripts => natives.push(&**native),
                (_, Action::Launch(launch)) => {
                    kernels.extend(launch.kernels().map(|compiled| (&raw const **compiled, &**compiled)))
                }
                _ => pending.extend(action.bodies().into_iter().map(|(_, body)| body)),
            }
        }
    }
    backend.emit(&kernels.into_values().collect::<Vec<&CompiledKernel>>(), &natives)
}

fn write_scripts(steps: &mut [Step]) {
    for step in steps.iter_mut().filter(|step| !step.action.bodies().is_empty()) {
        match statements(std::slice::from_ref(step)).and_then(|mut statements| statements.pop()) {
            Some(statement) => {
                Event::Script.count();
                step.native = Some(Box::new(Native::new(Script::new(statement))));
            }
            None => step.action.bodies_mut().into_iter().for_each(|body| write_scripts(body)),
        }
    }
}

fn statements(steps: &[Step]) -> Option<Vec<Statement>> {
    let mut all = vec![];
    for step in steps {
        match step.action {
            Action::Launch(ref launch) if !launch.is_parallel && launch.tasks() <= TASKS_PER_THREAD => {
                let tasks = (0..launch.tasks()).map(|index| launch.task(index));
                all.extend(tasks.map(|(compiled, starts)| Statement::Run(compiled.nest.clone(), starts.collect())));
            }
            Action::Move(change) => all.push(Statement::Move(change)),
            Action::Branch { flag, ref then, ref otherwise } => {
                all.push(Statement::Branch { flag, then: statements(then)?, otherwise: statements(otherwise)? });
            }
            Action::Loop(repeat, ref body) => all.push(Statement::Loop(repeat, statements(body)?)),
            _ => return None,
        }
    }
    Some(all)
}

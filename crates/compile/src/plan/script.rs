//! Finds the loops and branches that a processor can run as one kernel.

use super::{Action, Launch, Plan, Step};
use crate::coverage::Event;
use crate::kernel::{Base, Script, Statement};

pub trait Scripted: Launch<Native: From<Script<Self::Scheduled>>> {
    /// What a script has of a launch.
    type Scheduled;

    /// The kernels that do its work one after another, each with its addresses, if it can be part of a script.
    fn in_script(&self) -> Option<Vec<(Self::Scheduled, Vec<Base>)>>;
}

impl<L: Scripted> Plan<L> {
    /// Gives each outermost such step its script.
    pub fn write_scripts(&mut self) {
        write_scripts(&mut self.scope.steps);
    }
}

fn write_scripts<L: Scripted>(steps: &mut [Step<L>]) {
    for step in steps.iter_mut().filter(|step| !step.action.bodies().is_empty()) {
        match statements(std::slice::from_ref(step)).and_then(|mut statements| statements.pop()) {
            Some(statement) => {
                Event::Script.count();
                step.native = Some(Box::new(Script::new(statement).into()));
            }
            None => {
                for body in step.action.bodies_mut() {
                    write_scripts(body);
                }
            }
        }
    }
}

fn statements<L: Scripted>(steps: &[Step<L>]) -> Option<Vec<Statement<L::Scheduled>>> {
    let mut all = vec![];
    for step in steps {
        match step.action {
            Action::Launch(ref launch) => {
                all.extend(launch.in_script()?.into_iter().map(|(kernel, starts)| Statement::Run(kernel, starts)));
            }
            Action::Move(change) => all.push(Statement::Move(change)),
            Action::Branch { flag, ref then, ref otherwise } => {
                all.push(Statement::Branch { flag, then: statements(then)?, otherwise: statements(otherwise)? });
            }
            Action::Loop(repeat, ref body) => all.push(Statement::Loop(repeat, statements(body)?)),
            Action::HostCall(_) | Action::Release(_) | Action::WhileVjp { .. } | Action::Shards(_) => return None,
        }
    }
    Some(all)
}

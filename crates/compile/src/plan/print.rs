//! Plans as text, a step a line.

use std::fmt::{self, Write};

use super::{Action, Launch, Note, Plan, Step};

impl<L: Launch> Plan<L> {
    /// `margin` gives what stands in front of a step's line and behind it, from the index of its note.
    pub fn print(&self, out: &mut dyn Write, margin: &dyn Fn(Option<usize>) -> [String; 2]) -> fmt::Result {
        self.print_steps(out, &self.scope.steps, "    ", margin)
    }

    fn print_steps(
        &self,
        out: &mut dyn Write,
        steps: &[Step<L>],
        indent: &str,
        margin: &dyn Fn(Option<usize>) -> [String; 2],
    ) -> fmt::Result {
        for Step { action, note, .. } in steps.iter().filter(|step| step.note.is_some()) {
            let ([before, after], Note { label, .. }) = (margin(*note), &self.notes[note.unwrap_or_default()]);
            match action {
                Action::Launch(launch) => writeln!(out, "{before}{indent}kernel {launch}: {label}{after}")?,
                _ => writeln!(out, "{before}{indent}{label}{after}")?,
            }
            let bodies = action.bodies();
            for &(role, body) in &bodies {
                let mut inner = format!("{indent}    ");
                if bodies.len() > 1 {
                    writeln!(out, "{}{inner}{role}:", margin(None)[0])?;
                    inner += "    ";
                }
                self.print_steps(out, body, &inner, margin)?;
            }
        }
        Ok(())
    }
}

impl<L: Launch> fmt::Display for Plan<L> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.print(f, &|_| Default::default())
    }
}

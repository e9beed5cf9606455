//! What callbacks have given, so that a run that starts again does not call them again.

use crate::cpu::Array;
use crate::error::Result;
use crate::tensor::GeneratorState;

#[derive(Default)]
pub struct Journal {
    /// The results of each call, and the generator as the call left it.
    entries: Vec<(Vec<Array>, GeneratorState)>,
    next: usize,
    /// Whether the present run is the last that can come.
    is_last: bool,
}

impl Journal {
    pub fn start_run(&mut self, is_last: bool) {
        (self.next, self.is_last) = (0, is_last);
    }

    /// What an earlier run got at this turn, if that `fits`, and otherwise what `call` gives.
    pub fn recall(
        &mut self,
        fits: impl Fn(&[Array]) -> bool,
        call: impl FnOnce() -> Result<Vec<Array>>,
    ) -> Result<Vec<Array>> {
        if let Some((results, generator)) = self.entries.get(self.next).filter(|(results, _)| fits(results)) {
            self.next += 1;
            generator.restore();
            return Ok(results.clone());
        }
        self.entries.truncate(self.next);
        let results = call()?;
        if !self.is_last {
            self.entries.push((results.clone(), GeneratorState::current()));
            self.next += 1;
        }
        Ok(results)
    }
}

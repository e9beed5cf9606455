//! Looks at each stage of a compilation: verifies it, and on request prints it.

use std::fmt::Display;
use std::sync::LazyLock;

use crate::error::Result;

/// The stages to print, separated by commas, or `all`.
static WANTED: LazyLock<String> = LazyLock::new(|| std::env::var("GRADSTACK_PRINT").unwrap_or_default());

pub struct Inspector<'a> {
    wanted: &'a str,
    show: Box<dyn FnMut(String) + 'a>,
}

impl<'a> Inspector<'a> {
    pub fn new(wanted: &'a str, show: impl FnMut(String) + 'a) -> Self {
        Self { wanted, show: Box::new(show) }
    }

    pub fn from_environment() -> Self {
        Self::new(&WANTED, |text| eprint!("{text}"))
    }

    /// As `check_always`, but it verifies only in tests, in debug builds, and while stages are asked for.
    pub fn check(&mut self, name: &str, stage: &dyn Display, verify: impl FnOnce() -> Result<()>) {
        if cfg!(any(test, debug_assertions)) || !self.wanted.is_empty() {
            self.check_always(name, stage, verify);
        }
    }

    pub fn wants(&self, name: &str) -> bool {
        self.wanted.split(',').any(|wanted| wanted == name || wanted == "all")
    }

    /// # Panics
    /// If the stage is broken, which is a fault of the compiler.
    pub fn check_always(&mut self, name: &str, stage: &dyn Display, verify: impl FnOnce() -> Result<()>) {
        if self.wants(name) {
            (self.show)(format!("== {name}\n{}\n", stage.to_string().trim_end()));
        }
        if let Err(error) = verify() {
            panic!("the compiler broke its stage `{name}`: {error}\n{stage}");
        }
    }
}

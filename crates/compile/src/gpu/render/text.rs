//! The text of a kernel, and of a module of several.

use std::collections::BTreeMap;

/// The definitions of the functions that a kernel calls, by their names.
pub type Definitions = BTreeMap<String, String>;

/// It knows buffers only as arguments, so equal kernels have equal texts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KernelText {
    pub threads: usize,
    /// All that follows its name.
    pub code: String,
    pub functions: Definitions,
}

/// The name of the kernel at this position in its module. None starts with another, since Oclgrind would then give
/// the shorter the shared memory of both.
pub fn kernel_name(position: usize) -> String {
    format!("kernel{position}_")
}

/// The braces around a branch or a loop's body that all threads of a block take, and that has barriers.
pub fn together(statements: &str) -> String {
    let end = if statements.ends_with("BARRIER;\n") { "" } else { "TOGETHER;\n" };
    format!("{{\nTOGETHER;\n{statements}{end}}}")
}

pub fn module<'a>(kernels: impl Iterator<Item = &'a KernelText> + Clone) -> String {
    let functions: BTreeMap<_, _> = kernels.clone().flat_map(|kernel| &kernel.functions).collect();
    let named =
        |(at, kernel): (usize, &KernelText)| format!("KERNEL({}) {}{}", kernel.threads, kernel_name(at), kernel.code);
    let mut text = include_str!("prelude.h").to_string();
    for item in functions.into_values().cloned().chain(kernels.enumerate().map(named)) {
        text.push('\n');
        push_indented(&mut text, &item);
    }
    text
}

fn push_indented(text: &mut String, code: &str) {
    let mut depth = 0;
    for line in code.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let indent = depth - usize::from(line.starts_with('}'));
        text.extend(std::iter::repeat_n("  ", indent).chain([line, "\n"]));
        depth = depth + line.matches('{').count() - line.matches('}').count();
    }
}

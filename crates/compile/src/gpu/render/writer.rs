//! What a kernel needs around its statements: arguments, shared memory, and room in the workspace.
//!
//! Each run has a workspace. It starts with the status. After that, each kernel may use it as it likes: first for
//! partial results or temporaries, then for a table of offsets, and then for the history of its loops.

use std::fmt::Write;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::functions::element_type;
use super::text::{Definitions, KernelText};
use crate::gpu::processor::Processor;
use crate::kernel::BufferId;
use crate::plan::{Buffers, Liveness, Storage};

/// The room that the status takes. Its bits tell that a check failed, and that a history had too little room.
pub const STATUS_BYTES: usize = 256;
pub const FAILED: u32 = 1;
pub const HISTORY_FULL: u32 = 2;

pub struct Writer<'a> {
    pub buffers: &'a Buffers,
    pub gpu: &'a Processor,
    /// A buffer is called after its position here.
    names: IndexSet<BufferId, FxBuildHasher>,
    /// The buffers that the kernel declares itself. The others are arguments.
    pub declared: FxHashSet<BufferId>,
    /// Arguments that it declares again, for a copy of its own.
    pub visiting: Vec<BufferId>,
    pub on_chip: FxHashSet<BufferId>,
    pub written: FxHashSet<BufferId>,
    /// Whether buffers that are alive at different times may share memory within the kernel.
    pub has_steps: bool,
    pub functions: Definitions,
    /// Shared memory that a nest may use until its last barrier.
    pub meeting_bytes: usize,
    /// Whether anything sets `failed`.
    pub checks: bool,
    /// Whether it needs the status for more than that.
    pub uses_status: bool,
    pub has_atomics: bool,
    pub work_bytes: usize,
    /// For each step that loops may keep.
    pub history_bytes: usize,
}

/// A kernel, and what the host must know to launch it.
pub struct Rendered {
    pub text: KernelText,
    pub blocks: usize,
    pub buffers: Vec<BufferId>,
    pub table: Option<usize>,
    /// Of the workspace, before any history.
    pub fixed_bytes: usize,
    pub history_bytes: usize,
    pub uses_status: bool,
    pub has_atomics: bool,
}

impl<'a> Writer<'a> {
    pub fn new(buffers: &'a Buffers, gpu: &'a Processor) -> Self {
        Self {
            buffers,
            gpu,
            names: IndexSet::default(),
            declared: FxHashSet::default(),
            visiting: vec![],
            on_chip: FxHashSet::default(),
            written: FxHashSet::default(),
            has_steps: false,
            functions: Definitions::new(),
            meeting_bytes: 0,
            checks: false,
            uses_status: false,
            has_atomics: false,
            work_bytes: 0,
            history_bytes: 0,
        }
    }

    pub fn name(&mut self, buffer: BufferId) -> String {
        format!("b{}", self.names.insert_full(buffer).0)
    }

    /// The address space, which OpenCL wants with every pointer.
    pub fn space(&self, buffer: BufferId) -> &'static str {
        if self.on_chip.contains(&Liveness::owner(self.buffers, buffer)) { "LOCAL" } else { "GLOBAL" }
    }

    pub fn pointer_type(&self, buffer: BufferId) -> String {
        format!("{} {} *", self.space(buffer), element_type(self.buffers[buffer].dtype))
    }

    /// Declares a buffer that starts at an address in bytes.
    pub fn declaration(&mut self, buffer: BufferId, address: &str) -> String {
        let (pointer, name) = (self.pointer_type(buffer), self.name(buffer));
        format!("{pointer}{name} = ({pointer})({address});\n")
    }

    /// An array of this type at so many bytes into the meeting place. It takes room up to `end`.
    pub fn meeting(&mut self, element: &str, start: usize, end: usize) -> String {
        self.meeting_bytes = self.meeting_bytes.max(end);
        format!("((LOCAL {element} *)((LOCAL char *)meeting + {start}))")
    }

    /// With these, the compiler may load through the path for constants, and keep values in registers.
    fn qualifiers(&self, buffer: BufferId) -> (&'static str, &'static str) {
        let is_given = self.buffers[Liveness::owner(self.buffers, buffer)].storage == Storage::Given;
        match self.written.contains(&buffer) {
            _ if self.has_steps && !is_given => ("", ""),
            true => ("", "RESTRICT "),
            false => ("const ", "RESTRICT "),
        }
    }

    pub fn finish(mut self, statements: &str, blocks: usize, threads: usize) -> Rendered {
        let is_argument = |buffer: &BufferId| !self.declared.contains(buffer) || self.visiting.contains(buffer);
        let buffers: Vec<BufferId> = self.names.iter().copied().filter(is_argument).collect();
        // No argument lies in shared memory, though its copy may.
        self.on_chip.clear();
        let mut fixed_bytes = self.work_bytes.saturating_add(STATUS_BYTES + 7) / 8 * 8;
        let table = (buffers.len() > self.gpu.max_buffers()).then_some(fixed_bytes);

        let (mut parameters, mut start) = ("GLOBAL char *workspace, i64 history_steps".to_string(), String::new());
        if self.meeting_bytes > 0 {
            _ = writeln!(start, "SHARED u64 meeting[{}];", self.meeting_bytes.div_ceil(8));
        }
        if let Some(table) = table {
            parameters += ", GLOBAL char *scratch";
            _ = writeln!(start, "GLOBAL i64 *table = (GLOBAL i64 *)(workspace + {table});");
            fixed_bytes = fixed_bytes.saturating_add(8 * buffers.len());
        }
        for (at, &buffer) in buffers.iter().enumerate() {
            let address =
                if table.is_some() { format!("scratch + table[{at}]") } else { format!("memory{at} + offset{at}") };
            start += &self.declaration(buffer, &address);
            if table.is_none() {
                let (constant, restrict) = self.qualifiers(buffer);
                _ = write!(parameters, ",\nGLOBAL {constant}char *{restrict}memory{at}, i64 offset{at}");
            }
        }
        if self.work_bytes > 0 {
            _ = writeln!(start, "GLOBAL char *work = workspace + {STATUS_BYTES};");
        }
        if self.history_bytes > 0 {
            _ = writeln!(start, "GLOBAL char *histories = workspace + {fixed_bytes};");
        }
        let mut end = String::new();
        if self.checks {
            start += "bool failed = false;\n";
            end = format!("if (failed) ATOMIC_OR((GLOBAL u32 *)workspace, {FAILED});\n");
        }
        let uses_status = self.checks || self.uses_status;
        let Self { functions, history_bytes, has_atomics, .. } = self;
        let text = KernelText { threads, code: format!("({parameters}) {{\n{start}{statements}\n{end}}}"), functions };
        Rendered { text, blocks, buffers, table, fixed_bytes, history_bytes, uses_status, has_atomics }
    }
}

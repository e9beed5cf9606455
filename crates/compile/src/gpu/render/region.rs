//! Whole loops and branches as one kernel. A block takes the steps together, and waits at a barrier after each.

use std::fmt::Write;

use super::functions::element_type;
use super::text::together;
use super::writer::{HISTORY_FULL, Rendered, Writer};
use crate::coverage::Event;
use crate::gpu::launch::{Action, Launch, Step};
use crate::gpu::packing::{Item, Packed, items, pack, walk};
use crate::gpu::processor::{MEETING_BYTES, Processor, RUN_BYTES};
use crate::gpu::schedule::{Kind, Schedule};
use crate::kernel::{Base, BufferId, Move, Repeat};
use crate::plan::{Buffers, Shards};

struct Region<'a> {
    writer: Writer<'a>,
    threads: usize,
    /// Whether it has a loop that only its data ends, and that a failure must therefore stop.
    may_not_end: bool,
    chip_bytes: usize,
    /// For each block: its temporaries that shared memory has no room for, and one step of all its histories.
    spilled_bytes: usize,
    step_bytes: usize,
}

/// A block for each shard of a batch.
pub fn for_shards(shards: &Shards<Launch>, threads: usize, buffers: &Buffers, gpu: &Processor) -> Rendered {
    let (mut region, mut kinds) = (Region::new(threads, buffers, gpu), vec![]);
    for shard in &shards.kinds {
        let (steps, mut text) = (&shard.scope.steps, String::new());
        for &(cursor, Base { buffer, offset }, stride) in &shard.cursors {
            let whole = region.writer.name(buffer);
            text += &region.declare(cursor, &format!("(GLOBAL char *){whole} + {offset} + (i64)BLOCK * {stride}"));
        }
        let is_own = |buffer| shard.scope.scratch.iter().any(|&(own, _)| own == buffer);
        text += &region.house(items(steps, buffers, &is_own), &|_| true);
        kinds.push(text + &region.body(steps));
    }
    let statements = match &kinds[..] {
        [others, last] => format!("if (BLOCK < {}) {} else {}", shards.count - 1, together(others), together(last)),
        _ => kinds.concat(),
    };
    region.finish(&statements, shards.count)
}

/// Steps with too little work to repay launches. `is_private` tells which buffers no other step uses.
pub fn for_one_block(
    steps: &[Step],
    is_private: &dyn Fn(BufferId) -> bool,
    threads: usize,
    buffers: &Buffers,
    gpu: &Processor,
) -> Rendered {
    let (mut region, mut items) = (Region::new(threads, buffers, gpu), items(steps, buffers, is_private));
    // The host cannot know how often two addresses were swapped. So such a buffer is copied in, and home again.
    let mut visiting = vec![];
    for item in items.iter_mut().filter(|item| !item.buffers.iter().copied().all(is_private)) {
        visiting.extend(item.buffers.iter().copied().filter(|&buffer| !is_private(buffer)));
        item.life = (0, usize::MAX);
    }
    let (mut homes, mut arrivals, mut returns) = (String::new(), String::new(), String::new());
    for &buffer in &visiting {
        let (name, pointer) = (region.writer.name(buffer), region.writer.pointer_type(buffer));
        _ = writeln!(homes, "{pointer}home_{name} = {name};");
        arrivals += &region.each_element(buffer, &format!("{name}[at] = home_{name}[at];"));
        returns += &region.each_element(buffer, &format!("home_{name}[at] = {name}[at];"));
    }
    region.writer.visiting = visiting;
    let declarations = region.house(items, &|item| item.buffers.len() > 1);
    let waits = if arrivals.is_empty() { "" } else { "BARRIER;\n" };
    let statements = format!("{homes}{{\n{declarations}{arrivals}{waits}{}{returns}}}", region.body(steps));
    region.finish(&statements, 1)
}

impl<'a> Region<'a> {
    fn new(threads: usize, buffers: &'a Buffers, gpu: &'a Processor) -> Self {
        let mut writer = Writer::new(buffers, gpu);
        writer.has_steps = true;
        Self { writer, threads, may_not_end: false, chip_bytes: 0, spilled_bytes: 0, step_bytes: 0 }
    }

    fn declare(&mut self, buffer: BufferId, address: &str) -> String {
        self.writer.declared.insert(buffer);
        self.writer.declaration(buffer, address)
    }

    /// Puts temporaries in shared memory. Of those that do not fit, some `must_move` to the block's work memory.
    fn house(&mut self, items: Vec<Item>, must_move: &dyn Fn(&Item) -> bool) -> String {
        let gpu = self.writer.gpu;
        let room = gpu.limits.shared_bytes.saturating_sub(MEETING_BYTES + 4 * RUN_BYTES).min(gpu.tuning.max_on_chip);
        let Packed { offsets: on_chip, bytes, mut rest } = pack(items, room);
        Event::Spilled.count_if(!rest.is_empty());
        rest.retain(must_move);
        let spilled = pack(rest, usize::MAX);
        (self.chip_bytes, self.spilled_bytes) = (self.chip_bytes.max(bytes), self.spilled_bytes.max(spilled.bytes));
        self.writer.on_chip.extend(on_chip.iter().map(|&(buffer, _)| buffer));
        let mut text = String::new();
        for (start, offsets) in [("(LOCAL char *)chip", on_chip), ("spilled", spilled.offsets)] {
            text.extend(
                offsets.into_iter().map(|(buffer, offset)| self.declare(buffer, &format!("{start} + {offset}"))),
            );
        }
        text
    }

    /// The steps, after the cursors that they point.
    fn body(&mut self, steps: &[Step]) -> String {
        let mut cursors = String::new();
        walk(steps, &mut |step| match step.action {
            Action::Move(Move::Point(cursor, first)) if first.buffer != cursor => cursors += &self.declare(cursor, "0"),
            Action::Loop(Repeat::While(_), _) | Action::WhileVjp { .. } => self.may_not_end = true,
            _ => {}
        });
        cursors + &self.steps(steps)
    }

    fn finish(mut self, statements: &str, blocks: usize) -> Rendered {
        let mut start = String::new();
        if self.chip_bytes > 0 {
            _ = writeln!(start, "SHARED u64 chip[{}];", self.chip_bytes / 8);
        }
        if self.spilled_bytes > 0 {
            _ = writeln!(start, "GLOBAL char *spilled = work + (i64)BLOCK * {};", self.spilled_bytes);
        }
        if self.step_bytes > 0 {
            _ = writeln!(start, "const i64 room = history_steps * {};\ni64 top = 0;", self.step_bytes);
            start += "GLOBAL char *history = histories + BLOCK * room;\n";
        }
        if self.may_not_end {
            // What an earlier kernel left after a failure could keep a loop going too.
            start += "SHARED u32 stop;\nif (THREAD == 0) stop = ATOMIC_OR((GLOBAL u32 *)workspace, 0);\nBARRIER;\n";
        }
        self.writer.uses_status = self.may_not_end;
        self.writer.work_bytes = self.spilled_bytes.saturating_mul(blocks);
        self.writer.history_bytes = self.step_bytes.saturating_mul(blocks);
        self.writer.finish(&(start + statements), blocks, self.threads)
    }

    fn each_element(&self, buffer: BufferId, statement: &str) -> String {
        let count = self.writer.buffers[buffer].span.len();
        let index = if count > self.writer.gpu.tuning.max_narrow_index { "i64" } else { "int" };
        format!("for ({index} at = THREAD; at < {count}; at += {}) {statement}\n", self.threads)
    }

    /// All threads read it before any can write it again.
    fn flag(&mut self, Base { buffer, offset }: Base, further: &str) -> String {
        format!("const bool flag = {}[{offset}]{further};\nBARRIER;\n", self.writer.name(buffer))
    }

    fn steps(&mut self, steps: &[Step]) -> String {
        steps.iter().map(|step| self.step(&step.action)).collect()
    }

    fn step(&mut self, action: &Action) -> String {
        match *action {
            Action::Launch(ref launch) => self.launch(launch),
            Action::Move(Move::Point(cursor, Base { buffer, offset })) => {
                let elements = offset / self.writer.buffers[buffer].dtype.size_in_bytes().cast_signed();
                format!("{} = {} + {elements};\n", self.writer.name(cursor), self.writer.name(buffer))
            }
            Action::Move(Move::Swap(a, b)) => {
                let (pointer, [a, b]) = (self.writer.pointer_type(a), [a, b].map(|buffer| self.writer.name(buffer)));
                format!("{{ {pointer}other = {a}; {a} = {b}; {b} = other; }}\n")
            }
            Action::Branch { flag, ref then, ref otherwise } => {
                let (flag, then, otherwise) = (self.flag(flag, ""), self.steps(then), self.steps(otherwise));
                format!("{{\n{flag}if (flag) {} else {}\n}}\nTOGETHER;\n", together(&then), together(&otherwise))
            }
            Action::Loop(Repeat::Times(count), ref body) => {
                let index = if count > self.writer.gpu.tuning.max_narrow_index { "i64" } else { "int" };
                let body = together(&self.steps(body));
                format!("#pragma unroll 1\nfor ({index} step = 0; step < {count}; step++) {body}\nTOGETHER;\n")
            }
            Action::Loop(Repeat::While(flag), ref body) => {
                let (flag, body) = (self.flag(flag, " && !stop"), self.steps(body));
                format!("for (;;) {{\n{flag}if (!flag) break;\nTOGETHER;\n{body}}}\nTOGETHER;\n")
            }
            Action::WhileVjp { flag, ref saved, ref forward, ref back } => self.while_vjp(flag, saved, forward, back),
            Action::HostCall(_) | Action::Release(_) | Action::Shards(_) => unreachable!("no block takes such a step"),
        }
    }

    fn launch(&mut self, launch: &Launch) -> String {
        let (checked_before, mut text) = (std::mem::take(&mut self.writer.checks), String::new());
        for nest in &launch.nests {
            let schedule = Schedule::for_block(nest, self.threads, self.writer.gpu);
            let Kind::Spread(spread) = schedule.kind else { unreachable!("a block has one kind of schedule") };
            text += &self.writer.spread_in_block(&schedule, spread);
        }
        if self.writer.checks && self.may_not_end {
            text += "if (failed) ATOMIC_OR(&stop, 1);\n";
        }
        self.writer.checks |= checked_before;
        text + "BARRIER;\n"
    }

    /// The history is a stack, which inner loops share. A loop that outgrows it tells the host to run again with more.
    fn while_vjp(&mut self, flag: Base, saved: &[BufferId], forward: &[Step], back: &[Step]) -> String {
        let (mut saves, mut loads, mut bytes) = (String::new(), String::new(), 0);
        for &buffer in saved {
            let (name, element) = (self.writer.name(buffer), element_type(self.writer.buffers[buffer].dtype));
            let kept = format!("((GLOBAL {element} *)(history + top + {bytes}))[at]");
            saves += &self.each_element(buffer, &format!("{kept} = {name}[at];"));
            loads += &self.each_element(buffer, &format!("{name}[at] = {kept};"));
            bytes += self.writer.buffers[buffer].bytes().next_multiple_of(8);
        }
        // Even with nothing to keep, the top counts the steps.
        let bytes = bytes.max(8);
        self.step_bytes += bytes;
        let (flag, forward, back) = (self.flag(flag, " && !stop"), self.steps(forward), self.steps(back));
        format!(
            "{{
            const i64 bottom = top;
            for (;;) {{
            {flag}const bool is_full = flag && top + {bytes} > room;
            if (is_full && THREAD == 0) {{
            ATOMIC_OR((GLOBAL u32 *)workspace, {HISTORY_FULL});
            stop = 1;
            }}
            TOGETHER;
            if (!flag || is_full) break;
            TOGETHER;
            {saves}top += {bytes};
            BARRIER;
            {forward}}}
            BARRIER;
            while (top > bottom) {{
            TOGETHER;
            top -= {bytes};
            {loads}BARRIER;
            {back}}}
            TOGETHER;
            }}\n"
        )
    }
}

//! A nest whose outputs are dealt out to groups of threads. The threads of a group share the terms of a sum.

use std::fmt::Write;

use super::functions::{c_type, element_type, joined, literal};
use super::text::together;
use super::writer::Writer;
use crate::coverage::Event;
use crate::gpu::processor::{MEETING_BYTES, floor_power};
use crate::gpu::schedule::{Schedule, Spread};
use crate::program::Fold;

/// The statements of some blocks, which count from 0 in `block`.
pub struct Part {
    pub statements: String,
    pub blocks: usize,
}

/// One thread folds this many values from shared memory, or twice as many in the last round.
const FAN_IN: usize = 8;

impl Spread {
    /// How far the members of a group are from each other.
    fn step(&self, threads: usize) -> usize {
        if self.is_along_sum { 1 } else { threads / self.group }
    }

    /// Declares a thread's place in its group, and its group's in the block.
    fn roles(&self, threads: usize) -> String {
        match (self.group, self.step(threads)) {
            (1, _) => "const int member = 0, own = THREAD;\n".into(),
            (group, 1) if self.is_along_sum => {
                format!("const int member = THREAD % {group}, own = THREAD / {group};\n")
            }
            (_, step) => format!("const int member = THREAD / {step}, own = THREAD % {step};\n"),
        }
    }
}

impl Writer<'_> {
    /// All threads of one block run this. It does not wait for its stores.
    pub fn spread_in_block(&mut self, schedule: &Schedule, spread: Spread) -> String {
        let (index, outputs) = (schedule.index_type(), schedule.nest.count(&schedule.roles.outputs));
        let (finish, groups) = (self.pass(&schedule.nest.finish, schedule, &[]), schedule.threads / spread.group);
        let (roles, work) = (spread.roles(schedule.threads), self.one_output(schedule, spread, "member", &finish));
        if outputs <= groups {
            return format!("{{\n{roles}const {index} output = own;\n{work}}}\n");
        }
        let rounds = format!("for ({index} first = 0; first < {outputs}; first += {groups})");
        let round = format!("{roles}const {index} output = first + own;\n{work}");
        if spread.group > 1 {
            format!("{rounds} {}\nTOGETHER;\n", together(&round))
        } else {
            format!("{rounds} {{\n{round}}}\n")
        }
    }

    /// With several chunks, it leaves their partial results at this offset into the work memory.
    pub fn spread_on_grid(&mut self, schedule: &Schedule, spread: Spread, partials: usize) -> Part {
        let (Spread { group, chunks, repeats, .. }, index) = (spread, schedule.index_type());
        let groups = schedule.threads / group;
        let rows = schedule.nest.count(&schedule.roles.outputs).div_ceil(groups * repeats);
        let finish = self.finish_or_keep(schedule, partials);
        let work = self.one_output(schedule, spread, &format!("chunk * {group} + member"), &finish);
        let mut statements = spread.roles(schedule.threads);
        _ = match chunks {
            1 => writeln!(statements, "const {index} chunk = 0, row = block;"),
            _ => writeln!(statements, "const {index} chunk = block / {rows}, row = block % {rows};"),
        };
        _ = match repeats {
            1 => write!(statements, "const {index} output = row * {groups} + own;\n{work}"),
            _ => write!(
                statements,
                "#pragma unroll
                for (int repeat = 0; repeat < {repeats}; repeat++) {{
                const {index} output = (row * {repeats} + repeat) * {groups} + own;\n{work}}}\n"
            ),
        };
        Part { statements, blocks: rows * chunks }
    }

    /// The work of one group on the entry `output`. `first_term` is that of this thread.
    fn one_output(&mut self, schedule: &Schedule, spread: Spread, first_term: &str, finish: &str) -> String {
        let (nest, roles) = (schedule.nest, &schedule.roles);
        let serial =
            |is_reduced| roles.serial.iter().copied().filter(move |&at| nest.loops[at].is_reduced == is_reduced);
        let (counters, is_live) =
            (schedule.counters(&roles.outputs, "output"), format!("output < {}", nest.count(&roles.outputs)));
        let point = schedule.in_order(serial(true), self.pass(&nest.body, schedule, &[]));
        if nest.reductions().is_empty() {
            return format!("if ({is_live}) {{\n{counters}{}}}\n", schedule.in_order(serial(false), point));
        }
        let terms = self.each_term(schedule, first_term, spread.group * spread.chunks, &point);
        let (start, folded) = (accumulators(schedule), self.fold_group(schedule, spread));
        let whole = match spread.group {
            1 => format!("if ({is_live}) {{\n{start}{terms}{{\n{finish}}}\n}}\n"),
            _ => format!("{start}if ({is_live}) {{\n{terms}}}\n{folded}if ({is_live} && member == 0) {{\n{finish}}}\n"),
        };
        if spread.group > 1 && serial(false).next().is_some() {
            return counters + &schedule.in_order(serial(false), together(&whole) + "\n") + "TOGETHER;\n";
        }
        counters + &schedule.in_order(serial(false), whole)
    }

    /// A long chain is cut into stretches of about its square root, each of which starts from nothing.
    fn each_term(&mut self, schedule: &Schedule, first: &str, step: usize, point: &str) -> String {
        let (index, count) = (schedule.index_type(), schedule.nest.count(&schedule.roles.terms));
        let point = format!("{{\n{}{point}}}\n", schedule.counters(&schedule.roles.terms, "term"));
        let chain = count.div_ceil(step);
        if chain <= schedule.max_chain {
            return format!("for ({index} term = {first}; term < {count}; term += {step}) {point}");
        }
        Event::LongChain.count();
        let (stretch, mut before, mut after) = (chain.isqrt() * step, String::new(), String::new());
        for (reg, fold, dtype) in schedule.nest.reductions() {
            let [total, kept] = [format!("a{reg}"), format!("kept{reg}")];
            _ = writeln!(
                before,
                "const {} {kept} = {total};\n{total} = {};",
                c_type(dtype),
                literal(fold.identity(dtype))
            );
            _ = writeln!(after, "{total} = {};", joined(fold, dtype, [&kept, &total], &mut self.functions));
        }
        format!(
            "for ({index} start = {first}; start < {count}; start += {stretch}) {{
            const {index} end = start + {stretch} < {count} ? start + {stretch} : {count};
            {before}for ({index} term = start; term < end; term += {step}) {point}{after}}}\n"
        )
    }

    /// Leaves each total with the first member of its group, by a tree of a fixed shape.
    fn fold_group(&mut self, schedule: &Schedule, spread: Spread) -> String {
        let (mut text, step, slot_bytes) = (String::new(), spread.step(schedule.threads), 8 * schedule.threads);
        let reductions = if spread.group > 1 { schedule.nest.reductions() } else { vec![] };
        for some in reductions.chunks((MEETING_BYTES / slot_bytes).max(1)) {
            let (mut puts, mut joins) = (String::new(), String::new());
            for (at, &(reg, fold, dtype)) in some.iter().enumerate() {
                let slots = self.meeting(element_type(dtype), at * slot_bytes, (at + 1) * slot_bytes);
                let (total, other) = (format!("a{reg}"), format!("{slots}[THREAD + other * {step}]"));
                _ = writeln!(puts, "{slots}[THREAD] = {total};");
                _ = writeln!(joins, "{total} = {};", joined(fold, dtype, [&total, &other], &mut self.functions));
            }
            let mut width = spread.group;
            while width > 1 {
                let left = if width <= 2 * FAN_IN { 1 } else { width / FAN_IN };
                _ = write!(
                    text,
                    "if (member >= {left} && member < {width}) {{\n{puts}}}
                    BARRIER;
                    if (member < {left}) for (int other = {left}; other < {width}; other += {left}) {{\n{joins}}}\n"
                );
                width = left;
            }
            text += "BARRIER;\n";
        }
        text
    }

    /// What becomes of the totals of `output`: they are finished, or kept as the partial results of `chunk`.
    pub fn finish_or_keep(&mut self, schedule: &Schedule, partials: usize) -> String {
        if schedule.chunks() == 1 {
            return self.pass(&schedule.nest.finish, schedule, &[]);
        }
        let reductions = schedule.nest.reductions().into_iter().enumerate();
        reductions.map(|(at, (reg, ..))| format!("{} = a{reg};\n", partial(schedule, partials, at))).collect()
    }

    /// Folds the partial results in a fixed order, so that the totals repeat bit for bit.
    pub fn fold_partials(&mut self, schedule: &Schedule, partials: usize) -> Part {
        let (outputs, chunks, threads) =
            (schedule.nest.count(&schedule.roles.outputs), schedule.chunks(), schedule.threads);
        let group = floor_power((chunks / 2).min(threads / floor_power(outputs.min(FAN_IN))));
        let (spread, index) = (Spread { group, is_along_sum: false, chunks: 1, repeats: 1 }, schedule.index_type());
        let mut joins = String::new();
        for (at, (reg, fold, dtype)) in schedule.nest.reductions().into_iter().enumerate() {
            let (total, other) = (format!("a{reg}"), partial(schedule, partials, at));
            _ = writeln!(joins, "{total} = {};", joined(fold, dtype, [&total, &other], &mut self.functions));
        }
        let (roles, start, groups) = (spread.roles(threads), accumulators(schedule), threads / group);
        let (folded, counters) =
            (self.fold_group(schedule, spread), schedule.counters(&schedule.roles.outputs, "output"));
        let finish = self.pass(&schedule.nest.finish, schedule, &[]);
        let statements = format!(
            "{roles}const {index} output = ({index})block * {groups} + own;
            {start}if (output < {outputs}) for (int chunk = member; chunk < {chunks}; chunk += {group}) {{\n{joins}}}
            {folded}if (output < {outputs} && member == 0) {{\n{counters}{finish}}}\n"
        );
        Part { statements, blocks: outputs.div_ceil(groups) }
    }
}

fn accumulators(schedule: &Schedule) -> String {
    let declared =
        |(reg, fold, dtype): (_, Fold, _)| format!("{} a{reg} = {};\n", c_type(dtype), literal(fold.identity(dtype)));
    schedule.nest.reductions().into_iter().map(declared).collect()
}

/// The bytes of the partial results of one reduction, whatever its dtype.
pub fn partial_bytes(schedule: &Schedule) -> usize {
    8 * schedule.chunks() * schedule.nest.count(&schedule.roles.outputs)
}

/// The partial result of the reduction at this position, for `chunk` and `output`.
fn partial(schedule: &Schedule, partials: usize, at: usize) -> String {
    let (element, outputs) =
        (element_type(schedule.nest.reductions()[at].2), schedule.nest.count(&schedule.roles.outputs));
    format!("((GLOBAL {element} *)(work + {}))[chunk * {outputs} + output]", partials + at * partial_bytes(schedule))
}

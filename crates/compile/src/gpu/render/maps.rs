//! Maps that do better than an element for each thread: by moving 16 bytes at once, or by transposing a square.

use std::fmt::Write;

use super::functions::element_type;
use super::spread::Part;
use super::writer::Writer;
use crate::gpu::schedule::Schedule;

impl Writer<'_> {
    pub fn in_runs(&mut self, schedule: &Schedule, length: usize, places: &[usize]) -> Part {
        let (nest, index, threads) = (schedule.nest, schedule.index_type(), schedule.threads);
        let (mut loads, mut stores, mut staged) = (String::new(), String::new(), vec![]);
        for (inst, at, place) in nest.body.accesses().filter(|(_, at, _)| places.contains(at)) {
            let run = format!("{}_run", element_type(place.dtype));
            let in_memory = format!("*(GLOBAL {run} *)&{}", self.element(place, None));
            if inst.writes() {
                _ = writeln!(loads, "{run} run{at};");
                _ = writeln!(stores, "{in_memory} = run{at};");
            } else {
                _ = writeln!(loads, "const {run} run{at} = {in_memory};");
            }
            staged.push((at, format!("run{at}.at[each]")));
        }
        let (count, last, point) =
            (nest.points() / length, nest.loops.len() - 1, self.pass(&nest.body, schedule, &staged));
        let counters = schedule.counters(&schedule.roles.outputs, &format!("output * {length}"));
        let statements = format!(
            "const {index} output = ({index})block * {threads} + THREAD;
            if (output < {count}) {{
            {counters}const {index} first = i{last};
            {loads}#pragma unroll
            for (int each = 0; each < {length}; each++) {{
            const {index} i{last} = first + each;
            {point}}}
            {stores}}}\n"
        );
        Part { statements, blocks: count.div_ceil(threads) }
    }

    /// The rows of a square have one more element than they need, so that a column lies in different banks.
    pub fn transposed(&mut self, schedule: &Schedule, across: usize, side: usize, places: &[usize]) -> Part {
        let (nest, index, threads) = (schedule.nest, schedule.index_type(), schedule.threads);
        let (last, row_length) = (nest.loops.len() - 1, side + 1);
        let (mut loads, mut staged, square_bytes) = (String::new(), vec![], 8 * side * row_length);
        for (number, &at) in places.iter().enumerate() {
            let place = &nest.body.places[at];
            let square = self.meeting(element_type(place.dtype), number * square_bytes, (number + 1) * square_bytes);
            _ = writeln!(loads, "{square}[slow * {row_length} + fast] = {};", self.element(place, None));
            staged.push((at, format!("{square}[fast * {row_length} + slow]")));
        }
        let [height, width] = [across, last].map(|at| nest.loops[at].size);
        let each_element = |[down, right]: [&str; 2], statements: &str| {
            format!(
                "for (int fast = THREAD % {side}, slow = THREAD / {side}; slow < {side}; slow += {}) {{
                const {index} i{across} = top + {down}, i{last} = left + {right};
                if (i{across} < {height} && i{last} < {width}) {{\n{statements}}}\n}}\n",
                threads / side
            )
        };
        let (others, [down, right]) =
            (Vec::from_iter((0..last).filter(|&at| at != across)), [height, width].map(|size| size.div_ceil(side)));
        let statements = format!(
            "const {index} left = ({index})(block % {right}) * {side}, top = ({index})(block / {right} % {down}) * {side};
            {}{}BARRIER;\n{}",
            schedule.counters(&others, &format!("block / {}", down * right)),
            each_element(["fast", "slow"], &loads),
            each_element(["slow", "fast"], &self.pass(&nest.body, schedule, &staged)),
        );
        Part { statements, blocks: nest.count(&others) * down * right }
    }
}

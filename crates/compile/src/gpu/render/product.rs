//! A product in tiles. While a block multiplies one from shared memory, it fetches the next into registers.

use super::functions::c_type;
use super::spread::Part;
use super::writer::Writer;
use crate::gpu::processor::RUN_BYTES;
use crate::gpu::schedule::{Schedule, Side, Tiling};

/// Elements between the rows of a tile, which keep them aligned and in different banks.
const PADDING: usize = 4;

impl Writer<'_> {
    pub fn in_tiles(&mut self, schedule: &Schedule, tiling: &Tiling, partials: usize) -> Part {
        let (nest, index, &Tiling { edge, chunks, length, .. }) = (schedule.nest, schedule.index_type(), tiling);
        let [count, m, n, k] =
            [&tiling.batch, &tiling.rows.loops, &tiling.columns.loops, &tiling.depth].map(|loops| nest.count(loops));
        let (reg, _, dtype) = nest.reductions()[0];
        let (real, [tall, wide]) = (c_type(dtype), [tiling.rows.tile, tiling.columns.tile]);
        let (down, across, high, broad) = (m.div_ceil(tall), n.div_ceil(wide), tall / edge, wide / edge);

        let bytes = |tile: usize| (edge * (tile + PADDING) * dtype.size_in_bytes()).next_multiple_of(RUN_BYTES);
        let row_tile = self.meeting(real, 0, bytes(tall));
        let column_tile = self.meeting(real, bytes(tall), bytes(tall) + bytes(wide));
        let (fetch_rows, put_rows) = self.staging("row", &tiling.rows, &row_tile, schedule, tiling);
        let (fetch_columns, put_columns) = self.staging("column", &tiling.columns, &column_tile, schedule, tiling);

        // A thread's columns lie in runs of 16 bytes, which one instruction reads.
        let run = broad.min(RUN_BYTES / dtype.size_in_bytes());
        let own_row = format!("THREAD / {edge} * {high} + x");
        let own_column = format!("(y / {run} * {edge} + THREAD % {edge}) * {run} + y % {run}");
        let each_sum = format!(
            "#pragma unroll\nfor (int x = 0; x < {high}; x++)\n#pragma unroll\nfor (int y = 0; y < {broad}; y++)"
        );
        let [of_batch, of_row, of_column] =
            [(&tiling.batch, "matrix"), (&tiling.rows.loops, "row"), (&tiling.columns.loops, "column")]
                .map(|(loops, number)| schedule.counters(loops, number));
        let (tiles, row_length, column_length) = (down * across, tall + PADDING, wide + PADDING);
        let (all_tiles, finish) = (tiles * count, self.finish_or_keep(schedule, partials));
        let statements = format!(
            "const {index} first_column = ({index})(block % {across}) * {wide};
            const {index} first_row = ({index})(block / {across} % {down}) * {tall};
            const {index} matrix = block / {tiles} % {count}, chunk = block / {all_tiles};
            {of_batch}{index} next = chunk * {length};
            const {index} end = next + {length} < {k} ? next + {length} : {k};
            {real} sums[{high}][{broad}] = {{{{0}}}}, next_rows[{high}], next_columns[{broad}];
            {fetch_rows}{fetch_columns}TOGETHER;
            while (next < end) {{
            TOGETHER;
            {put_rows}{put_columns}BARRIER;
            next += {edge};
            {fetch_rows}{fetch_columns}UNROLL_TILE
            for (int term = 0; term < {edge}; term++)
            {each_sum} {{
            const {real} a = {row_tile}[term * {row_length} + {own_row}];
            sums[x][y] = fma(a, {column_tile}[term * {column_length} + {own_column}], sums[x][y]);
            }}
            BARRIER;
            }}
            TOGETHER;
            {each_sum} {{
            const {index} row = first_row + {own_row}, column = first_column + {own_column};
            if (row < {m} && column < {n}) {{
            const {index} output = (matrix * {m} + row) * {n} + column;
            const {real} a{reg} = sums[x][y];
            {of_row}{of_column}{finish}}}
            }}\n"
        );
        Part { statements, blocks: all_tiles * chunks }
    }

    /// The statements that fetch an operand's next tile into registers, and those that put it into shared memory.
    /// Beyond its ends an operand is 0.
    fn staging(
        &mut self,
        name: &str,
        side: &Side,
        tile: &str,
        schedule: &Schedule,
        tiling: &Tiling,
    ) -> (String, String) {
        let (edge, threads, width) = (tiling.edge, schedule.threads, side.tile);
        let position = match side.is_along_depth {
            true => format!("term = number % {edge}, entry = number / {edge}"),
            false => format!("entry = number % {width}, term = number / {width}"),
        };
        let each = format!(
            "#pragma unroll
            for (int each = 0; each < {}; each++) {{
            const int number = THREAD + each * {threads}, {position};\n",
            width / edge
        );
        let own_counters = schedule.counters(&side.loops, &format!("first_{name} + entry"));
        let counters = own_counters + &schedule.counters(&tiling.depth, "next + term");
        let is_inside = format!("first_{name} + entry < {} && next + term < end", schedule.nest.count(&side.loops));
        let element = self.element(&schedule.nest.body.places[side.place], None);
        (
            format!("{each}{counters}next_{name}s[each] = {is_inside} ? {element} : 0;\n}}\n"),
            format!("{each}{tile}[term * {} + entry] = next_{name}s[each];\n}}\n", width + PADDING),
        )
    }
}

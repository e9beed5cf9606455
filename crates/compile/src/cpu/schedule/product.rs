//! The register tile of a matrix product: how many rows and columns one pass multiplies.

use crate::cpu::processor::Vectors;
use crate::ir::Dims;

/// Which operands of a product move along a loop.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Varies {
    Neither,
    Right,
    Left,
    Both,
}

impl Varies {
    pub fn of(left: bool, right: bool) -> Self {
        match (left, right) {
            (false, false) => Self::Neither,
            (false, true) => Self::Right,
            (true, false) => Self::Left,
            (true, true) => Self::Both,
        }
    }
}

/// One side of a tile: a loop along which only one operand moves, if there is one.
#[derive(Clone, Copy)]
struct Side {
    along: Option<usize>,
    /// Its length, in vectors if the lanes run along it.
    units: usize,
    has_lanes: bool,
}

impl Side {
    /// The vectors of one operand stay in registers while the other's elements pass by, so they are few.
    fn widest(self, vectors: Vectors, accumulators: usize) -> usize {
        self.units.min(if self.has_lanes { vectors.registers / 16 + 2 } else { accumulators })
    }

    /// The lengths into which pieces of this many units cut it, each with how often it comes.
    fn pieces(self, length: usize) -> [(usize, usize); 2] {
        [(length, self.units / length), (self.units % length, 1)]
    }

    /// An odd number of vectors may end inside a cache line, which is then fetched twice.
    fn splits_lines(self, length: usize) -> bool {
        self.has_lanes && length % 2 == 1 && length < self.units
    }
}

/// Cycles for one term of each sum in a tile: two products a cycle, two loads a cycle, and four cycles until a
/// sum can be added to again.
fn cycles_of_pass(rows: usize, columns: usize) -> f64 {
    let (products, loads, latency) = (rows * columns, rows + columns + 2, 8);
    if products == 0 { 0.0 } else { products.max(loads).max(latency) as f64 / 2.0 }
}

/// Cycles for each product of two units, with tiles of this size.
fn cycles_of_tiling([left, right]: [Side; 2], [rows, columns]: [usize; 2]) -> f64 {
    const TIE_BREAKING: f64 = 1e-3;
    const SPLIT_LINES: f64 = 0.03;
    let mut cycles = 0.0;
    for (height, down) in left.pieces(rows) {
        for (width, across) in right.pieces(columns) {
            cycles += (down * across) as f64 * cycles_of_pass(height, width);
        }
    }
    let loads = (rows + columns) as f64 / (rows * columns) as f64;
    let splits_lines = left.splits_lines(rows) || right.splits_lines(columns);
    cycles / (left.units * right.units) as f64 + TIE_BREAKING * loads + if splits_lines { SPLIT_LINES } else { 0.0 }
}

/// The cycles for each multiplication with the best tile, and how far that unrolls each loop.
pub fn register_tile(
    sizes: &[usize],
    varies: &[Varies],
    is_reduced: &[bool],
    lane: usize,
    vectors: Vectors,
) -> (f64, Dims) {
    let units = |at: usize| if at == lane { sizes[at].div_ceil(vectors.lanes) } else { sizes[at] };
    // The operand that has the lanes is tiled along them.
    let sides = |operand: Varies| -> Vec<Side> {
        let loops = (0..sizes.len()).filter(|&at| varies[at] == operand && !is_reduced[at]);
        let has_lanes = loops.clone().any(|at| at == lane);
        let sides = loops.filter(|&at| !has_lanes || at == lane).map(|at| Side {
            along: Some(at),
            units: units(at),
            has_lanes,
        });
        sides.chain([Side { along: None, units: 1, has_lanes: false }]).collect()
    };
    let accumulators = vectors.registers * 3 / 4;
    let (mut least, mut unrolls) = (f64::INFINITY, Dims::new());
    for left in sides(Varies::Left) {
        for right in sides(Varies::Right) {
            for rows in 1..=left.widest(vectors, accumulators) {
                for columns in 1..=right.widest(vectors, accumulators).min(accumulators / rows) {
                    let cycles = cycles_of_tiling([left, right], [rows, columns]);
                    if cycles < least {
                        (least, unrolls) = (cycles, Dims::from_elem(1, sizes.len()));
                        if let Some(at) = left.along {
                            unrolls[at] = rows;
                        }
                        if let Some(at) = right.along {
                            unrolls[at] = columns;
                        }
                    }
                }
            }
        }
    }
    (least * units(lane) as f64 / sizes[lane] as f64, unrolls)
}

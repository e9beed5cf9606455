//! Where the entries of a matrix are.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::cpu::Array;
use crate::cpu::sparse::Factorizer;
use crate::error::{OrRaise, filled, reserve, with_room};
use crate::tensor::Tensor;

/// Compressed rows, with what has been worked out from them. Entries are numbered in row-major order.
#[derive(Default)]
pub(super) struct Pattern {
    pub shape: [usize; 2],
    /// Row `i` has the entries `starts[i]..starts[i + 1]`.
    pub starts: Vec<usize>,
    /// Strictly ascending in each row.
    pub columns: Vec<usize>,
    pub factorizer: Factorizer,
    indices: OnceLock<[Tensor; 2]>,
    transposed: OnceLock<Transposed>,
}

pub(super) struct Transposed {
    pub pattern: Arc<Pattern>,
    /// For each of its entries, the number that it had before.
    pub sources: Vec<usize>,
}

/// A plain `i64` vector, whatever transform is running.
pub(super) fn index_tensor(indices: impl IntoIterator<Item = usize>) -> Tensor {
    let indices: Vec<_> = indices.into_iter().map(|index| index as i64).collect();
    let shape = [indices.len()];
    Tensor::from_array(Array::from_vec(indices, &shape))
}

impl Pattern {
    /// `fill` appends the columns of a row, in strictly ascending order.
    pub fn by_rows(shape: [usize; 2], fill: &mut dyn FnMut(usize, &mut Vec<usize>)) -> Self {
        let (mut starts, mut columns) = (with_room(shape[0].saturating_add(1)).or_raise(), vec![]);
        starts.push(0);
        for row in 0..shape[0] {
            fill(row, &mut columns);
            starts.push(columns.len());
        }
        Self { shape, starts, columns, ..Self::default() }
    }

    /// The pattern of these places, and for each its entry. They may repeat, and come in any order.
    pub fn of_places(shape: [usize; 2], mut places: Vec<(usize, usize)>) -> (Self, Vec<usize>) {
        let given = places.clone();
        places.sort_unstable();
        places.dedup();
        let mut rest = &places[..];
        let pattern = Self::by_rows(shape, &mut |row, columns| {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|place| place.0 == row).count());
            columns.extend(own.iter().map(|place| place.1));
        });
        let entries = given.into_iter().filter_map(|(row, column)| pattern.entry(row, column)).collect();
        (pattern, entries)
    }

    pub fn nnz(&self) -> usize {
        self.columns.len()
    }

    pub fn row(&self, row: usize) -> &[usize] {
        &self.columns[self.starts[row]..self.starts[row + 1]]
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[usize]> {
        (0..self.shape[0]).map(|row| self.row(row))
    }

    /// The row and the column of each entry.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows().enumerate().flat_map(|(row, columns)| columns.iter().map(move |&column| (row, column)))
    }

    pub fn entry(&self, row: usize, column: usize) -> Option<usize> {
        self.row(row).binary_search(&column).ok().map(|at| self.starts[row] + at)
    }

    pub fn longest_row(&self) -> usize {
        self.rows().map(<[_]>::len).max().unwrap_or(0)
    }

    /// The rows and the columns of the entries, as two vectors.
    pub fn indices(&self) -> &[Tensor; 2] {
        let rows = || index_tensor(self.places().map(|(row, _)| row));
        self.indices.get_or_init(|| [rows(), index_tensor(self.columns.iter().copied())])
    }

    pub fn transposed(&self) -> &Transposed {
        self.transposed.get_or_init(|| {
            let [height, width] = self.shape;
            let mut starts = filled(0, width.saturating_add(1)).or_raise();
            for &column in &self.columns {
                starts[column + 1] += 1;
            }
            for column in 0..width {
                starts[column + 1] += starts[column];
            }
            let (mut next, mut columns, mut sources) = (starts.clone(), vec![0; self.nnz()], vec![0; self.nnz()]);
            for (entry, (row, column)) in self.places().enumerate() {
                (columns[next[column]], sources[next[column]]) = (row, entry);
                next[column] += 1;
            }
            Transposed {
                pattern: Arc::new(Self { shape: [width, height], starts, columns, ..Self::default() }),
                sources,
            }
        })
    }

    pub fn t(&self) -> &Self {
        &self.transposed().pattern
    }

    /// The entries at the places that pass the test.
    pub fn filtered(&self, keep: impl Fn(usize, usize) -> bool) -> Self {
        Self::by_rows(self.shape, &mut |row, columns| {
            columns.extend(self.row(row).iter().filter(|&&column| keep(row, column)));
        })
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut both = vec![];
        Self::by_rows(self.shape, &mut |row, columns| {
            both.extend(self.row(row).iter().chain(other.row(row)));
            both.sort_unstable();
            both.dedup();
            reserve(columns, both.len()).or_raise();
            columns.append(&mut both);
        })
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (self.shape, &self.starts, &self.columns) == (other.shape, &other.starts, &other.columns)
    }
}

/// With this, an `Arc` compares addresses first.
impl Eq for Pattern {}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} × {} with {} entries", self.shape[0], self.shape[1], self.nnz())?;
        // A file tells static values apart by this form, so it must never change.
        if f.alternate() {
            let mut checksum = crc32fast::Hasher::new();
            for &index in self.starts.iter().chain(&self.columns) {
                checksum.update(&(index as u64).to_le_bytes());
            }
            write!(f, " at places of checksum {:08x}", checksum.finalize())?;
        }
        Ok(())
    }
}

//! Where the entries of a matrix are.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::memory::ensure_room;
use crate::cpu::Array;
use crate::cpu::sparse::Factorizer;
use crate::error::{OrRaise, filled, reserve, with_room};
use crate::tensor::{Tensor, lock};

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
    slots: OnceLock<Option<Slots>>,
    /// With the last pattern that it multiplied. An iteration takes the same product again with other values.
    latest_product: Mutex<Option<(Weak<Self>, Arc<Product>)>>,
}

/// The rows, each filled up to the length of the longest. This is the ELLPACK format.
pub(super) struct Slots {
    pub columns: Tensor,
    /// The entry in each slot, and whether there is one. `None` if all rows are full.
    pub entries: Option<[Tensor; 2]>,
}

/// The terms of a product of two matrices.
pub(super) struct Product {
    pub pattern: Arc<Pattern>,
    /// For each term, its entry in the left factor, in the right one and in the product.
    pub entries: [Tensor; 3],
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

/// Where each of so many rows would start, and the last end, if entries in these rows were put in order.
fn starts_of(height: usize, rows: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut starts = filled(0, height.saturating_add(1)).or_raise();
    rows.for_each(|row| starts[row + 1] += 1);
    (0..height).for_each(|row| starts[row + 1] += starts[row]);
    starts
}

/// Appends the distinct columns of one row's terms, and notes each term's entry. A term is its column and its number.
fn number_columns(terms: &mut [(usize, usize)], columns: &mut Vec<usize>, entries: &mut [usize]) {
    terms.sort_unstable_by_key(|term| term.0);
    for repeats in terms.chunk_by(|a, b| a.0 == b.0) {
        repeats.iter().for_each(|&(_, term)| entries[term] = columns.len());
        columns.push(repeats[0].0);
    }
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
    pub fn of_places(shape: [usize; 2], places: &[(usize, usize)]) -> (Self, Vec<usize>) {
        let mut next = starts_of(shape[0], places.iter().map(|place| place.0));
        let mut by_rows = vec![(0, 0); places.len()];
        for (at, &(row, column)) in places.iter().enumerate() {
            by_rows[next[row]] = (column, at);
            next[row] += 1;
        }
        let (mut entries, mut start) = (vec![0; places.len()], 0);
        let pattern = Self::by_rows(shape, &mut |row, columns| {
            number_columns(&mut by_rows[std::mem::replace(&mut start, next[row])..next[row]], columns, &mut entries);
        });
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

    /// `None` if the rows differ so much in length that most slots would be empty.
    pub fn slots(&self) -> Option<&Slots> {
        let fill = || {
            let shape @ [height, width] = [self.shape[0], self.longest_row()];
            (1..=2 * self.nnz()).contains(&height.saturating_mul(width)).then_some(())?;
            let slots = || (0..height).flat_map(|row| (self.starts[row]..).take(width).map(move |entry| (row, entry)));
            let entries = || slots().map(|(_, entry)| entry.min(self.nnz() - 1) as i64);
            let matrix = |elements: Vec<i64>| Tensor::from_array(Array::from_vec(elements, &shape));
            let columns = matrix(entries().map(|entry| self.columns[entry as usize] as i64).collect());
            let is_filled =
                || Array::from_vec(slots().map(|(row, entry)| entry < self.starts[row + 1]).collect(), &shape);
            let has_gaps = height * width > self.nnz();
            Some(Slots {
                columns,
                entries: has_gaps.then(|| [matrix(entries().collect()), Tensor::from_array(is_filled())]),
            })
        };
        self.slots.get_or_init(fill).as_ref()
    }

    pub fn times(&self, right: &Arc<Self>) -> Arc<Product> {
        let latest = lock(&self.latest_product).take();
        let known = latest.filter(|(other, _)| other.as_ptr() == Arc::as_ptr(right));
        let product = known.map_or_else(|| Arc::new(self.row_by_row_times(right)), |(_, product)| product);
        *lock(&self.latest_product) = Some((Arc::downgrade(right), product.clone()));
        product
    }

    /// A row of the product is the union of the rows of `right` that the same row of this pattern names.
    fn row_by_row_times(&self, right: &Self) -> Product {
        let terms: usize = self.columns.iter().map(|&inner| right.row(inner).len()).sum();
        // Each term has three entries, and may make a column.
        ensure_room(terms.saturating_mul(4)).or_raise();
        let [mut of_left, mut of_right, mut of_product] = [(); 3].map(|()| with_room(terms).or_raise());
        let mut reached = vec![];
        let pattern = Self::by_rows([self.shape[0], right.shape[1]], &mut |row, columns| {
            for (entry, &inner) in (self.starts[row]..).zip(self.row(row)) {
                reached.extend(right.row(inner).iter().copied().zip(of_right.len()..));
                of_right.extend(right.starts[inner]..right.starts[inner + 1]);
                of_left.resize(of_right.len(), entry);
            }
            of_product.resize(of_right.len(), 0);
            number_columns(&mut reached, columns, &mut of_product);
            reached.clear();
        });
        Product { pattern: Arc::new(pattern), entries: [of_left, of_right, of_product].map(index_tensor) }
    }

    pub fn transposed(&self) -> &Transposed {
        self.transposed.get_or_init(|| {
            let [height, width] = self.shape;
            let starts = starts_of(width, self.columns.iter().copied());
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
        Self::by_rows(self.shape, &mut |row, columns| {
            let (mut own, mut others) = (self.row(row), other.row(row));
            reserve(columns, own.len() + others.len()).or_raise();
            while let ([a, ..], [b, ..]) = (own, others) {
                columns.push(*a.min(b));
                (own, others) = (&own[usize::from(a <= b)..], &others[usize::from(b <= a)..]);
            }
            columns.extend(own.iter().chain(others));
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

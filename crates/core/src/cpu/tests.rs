//! Kernels against their definitions, on random shapes and strides.
//!
//! Elements are small integers, so sums are exact in any order.

use std::borrow::Cow;

use super::Array;
use crate::error::ErrorKind;
use crate::error::Result;
use crate::ir::Layout;
use crate::ir::{
    Binary, Combine, Contraction, Cumulative, DType, Dims, Labels, Primitive, Reduction, Scalar, Size, SliceDim,
    TypeRef, Unary, View, Window, sizes,
};
use crate::math::integer::threefry;

const CASES: i64 = 150;

fn try_run(primitive: Primitive, mut operands: Vec<Cow<Array>>) -> Result<Array> {
    let types: Vec<_> = operands.iter().map(|x| TypeRef { dtype: x.dtype(), shape: sizes(x.shape()) }).collect();
    let results = primitive.infer(&types)?;
    Ok(super::run(&primitive, &mut operands, &results)?.remove(0))
}

fn run(primitive: Primitive, operands: &[&Array]) -> Array {
    try_run(primitive, operands.iter().map(|&x| Cow::Borrowed(x)).collect()).unwrap()
}

/// Every index into a shape, in row-major order.
fn places(shape: &[usize]) -> impl Iterator<Item = Dims> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut place = Dims::from_slice(shape);
        place.iter_mut().rev().for_each(|entry| (*entry, flat) = (flat % *entry, flat / *entry));
        place
    })
}

/// One element, with broadcasting, read without any kernel.
fn at(x: &Array, place: &[usize]) -> f64 {
    let mut layout = Layout { offset: x.layout().offset, ..Default::default() };
    for (dim, &i) in place.iter().enumerate() {
        layout.offset += i as isize * x.layout().broadcast_stride(dim, place.len());
    }
    crate::ir::Element::from_scalar(x.with_layout(layout).first())
}

fn with(place: &[usize], dim: usize, entry: usize) -> Dims {
    let mut place = Dims::from_slice(place);
    place[dim] = entry;
    place
}

#[track_caller]
fn assert_each(found: &Array, expected: impl Fn(&[usize]) -> f64) {
    for place in places(found.shape()) {
        assert_eq!(at(found, &place), expected(&place), "at {place:?} of {:?}", found.shape());
    }
}

struct Random {
    seed: i64,
    draws: i64,
}

fn for_each_case(test: impl Fn(&mut Random, DType)) {
    let cases = std::env::var("GRADSTACK_KERNEL_CASES").map_or(CASES, |count| count.parse().unwrap());
    for (seed, dtype) in (0..cases).zip([DType::F32, DType::F64, DType::I64].into_iter().cycle()) {
        test(&mut Random { seed, draws: 0 }, dtype);
    }
}

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.draws += 1;
        threefry(self.seed, self.draws) as usize % end
    }

    fn shuffled<T>(&mut self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        items.sort_by_cached_key(|_| self.below(1 << 20));
        items
    }

    /// Lengths on both sides of the vector, block and task sizes.
    fn shape(&mut self, rank: usize, mut room: usize) -> Vec<usize> {
        const LENGTHS: [usize; 13] = [1, 2, 3, 3, 5, 11, 13, 33, 64, 150, 1025, 4500, 17000];
        let lengths: Vec<_> = (0..rank)
            .map(|_| {
                let len = LENGTHS[self.below(LENGTHS.partition_point(|&len| len <= room))];
                room /= len;
                if self.below(60) == 0 { 0 } else { len }
            })
            .collect();
        self.shuffled(lengths)
    }

    /// Entries in `0..end`, row-major or permuted, and now and then reversed, spaced or broadcast.
    fn array(&mut self, shape: &[usize], dtype: DType, end: usize) -> Array {
        let order = if self.below(2) == 0 { self.shuffled(0..shape.len()) } else { (0..shape.len()).collect() };
        let steps: Vec<isize> = order.iter().map(|_| [0, -1, 2].get(self.below(12)).copied().unwrap_or(1)).collect();
        let stored: Dims =
            order.iter().zip(&steps).map(|(&dim, step)| (shape[dim] * step.unsigned_abs()).max(1)).collect();
        let entries = (0..stored.iter().product()).map(|_: usize| self.below(end) as i64).collect();
        let base = run(Primitive::Cast(dtype), &[&Array::from_vec(entries, &stored)]).copied().unwrap();
        let mut layout = Layout::uniform(shape);
        for ((&dim, step), (len, stride)) in order.iter().zip(steps).zip(base.layout().dims()) {
            layout.strides[dim] = stride * step;
            layout.offset += if step < 0 { stride * (len as isize - 1) } else { 0 };
        }
        base.into_layout(layout)
    }

    /// An array of rank 1 to 4, and one of its dimensions.
    fn array_and_dim(&mut self, dtype: DType, room: usize) -> (Array, usize) {
        let rank = 1 + self.below(4);
        let shape = self.shape(rank, room);
        (self.array(&shape, dtype, 5), self.below(rank))
    }
}

#[test]
fn elementwise_kernels_broadcast_and_reuse_buffers() {
    for_each_case(|random, dtype| {
        let (a, dim) = random.array_and_dim(dtype, 40_000);
        let thinner: Vec<_> =
            a.shape()[dim / 2..].iter().map(|&len| if random.below(3) == 0 { 1 } else { len }).collect();
        let (b, mask) = (random.array(&thinner, dtype, 5), random.array(a.shape(), DType::Bool, 2));
        let chosen = run(Primitive::Select, &[&mask, &a, &b]);
        assert_each(&chosen, |place| at(if at(&mask, place) == 1.0 { &a } else { &b }, place));

        let expected = chosen.copied().unwrap();
        let difference = try_run(Primitive::Binary(Binary::Sub), vec![Cow::Borrowed(&b), Cow::Owned(chosen)]);
        assert_each(&difference.unwrap(), |place| at(&b, place) - at(&expected, place));
    });
}

#[test]
fn reshapes_and_joins_keep_row_major_order() {
    for_each_case(|random, dtype| {
        let (x, dim) = random.array_and_dim(dtype, 40_000);
        let elements: Vec<f64> = places(x.shape()).map(|place| at(&x, &place)).collect();
        let mut merged = x.shape().to_vec();
        merged[dim / 2] *= std::mem::replace(&mut merged[dim], 1);
        for shape in [merged, random.shuffled(x.shape().to_vec())] {
            if shape.iter().product::<usize>() == elements.len() {
                let reshaped = x.view(&View::Reshape(sizes(&shape).into())).unwrap();
                assert_eq!(reshaped.to_vec::<f64>().unwrap(), elements);
            }
        }
        let (len, y) = (x.shape()[dim], random.array(&with(x.shape(), dim, 2), dtype, 5));
        assert_each(&run(Primitive::Cat(dim), &[&x, &y]), |place| match place[dim].checked_sub(len) {
            Some(entry) => at(&y, &with(place, dim, entry)),
            None => at(&x, place),
        });
    });
}

#[test]
fn reductions_and_scans_follow_their_definitions() {
    for_each_case(|random, dtype| {
        let (x, dim) = random.array_and_dim(dtype, 70_000);
        let dims: Dims = (0..x.shape().len()).filter(|&other| other == dim || random.below(3) == 0).collect();
        let reduced: Dims = (0..x.shape().len()).map(|at| if dims.contains(&at) { x.shape()[at] } else { 1 }).collect();
        let terms = |place: &[usize]| -> Vec<f64> {
            places(&reduced).map(|step| at(&x, &step.iter().zip(place).map(|(a, b)| a + b).collect::<Dims>())).collect()
        };
        assert_each(&run(Primitive::Reduce(Reduction::Sum, dims.clone()), &[&x]), |place| terms(place).iter().sum());
        if !x.is_empty() {
            let largest = run(Primitive::Reduce(Reduction::Max, dims), &[&x]);
            assert_each(&largest, |place| terms(place).into_iter().fold(0.0, f64::max));
            assert_each(&run(Primitive::Reduce(Reduction::ArgMin, [dim][..].into()), &[&x]), |place| {
                (0..x.shape()[dim]).min_by_key(|&i| at(&x, &with(place, dim, i)) as i64).unwrap() as f64
            });
        }
        let sums = run(Primitive::Cumulative(Cumulative::Sum, dim), &[&x]);
        let before = |place: &[usize]| place[dim].checked_sub(1).map_or(0.0, |i| at(&sums, &with(place, dim, i)));
        assert_each(&sums, |place| before(place) + at(&x, place));
    });
}

#[test]
fn long_f32_sums_do_not_stall() {
    const LEN: usize = 1 << 21;
    let x = Array::full(Scalar::F32(0.1), &[LEN, 2]).copied().unwrap();
    let ones = Array::full(Scalar::F32(1.0), &[LEN]).copied().unwrap();
    let labels = Contraction { lhs: [0, 1][..].into(), rhs: [0][..].into(), out: [1][..].into() };
    let sums = [
        (at(&run(Primitive::Reduce(Reduction::Sum, [0][..].into()), &[&x]), &[0, 1]), 1e-6),
        (at(&run(Primitive::Reduce(Reduction::Sum, [0, 1][..].into()), &[&x]), &[0, 0]) / 2.0, 1e-6),
        (at(&run(Primitive::Cumulative(Cumulative::Sum, 0), &[&x]), &[LEN - 1, 0]), 1e-6),
        (at(&run(Primitive::Contract(labels), &[&x, &ones]), &[1]), 1e-4),
    ];
    for (sum, tolerance) in sums {
        approx::assert_relative_eq!(sum, 0.1 * LEN as f64, max_relative = tolerance);
    }
}

#[test]
fn gather_scatter_and_argsort_follow_their_definitions() {
    for_each_case(|random, dtype| {
        let (x, dim) = random.array_and_dim(dtype, 10_000);
        let order = run(Primitive::Argsort { dim, descending: true }, &[&x]);
        let sorted = run(Primitive::Gather(dim), &[&x, &order]);
        assert_each(&sorted, |place| at(&x, &with(place, dim, at(&order, place) as usize)));
        let key = |place: &[usize]| (-at(&sorted, place), at(&order, place));
        assert!(
            places(x.shape()).all(|place| place[dim] == 0 || key(&with(&place, dim, place[dim] - 1)) < key(&place))
        );

        let shape = with(x.shape(), dim, x.shape()[dim].min(14));
        let (index, source) = (random.array(&shape, DType::I64, x.shape()[dim].max(1)), random.array(&shape, dtype, 5));
        for combine in [Combine::Set, Combine::Add] {
            assert_each(&run(Primitive::Scatter { dim, combine, in_place: false }, &[&x, &index, &source]), |place| {
                let hits =
                    (0..shape[dim]).map(|i| with(place, dim, i)).filter(|from| at(&index, from) == place[dim] as f64);
                hits.fold(at(&x, place), |old, from| {
                    at(&source, &from) + if combine == Combine::Add { old } else { 0.0 }
                })
            });
        }
    });
}

#[test]
fn contractions_follow_their_definition() {
    for_each_case(|random, dtype| {
        let rank = 2 + random.below(5);
        let lengths = random.shape(rank, 600_000);
        // A label is missing from one of the three lists, or from none.
        let missing: Vec<_> = lengths.iter().map(|_| random.below(4)).collect();
        let [lhs, rhs, out] = [0, 1, 2].map(|list| -> Labels {
            random.shuffled((0..rank as u8).filter(|&label| missing[usize::from(label)] != list)).into()
        });
        let pick =
            |labels: &Labels, all: &[usize]| -> Dims { labels.iter().map(|&label| all[usize::from(label)]).collect() };
        let (a, b) = (random.array(&pick(&lhs, &lengths), dtype, 4), random.array(&pick(&rhs, &lengths), dtype, 4));
        let summed: Dims = lengths.iter().zip(&missing).map(|(&len, &list)| if list == 2 { len } else { 1 }).collect();
        let labels = Contraction { lhs: lhs.clone(), rhs: rhs.clone(), out: out.clone() };
        assert_each(&run(Primitive::Contract(labels), &[&a, &b]), |place| {
            let terms = places(&summed).map(|mut all| {
                out.iter().zip(place).for_each(|(&label, &i)| all[usize::from(label)] = i);
                at(&a, &pick(&lhs, &all)) * at(&b, &pick(&rhs, &all))
            });
            terms.sum()
        });
    });
}

#[test]
fn adding_through_windows_is_the_transpose_of_reading_them() {
    for_each_case(|random, dtype| {
        let shape = [1 + random.below(9), 7 + random.below(40), 7 + random.below(40)];
        let mut window =
            || Window { size: 1 + random.below(3), step: 1 + random.below(3), dilation: 1 + random.below(2) };
        let windows = View::Windows([window(), window()].into());
        let x = random.array(&shape, dtype, 4);
        let read = x.view(&windows).unwrap();
        let weights = random.array(read.shape(), dtype, 4);
        let add = Primitive::Update { path: vec![windows], combine: Combine::Add, in_place: false };
        let added = run(add, &[&Array::full(Scalar::zero(dtype), &shape), &weights]);
        let dot = |a: &Array, b: &Array| places(a.shape()).map(|place| at(a, &place) * at(b, &place)).sum::<f64>();
        assert_eq!(dot(&added, &x), dot(&weights, &read));
    });
}

#[test]
fn an_update_reaches_through_a_reshape_that_needs_a_copy() {
    let range = SliceDim::Range { start: Size::ONE, len: 2.into(), step: 1 };
    let path =
        vec![View::Permute([1, 0][..].into()), View::Reshape(sizes(&[6]).into()), View::Slice([range][..].into())];
    let (base, value) = (Array::from_vec((0..6_i64).collect(), &[2, 3]), Array::from_vec(vec![10_i64, 20], &[2]));
    for (combine, expected) in [(Combine::Set, [0, 20, 2, 10, 4, 5]), (Combine::Add, [0, 21, 2, 13, 4, 5])] {
        let updated = run(Primitive::Update { path: path.clone(), combine, in_place: false }, &[&base, &value]);
        assert_eq!(updated.to_vec::<i64>().unwrap(), expected);
    }
}

#[test]
fn a_small_selection_leaves_its_base_writable_in_place() {
    let base = Array::from_vec(vec![1.0; 1000], &[100, 10]);
    let (address, row) = (base.as_ptr(), View::Slice([SliceDim::Index(3.into()), SliceDim::All].into()));
    let value = base.view(&row).unwrap();
    let write = Primitive::Update { path: vec![row], combine: Combine::Add, in_place: true };
    let written = try_run(write, vec![Cow::Owned(base), Cow::Borrowed(&value)]).unwrap();
    assert_eq!((written.as_ptr(), at(&written, &[3, 9]), at(&value, &[9])), (address, 2.0, 1.0));
}

#[test]
fn failures_that_depend_on_data_have_their_kinds() {
    let kind = |primitive, operands: &[&Array]| {
        try_run(primitive, operands.iter().map(|&x| Cow::Borrowed(x)).collect()).err().map(|error| error.kind())
    };
    let [x, high, low] = [[0_i64, 1], [0, 2], [-1, 0]].map(|entries| Array::from_vec(entries.to_vec(), &[2]));
    let scatter = Primitive::Scatter { dim: 0, combine: Combine::Set, in_place: true };
    assert_eq!(kind(Primitive::Gather(0), &[&x, &high]), Some(ErrorKind::Index));
    assert_eq!(kind(scatter, &[&x, &low, &x]), Some(ErrorKind::Index));
    assert_eq!(kind(Primitive::Binary(Binary::Remainder), &[&high, &x]), Some(ErrorKind::Value));
    assert_eq!(kind(Primitive::Iota((1 << 60).into()), &[]), Some(ErrorKind::Memory));
}

#[test]
fn results_do_not_depend_on_threads() {
    let x = run(Primitive::Cast(DType::F32), &[&run(Primitive::Iota(150_000.into()), &[])]);
    let x = run(Primitive::Unary(Unary::Sin), &[&x]).view(&View::Reshape(sizes(&[3000, 50]).into())).unwrap();
    let compute = || {
        let gram = Contraction { lhs: [0, 1][..].into(), rhs: [0, 2][..].into(), out: [1, 2][..].into() };
        let sum = Primitive::Reduce(Reduction::Sum, [0, 1][..].into());
        [run(Primitive::Contract(gram), &[&x, &x]), run(sum, &[&x])].map(|y| y.to_vec::<f32>().unwrap())
    };
    let on_threads = |count| rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap().install(compute);
    assert_eq!(on_threads(1), on_threads(3));
}

#[test]
fn a_layout_that_leaves_its_storage_is_refused() {
    let array = Array::from_vec(vec![0.0; 6], &[6]);
    let fits = |len, stride, offset| {
        let layout = Layout::new(&[len], [stride][..].into(), offset);
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| array.with_layout(layout))).is_ok()
    };
    assert!(fits(6, -1, 5) && fits(3, 2, 1) && fits(0, 9, 9) && fits(1 << 40, 0, 5));
    assert!(!fits(7, 1, 0) && !fits(6, -1, 4) && !fits(1, 1, 6) && !fits(5, 1 << 62, 0));
}

#[test]
fn eliminations_give_the_same_bits_on_every_instruction_set() {
    use crate::ir::Linalg::*;
    let matrices = |[count, rows, columns]: [usize; 3], diagonal: f64| {
        let entry = |at: usize| {
            let is_diagonal = at / columns % rows == at % columns;
            threefry(1, at as i64) as f64 / i64::MAX as f64 + if is_diagonal { diagonal } else { 0.0 }
        };
        Array::from_vec((0..count * rows * columns).map(entry).collect(), &[count, rows, columns])
    };
    for (count, order, columns) in [(11, 3, 2), (5, 9, 1), (1, 13, 11), (1, 21, 1)] {
        let (a, b) = (matrices([count, order, order], 0.0), matrices([count, order, columns], 1.0));
        let definite = matrices([count, order, order], order as f64);
        let cases: [(_, &[&Array]); 7] = [
            (Solve, &[&a, &b]),
            (SolveLower, &[&a, &b]),
            (SolveUpper, &[&a, &b]),
            (Cholesky, &[&definite]),
            (Det, &[&a]),
            (Cofactor, &[&a]),
            (Cofactor, &[&definite, &a]),
        ];
        for (operation, operands) in cases {
            let compute = || run(Primitive::Linalg(operation), operands).to_vec::<f64>().unwrap();
            let expected = compute();
            super::simd::on_each_instruction_set(|set| assert!(compute() == expected, "{operation:?} on {set}"));
        }
    }
}

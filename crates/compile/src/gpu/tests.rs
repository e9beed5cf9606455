//! What needs no device: the proofs that threads write apart, memory and its bounds, and the files of machine code.

use std::sync::Mutex;

use quickcheck::{Gen, QuickCheck};
use slotmap::SlotMap;

use super::device::Gpu;
use super::disk::Folder;
use super::driver::{Address, Call, Driver, Memory, Module};
use super::nest::{Loop, Nest, Origin, Pass, Place};
use super::overlap::{Term, may_sum_to};
use super::packing::{Item, pack};
use super::pool::Pool;
use super::processor::{Limits, Processor};
use super::schedule::Roles;
use crate::audit::Audit;
use crate::eager::Array;
use crate::error::{ErrorKind, Result, lock};
use crate::ir::{DType, DeviceId, Scalar};
use crate::kernel::{BufferId, Inst};
use crate::program::Fold;

const LIMITS: Limits = Limits {
    multiprocessors: 4,
    max_threads: 256,
    shared_bytes: 32 << 10,
    argument_bytes: 1024,
    memory_bytes: 1 << 20,
    max_allocation: 1 << 19,
    has_f64: false,
    has_wide_atomics: false,
    has_library: || false,
};

fn seeded() -> QuickCheck {
    QuickCheck::new().rng(Gen::from_size_and_seed(12, 24)).tests(2000)
}

#[test]
fn the_search_for_a_common_element_is_exact() {
    fn agrees(terms: Vec<(i8, i8, u8)>, target: i8) -> bool {
        let term = |&(stride, low, count): &(i8, i8, u8)| {
            let low = i128::from(low % 4);
            Term { stride: i128::from(stride % 20), low, high: low + i128::from(count % 5) }
        };
        let terms: Vec<Term> = terms.iter().take(4).map(term).collect();
        let extend = |sums: Vec<i128>, term: &Term| {
            sums.iter().flat_map(|sum| (term.low..=term.high).map(move |index| sum + term.stride * index)).collect()
        };
        let target = i128::from(target % 60);
        may_sum_to(terms.iter().copied(), target) == terms.iter().fold(vec![0], extend).contains(&target)
    }
    seeded().quickcheck(agrees as fn(_, _) -> _);
}

/// A nest of the loops [3, 100] that reads one buffer, and writes it or another, at these offsets and strides.
fn nest(read: (isize, [isize; 2]), written: (isize, [isize; 2]), fold: Option<Fold>, is_in_place: bool) -> Nest {
    let mut buffers = SlotMap::<BufferId, ()>::default();
    let [source, other] = [(); 2].map(|()| buffers.insert(()));
    let place = |buffer, (offset, strides): (isize, [isize; 2])| Place {
        origin: Origin::Buffer(buffer),
        dtype: DType::F32,
        offset,
        strides: strides[..].into(),
        indexing: None,
    };
    let insts = vec![
        Inst::Load { place: 0, index: None, dtype: DType::F32 },
        Inst::Store { place: 1, index: None, value: 0, fold },
    ];
    let body =
        Pass { insts, places: vec![place(source, read), place(if is_in_place { source } else { other }, written)] };
    let loops = [3, 100].map(|size| Loop { size, is_reduced: false }).into();
    Nest { loops, body, finish: Pass::default(), is_product: false }
}

#[test]
fn the_verifier_refuses_threads_that_may_meet() {
    let (gpu, rows) = (Processor::new(LIMITS, Audit::default()), (0, [100, 1]));
    let all_shared = || Roles { outputs: vec![0, 1], terms: vec![], serial: vec![], atomic: vec![] };
    let fault = |roles: Roles, nest: &Nest| roles.verify(nest).unwrap_err().to_string();
    all_shared().verify(&nest(rows, (0, [1, 3]), None, false)).unwrap();
    all_shared().verify(&nest(rows, (300, [100, 1]), None, true)).unwrap();

    // Windows that overlap by one element.
    let [sets, adds] = [None, Some(Fold::Sum)].map(|fold| nest(rows, (0, [99, 1]), fold, false));
    assert!(fault(all_shared(), &adds).contains("may write one element"));
    let (in_order, atomic) = (Roles::of(&sets, 1024, &gpu), Roles::of(&adds, 1024, &gpu));
    assert_eq!((&in_order.serial[..], atomic.atomic.len()), (&[0, 1][..], 1));
    in_order.verify(&sets).and(atomic.verify(&adds)).unwrap();
    assert!(fault(atomic, &sets).contains("cannot be atomic"));

    assert!(fault(all_shared(), &nest(rows, (299, [100, 1]), None, true)).contains("may read what another writes"));
    assert!(fault(Roles { outputs: vec![0], ..all_shared() }, &sets).contains("no role"));
}

#[test]
fn buffers_that_are_alive_together_are_packed_apart() {
    fn is_right(sizes: Vec<(u8, u8, u8, bool)>, room: u8) -> bool {
        let mut buffers = SlotMap::<BufferId, (usize, usize, usize)>::default();
        let item = |(bytes, first, length, is_pair): (u8, u8, u8, bool)| {
            let (bytes, first) = (usize::from(bytes % 40) + 1, usize::from(first % 8));
            let last = first + usize::from(length % 4);
            Item {
                buffers: (0..=usize::from(is_pair)).map(|_| buffers.insert((bytes, first, last))).collect(),
                bytes,
                life: (first, last),
            }
        };
        let packed = pack(sizes.into_iter().map(item).collect(), room.into());
        let are_apart = |&(a, at_a): &(BufferId, usize), &(b, at_b): &(BufferId, usize)| {
            let [a, b] = [buffers[a], buffers[b]];
            at_a + a.0 <= at_b || at_b + b.0 <= at_a || a.2 < b.1 || b.2 < a.1
        };
        let placed = &packed.offsets;
        let left: usize = packed.rest.iter().map(|item| item.buffers.len()).sum();
        (placed.len() + left == buffers.len() && packed.bytes <= room.into())
            && placed.iter().all(|&(buffer, at)| at + buffers[buffer].0 <= packed.bytes)
            && placed.iter().enumerate().all(|(at, a)| placed[..at].iter().all(|b| are_apart(a, b)))
    }
    seeded().quickcheck(is_right as fn(_, _) -> _);
}

/// A small device without f64, which only keeps count of its allocations.
#[derive(Default)]
struct Counting(Mutex<Vec<usize>>);

impl Counting {
    fn held(&self) -> usize {
        lock(&self.0).iter().sum()
    }
}

impl Driver for Counting {
    fn limits(&self) -> Limits {
        LIMITS
    }
    fn identity(&self) -> &str {
        "counting"
    }
    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let mut sizes = lock(&self.0);
        sizes.push(bytes);
        Ok(Memory(sizes.len() as u64 - 1))
    }
    fn free(&self, memory: Memory) {
        assert_ne!(std::mem::take(&mut lock(&self.0)[memory.0 as usize]), 0, "it is freed once");
    }
    fn write(&self, _: Address, _: &[u8]) -> Result<()> {
        Ok(())
    }
    fn read(&self, _: Address, _: &mut [u8]) -> Result<()> {
        unreachable!()
    }
    fn copy(&self, _: Address, _: Address, _: usize) -> Result<()> {
        unreachable!()
    }
    fn zero(&self, _: Address, _: usize) -> Result<()> {
        unreachable!()
    }
    fn wait(&self) -> Result<()> {
        unreachable!()
    }
    fn compile(&self, _: &str) -> Result<Box<dyn Module>> {
        unreachable!()
    }
    fn restore(&self, _: Vec<u8>) -> Result<Box<dyn Module>> {
        unreachable!()
    }
    fn send(&self, _: &[Call]) -> Result<()> {
        unreachable!()
    }
}

#[test]
fn the_pool_repeats_its_addresses_is_bounded_and_makes_room() -> Result<()> {
    let (driver, mut pool) = (&Counting::default(), Pool::default());
    let first = pool.take(100_000, driver)?;
    pool.give_back(first.0, first.1, driver);
    assert!(pool.take(99_000, driver)? == first);

    let many = (0..8).map(|_| pool.take(100_000, driver)).collect::<Result<Vec<_>>>()?;
    for bytes in [400_000, LIMITS.max_allocation + 1, usize::MAX] {
        assert_eq!(pool.take(bytes, driver).err().map(|error| error.kind()), Some(ErrorKind::Memory));
    }
    many.into_iter().for_each(|(size, memory)| pool.give_back(size, memory, driver));
    assert!((first.0 + 1..=first.0 + LIMITS.memory_bytes / 4).contains(&driver.held()));

    let large = [pool.take(400_000, driver)?, pool.take(400_000, driver)?];
    assert_eq!([driver.held(), pool.reserved_bytes], [first.0 + large[0].0 + large[1].0; 2]);
    Ok(())
}

#[test]
fn a_device_without_f64_says_so_and_takes_f32() {
    let gpu = Gpu::with_driver(DeviceId::OpenCl(7), Box::new(Counting::default()));
    let error = gpu.upload(&Array::scalar(Scalar::F64(1.0))).err().expect("it has no f64");
    assert!(error.to_string().contains("opencl:7 has no f64; convert"), "{error}");
    assert_eq!(
        gpu.upload(&Array::full(Scalar::F32(1.0), &[1000, 1000])).map(|array| array.storage_bytes()).ok(),
        Some(4)
    );
}

#[test]
fn the_folder_of_machine_code_drops_what_is_damaged_or_old_and_nothing_else() -> std::io::Result<()> {
    let place = tempfile::tempdir()?;
    let (folder, notes) = (Folder::new(place.path().into(), 8000), place.path().join("notes.txt"));
    folder.store("text", b"code")?;
    assert_eq!((folder.load("text"), folder.load("other text")), (Some(b"code".to_vec()), None));
    let file = std::fs::read_dir(place.path())?.next().expect("it was stored")?.path();
    let whole = std::fs::read(&file)?;
    for length in [0, 10, whole.len() - 1] {
        std::fs::write(&file, &whole[..length])?;
        assert_eq!(folder.load("text"), None);
    }

    std::fs::write(&notes, "not ours")?;
    (0..100).try_for_each(|number| folder.store(&number.to_string(), &[0; 300]))?;
    let sizes = std::fs::read_dir(place.path())?.map(|entry| Ok(entry?.metadata()?.len()));
    assert!((4000..=8008).contains(&sizes.sum::<std::io::Result<u64>>()?) && notes.exists());
    assert_eq!(folder.load("0"), None);
    Ok(())
}

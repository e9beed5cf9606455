//! What is no leaf comes back from a file as it was written, or reading refuses.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::path::Path;

use gradstack::sparse::Matrix;
use gradstack::{ErrorKind, Result, io, prelude::*};

use crate::common::assert_fails;

#[derive(Debug, PartialEq, Tree)]
struct Run {
    weights: Tensor,
    step: usize,
    #[tree(static)]
    rate: f64,
}

#[derive(Debug, PartialEq, Tree)]
struct Setting<T>(Tensor, #[tree(static)] T);

fn setting<T>(value: T) -> Setting<T> {
    Setting(tensor![1.0], value)
}

/// From each format.
fn read_back<T: Tree>(written: &impl Tree, like: &T) -> [Result<T>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tree");
    let from_npz = io::write_npz(&path, written).and_then(|()| io::read_npz_like(&path, like));
    [from_npz, io::write_safetensors(&path, written).and_then(|()| io::read_safetensors_like(&path, like))]
}

#[track_caller]
fn assert_restored<T: Tree + Debug + PartialEq>(written: T, like: T) {
    for read in read_back(&written, &like) {
        assert_eq!(read.unwrap(), written);
    }
}

#[track_caller]
fn assert_refused<T: Tree + Debug + PartialEq>(written: T, like: T, part: &str) {
    for read in read_back(&written, &like) {
        assert_fails(read, ErrorKind::Format, part);
    }
    assert_restored(written.map_leaves(Tensor::clone), written);
}

#[test]
fn plain_values_come_back_as_they_were_written() {
    let run = |weight: f64, step, rate| Run { weights: tensor![weight], step, rate };
    assert_restored(run(1.0, 500, 0.1 + 0.2), run(0.0, 0, 0.0));
    assert_restored(vec![Box::new(run(1.0, 1, 1e-300)), Box::new(run(2.0, 2, f64::INFINITY))], {
        vec![Box::new(run(0.0, 0, 0.0)), Box::new(run(0.0, 0, 0.0))]
    });
    assert_restored(
        (true, i128::MIN, u64::MAX, DType::C64, Some(7_u8), [1_i32, -2], setting(0.1_f32)),
        (false, 0, 0, DType::F64, Some(0), [0, 0], setting(0.0)),
    );
    for text in ["", "None", "a \"b\"\n\0é PK\u{5}\u{6}", &"long".repeat(20_000)] {
        assert_restored((tensor![1.0], text.to_owned()), (tensor![0.0], "other".into()));
    }
    let counts = |scale: usize| (0..50).map(|at| (format!("key {at}"), at * scale)).collect::<HashMap<_, _>>();
    assert_restored(counts(3), counts(0));
}

#[test]
fn a_sparse_matrix_is_not_read_into_another_pattern() {
    let swap = Matrix::from_triplets([2, 2], &[0, 1], &[1, 0], &tensor![1.0, 2.0]);
    assert_refused(swap, Matrix::from_diagonal(&tensor![0.0, 0.0]), "at `pattern`");
}

#[test]
fn what_cannot_be_restored_must_be_as_it_was_written() {
    #[derive(Debug, PartialEq, Tree)]
    enum Layer {
        Relu,
        Tanh,
        Scale(Tensor),
        Shift(Tensor),
    }
    assert_refused(vec![Layer::Relu], vec![Layer::Tanh], "the variant Relu, but the tree has the variant Tanh");
    assert_refused(vec![], vec![Layer::Relu], "at `0`");
    assert_refused(Layer::Scale(tensor![1.0]), Layer::Shift(tensor![1.0]), "Scale");
    assert_refused(Some(5_usize), None, "the file has 5");
    assert_refused(None, Some(5_usize), "the file has None");
    assert_refused(vec![1_usize, 2, 3], vec![0, 0], "at `2`");
    assert_refused(BTreeMap::from([("a", 1_usize)]), BTreeMap::from([("b", 1)]), "at `b`");
    assert_refused(setting(vec![1, 2]), setting(vec![2, 1]), "[1, 2]");
    assert_refused(setting(Some(0.5)), setting(None), "Some(0.5)");

    // These differ only where printing abbreviates them.
    let table = |middle: i64| Tensor::from_vec((0..999).map(|at| if at == 500 { middle } else { 0 }).collect(), [999]);
    assert_refused(setting(table(1).unwrap()), setting(table(2).unwrap()), "checksum");
}

#[test]
fn neither_a_hash_order_nor_an_address_is_part_of_a_value() {
    let set = |count| setting((0..count).map(|at| (at, vec![at, 0])).collect::<HashSet<_>>());
    assert_restored(set(40), set(40));
    assert_refused(set(40), set(41), "at `1`");

    let [written, like]: [fn(&Tensor) -> Tensor; 2] = [|x| x.tanh(), |x| 1.0 * x.tanh()];
    assert!(read_back(&setting(written), &setting(like)).iter().all(Result::is_ok));
}

#[test]
fn the_record_is_no_entry_and_binds_no_tree_of_tensors_alone() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("tree");
    for length in [1, 70_000] {
        let tree = (tensor![1.0], "a".repeat(length));
        io::write_npz(&path, &tree)?;
        assert!(io::read_npz(&path)?.keys().eq(["0"]) && io::list_npz(&path)?.len() == 1);
        let state = io::state_dict(&tree)?;
        assert!(read_back(&tree, &state).into_iter().all(|read| read.is_ok_and(|read| read == state)));
        assert!(read_back(&state, &tree).into_iter().all(|read| read.is_ok_and(|read| read == tree)));
    }
    Ok(())
}

/// An earlier release wrote the two files, of a run at step 500.
#[test]
fn a_file_without_a_record_leaves_static_values_to_the_template() -> Result<()> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/arrays/leaves_only");
    let like = Run { weights: tensor![0.0, 0.0], step: 7, rate: 0.5 };
    let expected = Run { weights: tensor![1.0, 2.0], ..like };
    assert_eq!(io::read_npz_like(path.with_extension("npz"), &like)?, expected);
    assert_eq!(io::read_safetensors_like(path.with_extension("safetensors"), &like)?, expected);
    Ok(())
}

//! `.npy`, `.npz` and safetensors, against files that NumPy and safetensors wrote.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gradstack::indexmap::IndexMap;
use gradstack::{ErrorKind, Result, io, prelude::*};

use crate::common::assert_fails;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/arrays").join(name)
}

fn counting() -> Tensor {
    Tensor::arange(0..24).to_dtype(DType::F64).reshape([2, 3, 4])
}

fn every_dtype() -> IndexMap<String, Tensor> {
    let signed = |bits: u32| tensor![i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)];
    let unsigned = |bits: u32| tensor![0, i64::MAX >> (63 - bits)];
    let entries = [
        ("i1", signed(8)),
        ("i2", signed(16)),
        ("i4", signed(32)),
        ("i8", signed(64)),
        ("u1", unsigned(8)),
        ("u2", unsigned(16)),
        ("u4", unsigned(32)),
        ("u8", unsigned(63)),
        ("f2", tensor![-1.5, f32::INFINITY]),
        ("f4", tensor![-1.5, f32::INFINITY]),
        ("f8", tensor![-1.5, f64::INFINITY]),
        ("mask", tensor![true, false]),
        ("scalar", Tensor::scalar(2.5)),
        ("empty", Tensor::zeros([0, 3], DType::F32)),
    ];
    entries.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect()
}

#[derive(Tree, Debug, PartialEq)]
struct Layer {
    bias: Tensor,
}

#[derive(Tree, Debug, PartialEq)]
struct Model {
    layers: Vec<Layer>,
}

fn model(biases: impl IntoIterator<Item = Tensor>) -> Model {
    Model { layers: biases.into_iter().map(|bias| Layer { bias }).collect() }
}

#[test]
fn npy_is_read_in_each_order_and_version() -> Result<()> {
    for name in ["plain.npy", "fortran.npy", "version2.npy", "version3.npy"] {
        assert_eq!(io::read_npy(fixture(name))?, counting(), "{name}");
    }
    Ok(())
}

#[test]
fn every_real_dtype_is_read() -> Result<()> {
    for name in ["little.npz", "big.npz"] {
        assert_eq!(io::read_npz(fixture(name))?.as_slice(), every_dtype().as_slice(), "{name}");
    }
    assert_eq!(io::read_safetensors(fixture("all.safetensors"))?, every_dtype());
    Ok(())
}

#[test]
fn what_cannot_be_read_is_named() {
    for (name, cause) in [
        ("objects.npy", "Python objects"),
        ("strings.npy", "strings (dtype"),
        ("records.npy", "structured records"),
        ("huge_u64.npy", "position 1 does not fit"),
        ("promise.npy", "promises 8796093022208 bytes"),
        ("little.npz", "use `read_npz`"),
        ("generate.py", "magic number"),
    ] {
        assert_fails(io::read_npy(fixture(name)), ErrorKind::Format, cause);
    }
    assert_fails(io::read_npz(fixture("plain.npy")), ErrorKind::Format, "not a .npz archive");
    assert_fails(io::read_safetensors(fixture("plain.npy")), ErrorKind::Format, "not a safetensors file");
    assert_fails(io::read_npy(fixture("absent.npy")), ErrorKind::Io, "absent.npy");
}

#[test]
fn a_cut_file_is_refused_and_damage_never_panics() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("damaged");
    let check = |name: &str, read: &dyn Fn() -> Option<ErrorKind>| -> Result<()> {
        let bytes = fs::read(fixture(name))?;
        for at in 0..bytes.len() {
            fs::write(&path, &bytes[..at])?;
            assert_eq!(read(), Some(ErrorKind::Format), "{name} cut at {at}");
            fs::write(&path, [&bytes[..at], &[bytes[at] ^ 0x48], &bytes[at + 1..]].concat())?;
            assert!(read().is_none_or(|kind| kind == ErrorKind::Format), "{name} damaged at {at}");
        }
        Ok(())
    };
    check("fortran.npy", &|| Some(io::read_npy(&path).err()?.kind()))?;
    check("big.npz", &|| Some(io::read_npz(&path).err()?.kind()))?;
    check("all.safetensors", &|| Some(io::read_safetensors(&path).err()?.kind()))
}

#[test]
fn a_flipped_element_fails_the_checksum_of_an_archive() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("flipped.npz");
    let mut bytes = fs::read(fixture("little.npz"))?;
    let at = bytes.windows(8).position(|window| window == 2.5_f64.to_le_bytes()).expect("the scalar is there");
    bytes[at] ^= 1;
    fs::write(&path, bytes)?;
    assert_fails(io::read_npz(&path), ErrorKind::Format, "`scalar`: the file is damaged");
    Ok(())
}

#[test]
fn an_archive_that_claims_more_than_it_could_hold_is_refused_before_memory_is_taken() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("boastful.npz");
    io::write_npz(&path, &vec![Tensor::zeros([1], DType::F64)])?;
    let mut bytes = fs::read(&path)?;
    let mut overwrite = |after: &[u8], skipped: usize, new: &[u8]| {
        let at = bytes.windows(after.len()).position(|window| window == after).expect("it is there") + skipped;
        bytes[at..at + new.len()].copy_from_slice(new);
    };
    overwrite(b"(1,)", 0, b"(500000000,)}");
    // The size in the directory's entry, with the header of 128 bytes.
    overwrite(b"PK\x01\x02", 24, &4_000_000_128_u32.to_le_bytes());
    fs::write(&path, bytes)?;
    assert_fails(io::read_npz(&path), ErrorKind::Format, "4000000000");
    Ok(())
}

#[test]
fn what_is_written_is_read_back() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("file");
    io::write_npy(&path, &counting())?;
    assert_eq!(fs::read(&path)?, fs::read(fixture("plain.npy"))?);

    let mut tensors = every_dtype();
    tensors.insert("strided".into(), counting().transpose(0, 2).slice(s![..;-2, .., ..]));
    tensors.insert("long".into(), Tensor::arange(0..20_000));
    for tensor in tensors.values() {
        io::write_npy(&path, tensor)?;
        assert_eq!(&io::read_npy(&path)?, tensor);
    }
    io::write_npz(&path, &tensors)?;
    assert_eq!(io::read_npz(&path)?.as_slice(), tensors.as_slice());
    io::write_safetensors(&path, &tensors)?;
    assert_eq!(io::read_safetensors(&path)?, tensors);
    Ok(())
}

#[test]
fn safetensors_go_back_into_a_tree() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.safetensors");
    let trained = model([tensor![1.5_f32, -2.0], tensor![3.0_f32]]);
    let like = trained.map_leaves(|leaf| Tensor::fake(leaf.shape(), leaf.dtype()));
    io::write_safetensors(&path, &trained)?;
    assert!(io::read_safetensors(&path)?.keys().eq(["layers[0].bias", "layers[1].bias"]));
    assert_eq!(io::read_safetensors_like(&path, &like)?, trained);
    assert_eq!(io::read_safetensors_like(fixture("torch.safetensors"), &like)?, trained);

    let sized = |sizes: &[usize]| model(sizes.iter().map(|&size| Tensor::zeros([size], DType::F32)));
    let read = |like: Model| io::read_safetensors_like(&path, &like);
    assert_fails(read(sized(&[2, 1, 1])), ErrorKind::Format, "no tensor `layers[2].bias`");
    assert_fails(read(sized(&[2])), ErrorKind::Format, "no leaf for `layers[1].bias`");
    assert_fails(read(sized(&[2, 4])), ErrorKind::Shape, "expected f32[4] at `layers[1].bias`, but found f32[1]");
    Ok(())
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("kept");
    fs::write(&path, "old")?;
    let unreadable = model([tensor![1.0], Tensor::fake([2], DType::F64)]);
    assert_fails(io::write_npz(&path, &unreadable), ErrorKind::Transform, "`layers[1].bias`");
    let inner = |key: &str| BTreeMap::from([(key.to_owned(), tensor![1.0])]);
    let clashing = BTreeMap::from([("a".to_owned(), inner("b.c")), ("a.b".to_owned(), inner("c"))]);
    assert_fails(io::write_safetensors(&path, &clashing), ErrorKind::Value, "two leaves have the path `a.b.c`");
    assert_fails(io::write_npy(folder.path(), &tensor![1.0]), ErrorKind::Io, "not a regular file");
    assert_eq!((fs::read_to_string(&path)?, fs::read_dir(folder.path())?.count()), ("old".into(), 1));
    Ok(())
}

#[cfg(unix)]
#[test]
fn saving_follows_links_whose_target_is_not_there_yet() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let [first, second, target, round] =
        ["first", "second", "target.npy", "round"].map(|name| folder.path().join(name));
    symlink("second", &first).and(symlink("target.npy", &second)).and(symlink("round", &round)).unwrap();
    io::write_npy(&first, &tensor![1.0]).unwrap();
    assert!(first.is_symlink() && second.is_symlink());
    assert_eq!(io::read_npy(target).unwrap(), tensor![1.0]);
    assert_eq!(io::write_npy(&round, &tensor![1.0]).unwrap_err().kind(), ErrorKind::Io);
    assert!(round.is_symlink());
}

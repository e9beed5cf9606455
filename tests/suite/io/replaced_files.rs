//! What writing does to the file that was there.

use std::collections::BTreeMap;
use std::fs;

use gradstack::{ErrorKind, Result, io, prelude::*};

use crate::common::assert_fails;

#[test]
fn a_file_that_is_marked_read_only_is_not_replaced() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("best.npy");
    io::write_npy(&path, &tensor![1.0])?;
    let mut permissions = fs::metadata(&path)?.permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions)?;

    let new = tensor![2.0];
    let graph = trace(Tensor::sin).call(&new);
    for written in
        [io::write_npy(&path, &new), io::write_npz(&path, &new), io::write_safetensors(&path, &new), graph.save(&path)]
    {
        assert_fails(written, ErrorKind::Io, "read-only");
    }
    assert_eq!(io::read_npy(&path)?, tensor![1.0]);
    Ok(())
}

#[test]
fn what_a_format_cannot_hold_is_an_error_that_spares_the_old_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("names.npz");
    let named = |name: String| BTreeMap::from([(name, tensor![2.0])]);
    io::write_npz(&path, &tensor![1.0])?;
    assert_fails(io::write_npz(&path, &named("a".repeat(70_000))), ErrorKind::Value, "too long");
    assert_fails(io::write_npz(&path, &named("é".repeat(32_766))), ErrorKind::Value, "too long");
    assert_fails(io::write_npz(&path, &named("a\0b".into())), ErrorKind::Value, "NUL");
    assert_fails(io::write_npz(&path, &Tensor::ones(vec![1; 65], DType::F64)), ErrorKind::Shape, "64 dimensions");
    // JSON takes six bytes for each of these.
    assert_fails(io::write_safetensors(&path, &named("\u{1}".repeat(17_000_000))), ErrorKind::Value, "allows");
    assert_eq!(io::read_npz(&path)?[0], tensor![1.0]);
    assert_eq!(fs::read_dir(folder.path())?.count(), 1);

    let longest = named("a".repeat(65_531));
    io::write_npz(&path, &longest)?;
    assert_eq!(io::read_npz_like(&path, &longest)?, longest);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_owner_group_and_permissions() -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    let folder = tempfile::tempdir()?;
    let (path, plain) = (folder.path().join("shared.npy"), folder.path().join("plain"));
    let identity = |path| fs::metadata(path).map(|file| (file.uid(), file.gid(), file.mode()));
    fs::write(&plain, "")?;
    io::write_npy(&path, &tensor![1.0])?;
    assert_eq!(identity(&path)?, identity(&plain)?);

    // Only root may give a file away.
    _ = chown(&path, Some(1234), Some(5678));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640))?;
    let before = identity(&path)?;
    io::write_npy(&path, &tensor![2.0])?;
    assert_eq!((identity(&path)?, io::read_npy(&path)?), (before, tensor![2.0]));
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_hard_links() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [path, link] = ["first.npz", "second.npz"].map(|name| folder.path().join(name));
    io::write_npz(&path, &Tensor::arange(0..1000))?;
    fs::hard_link(&path, &link)?;
    io::write_npz(&path, &tensor![2.0])?;
    assert!(io::write_npz(&path, &Tensor::fake([2], DType::F64)).is_err());
    assert_eq!((&io::read_npz(&link)?[0], fs::read(&link)?), (&tensor![2.0], fs::read(&path)?));
    assert_eq!(fs::read_dir(folder.path())?.count(), 2);
    Ok(())
}

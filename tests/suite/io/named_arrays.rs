//! Files in which only some entries are wanted, or can be tensors at all.

use std::path::{Path, PathBuf};

use gradstack::{ErrorKind, Result, io, prelude::*};

use crate::common::assert_fails;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/arrays").join(name)
}

#[derive(Debug, PartialEq, Tree)]
struct Layer {
    bias: Tensor,
}

#[derive(Debug, PartialEq, Tree)]
struct Network {
    layers: Vec<Layer>,
}

fn network() -> Network {
    Network { layers: vec![Layer { bias: tensor![1.5_f32, -2.0] }, Layer { bias: tensor![3.0_f32] }] }
}

#[test]
fn strings_objects_and_other_files_do_not_cost_the_rest_of_an_archive() -> Result<()> {
    let path = fixture("mixed.npz");
    let entries = io::list_npz(&path)?;
    assert!(entries.iter().map(io::Entry::name).eq([
        "layers.0.bias",
        "names",
        "config",
        "layers.1.bias",
        "notes.json"
    ]));
    assert_eq!(
        (entries[0].dtype(), entries[0].shape(), entries[0].problem()),
        (Some(DType::F32), Some(&[2][..]), None)
    );
    for (at, cause) in [(1, "strings"), (2, "Python objects"), (4, "not a .npy file")] {
        assert!(entries[at].problem().is_some_and(|problem| problem.contains(cause)), "{:?}", entries[at]);
    }

    let named = io::read_npz_named(&path, ["layers[1].bias", "layers.0.bias"])?;
    assert_eq!(named.leaves(), [tensor![3.0_f32], tensor![1.5_f32, -2.0]]);
    assert_eq!(io::read_npz_like(&path, &network().map_leaves(Tensor::zeros_like))?, network());
    assert_fails(io::read_npz(&path), ErrorKind::Format, "`read_npz_named` reads the other entries");
    assert_fails(io::read_npz_named(&path, ["names"]), ErrorKind::Format, "`names`: it holds strings");
    assert_fails(io::read_npz_named(&path, ["absent"]), ErrorKind::Format, "no tensor `absent`");
    Ok(())
}

#[test]
fn a_short_float_does_not_cost_the_rest_of_a_safetensors_file() -> Result<()> {
    let path = fixture("mixed.safetensors");
    let (readable, others): (Vec<_>, Vec<_>) =
        io::list_safetensors(&path)?.into_iter().partition(|entry| entry.problem().is_none());
    assert!(others.iter().map(io::Entry::name).eq(["quantised"]));
    let named = io::read_safetensors_named(&path, readable.iter().rev().map(io::Entry::name))?;
    assert_eq!(named.leaves(), [tensor![true], tensor![3.0_f32], tensor![1.5_f32, -2.0]]);
    assert_fails(io::read_safetensors(&path), ErrorKind::Format, "`quantised` has the dtype F8_E4M3");
    Ok(())
}

#[test]
fn pytorchs_names_are_written_on_request_and_both_spellings_are_read() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, state) = (folder.path().join("model"), io::state_dict(&network())?);
    io::write_safetensors(&path, &state)?;
    assert!(io::read_safetensors(&path)?.keys().eq(["layers.0.bias", "layers.1.bias"]));
    assert_eq!(io::read_safetensors_like(&path, &network())?, network());
    io::write_npz(&path, &network())?;
    assert_eq!(io::read_npz_like(&path, &state)?, state);
    Ok(())
}

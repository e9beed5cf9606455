//! Failures that depend on data can be matched by type.

use gradstack::prelude::*;
use gradstack::{Cause, Result, io};

fn cause_of<T>(outcome: Result<T>) -> Cause {
    outcome.err().unwrap().cause().unwrap().clone()
}

#[test]
fn operations_give_their_cause() {
    let batch = tensor![[[1.0]], [[0.0]]];
    assert!(matches!(cause_of(catch(|| batch.inv())), Cause::Singular { place, .. } if place == [1]));
    assert!(matches!(cause_of(catch(|| vmap(Tensor::cholesky).call(&batch))), Cause::NotPositiveDefinite { .. }));
    let out_of_range = cause_of(catch(|| batch.index_select(0, &tensor![5])));
    assert!(matches!(out_of_range, Cause::IndexOutOfRange { index: 5, dim: 0, size: 2, .. }));
    assert_eq!(cause_of(catch(|| tensor![1].remainder(0))), Cause::ZeroDivisor);
    let too_many = cause_of(catch(|| Tensor::zeros([1_usize << 50, 0], DType::F64).unbind(0)));
    assert!(matches!(too_many, Cause::OutOfMemory { count, .. } if count == 1 << 50));
}

#[test]
fn readers_give_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    io::write_npy(&path, &tensor![1.0, 2.0]).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    for len in [3, 20, bytes.len() - 1] {
        std::fs::write(&path, &bytes[..len]).unwrap();
        assert_eq!(cause_of(io::read_npy(&path)), Cause::CutOff);
    }
    let code = bytes.windows(3).position(|code| code == b"<f8").unwrap();
    bytes[code + 1] = b'S';
    std::fs::write(&path, bytes).unwrap();
    assert!(matches!(cause_of(io::read_npy(&path)), Cause::UnsupportedElements { dtype, .. } if dtype == "<S8"));
}

//! Reads the corpus that `tests/fixtures/conformance/README.md` describes.

use std::path::PathBuf;
use std::{env, fs};

use gradstack::ErrorKind;
use gradstack::num_complex::Complex64;
use gradstack::prelude::*;
use serde_json::Value;

/// One line of a file, with its floats in one dtype.
pub struct Case {
    fields: Value,
    pub float: DType,
}

/// Every case of all corpora, in f64 and in f32. The folder is `GRADSTACK_CONFORMANCE`, if that is set.
pub fn cases() -> Vec<Case> {
    let fixtures = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/conformance");
    let folders = match env::var_os("GRADSTACK_CONFORMANCE") {
        Some(folder) => vec![PathBuf::from(folder)],
        None => vec![fixtures.join("complex"), fixtures.join("extended"), fixtures],
    };
    let entries =
        |folder: &PathBuf| fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = folders.iter().flat_map(entries).map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();

    let mut cases = Vec::new();
    for path in paths {
        for line in fs::read_to_string(&path).unwrap().lines() {
            let fields: Value =
                serde_json::from_str(line).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            let floats = if fields["f64_only"] == true { &[DType::F64][..] } else { &[DType::F64, DType::F32] };
            cases.extend(floats.iter().map(|&float| Case { fields: fields.clone(), float }));
        }
    }
    cases.retain(|case| case.tolerance("outputs").is_some());
    assert!(!cases.is_empty(), "there is no case in {folders:?}");
    cases
}

/// Floats that are not finite are strings.
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

fn list<T>(value: &Value, read: impl Fn(&Value) -> T) -> Vec<T> {
    value.as_array().unwrap().iter().map(read).collect()
}

fn integer<T: TryFrom<i64, Error: std::fmt::Debug>>(value: &Value) -> T {
    value.as_i64().unwrap().try_into().unwrap()
}

impl Case {
    pub fn id(&self) -> &str {
        self.fields["id"].as_str().unwrap()
    }

    pub fn op(&self) -> &str {
        self.fields["op"].as_str().unwrap()
    }

    /// The `tol` and `floor` of `|got - want| <= tol * (floor + |want|)`, unless this dtype cannot hold the field.
    pub fn tolerance(&self, field: &str) -> Option<(f64, f64)> {
        let Some(own) = self.fields.get("tolerance") else {
            let floor = if self.fields["relative"] == true { 0.0 } else { 1.0 };
            return Some((if self.float == DType::F64 { 1e-9 } else { 1e-3 }, floor));
        };
        let order = match field {
            "outputs" => 0,
            "hvp" => 2,
            _ => 1,
        };
        Some((own[self.float.to_string()][order].as_f64()?, number(&own["floor"])))
    }

    /// The kind of error that the call must raise, if any.
    pub fn fault(&self) -> Option<ErrorKind> {
        Some(match self.fields["kind"].as_str()? {
            "shape" => ErrorKind::Shape,
            "dim" => ErrorKind::Dim,
            "dtype" => ErrorKind::DType,
            "index" => ErrorKind::Index,
            "value" => ErrorKind::Value,
            "linalg" => ErrorKind::Linalg,
            other => panic!("unknown kind of error: {other}"),
        })
    }

    /// The places of a field that hold a tensor.
    pub fn places(&self, field: &str) -> Vec<usize> {
        let entries = self.fields[field].as_array().into_iter().flatten();
        entries.enumerate().filter(|(_, entry)| !entry.is_null()).map(|(at, _)| at).collect()
    }

    /// The tensors of a field, without its nulls.
    pub fn tensors(&self, field: &str) -> Vec<Tensor> {
        self.places(field).into_iter().map(|at| self.tensor(&self.fields[field][at])).collect()
    }

    fn tensor(&self, value: &Value) -> Tensor {
        let (data, shape) = (&value["data"], list(&value["shape"], integer::<usize>));
        match value["dtype"].as_str().unwrap() {
            "f64" => Tensor::from_vec(list(data, number), shape).unwrap().to_dtype(self.float),
            "c128" => {
                let pairs = list(data, |pair| Complex64::new(number(&pair[0]), number(&pair[1])));
                Tensor::from_vec(pairs, shape).unwrap().to_dtype(self.float.to_complex())
            }
            "i64" => Tensor::from_vec(list(data, integer::<i64>), shape).unwrap(),
            "bool" => Tensor::from_vec(list(data, |truth| truth.as_bool().unwrap()), shape).unwrap(),
            other => panic!("unknown dtype: {other}"),
        }
    }

    fn arg(&self, name: &str) -> &Value {
        &self.fields["args"][name]
    }

    pub fn has(&self, name: &str) -> bool {
        !self.arg(name).is_null()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.arg(name).as_bool().unwrap()
    }

    pub fn text(&self, name: &str) -> &str {
        self.arg(name).as_str().unwrap()
    }

    pub fn number(&self, name: &str) -> f64 {
        number(self.arg(name))
    }

    /// `None` unless the argument is a list.
    pub fn numbers(&self, name: &str) -> Option<Vec<f64>> {
        self.arg(name).is_array().then(|| list(self.arg(name), number))
    }

    pub fn int(&self, name: &str) -> isize {
        integer(self.arg(name))
    }

    pub fn count(&self, name: &str) -> usize {
        integer(self.arg(name))
    }

    pub fn ints(&self, name: &str) -> Vec<isize> {
        list(self.arg(name), integer)
    }

    pub fn counts<const N: usize>(&self, name: &str) -> [usize; N] {
        list(self.arg(name), integer).try_into().unwrap()
    }
}

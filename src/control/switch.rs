//! A branch of many ways.

use std::cell::OnceCell;

use super::cond::cond;
use crate::error::{Caller, OrRaise, require};
use crate::interpreters::signature;
use crate::ir::DType;
use crate::ops::operation;
use crate::tensor::{LIBRARY, Tensor};
use crate::tree::{self, Tree};

/// `branches[index]()`, under every transform: a [`cond`] of any number of branches, of which only one runs.
///
/// ```
/// use gradstack::{prelude::*, switch};
///
/// let f = |x: &Tensor, kind: &Tensor| switch(kind, &[&|| x.sqrt(), &|| x.square(), &|| -x]);
/// assert_eq!(vmap(grad(f)).call(&tensor![4.0, -1.0, -1.0], &tensor![0, 1, 2]), tensor![0.25, -2.0, -1.0]);
/// ```
///
/// # Panics
/// Unless `index` is a scalar `i64` in `0..branches.len()`, and the branches agree in structure, shapes and dtypes.
#[track_caller]
pub fn switch<T: Tree>(index: &Tensor, branches: &[&dyn Fn() -> T]) -> T {
    let _caller = Caller::enter(LIBRARY);
    let index = operation("switch", &[index], || {
        require!(!branches.is_empty(), Value, "it needs at least one branch");
        require!(index.dtype() == DType::I64, DType, "the index must be i64; for a mask, use `cond`");
        require!(index.ndim() == 0, Shape, "the index must be a scalar; for one in each example, use `vmap`");
        index.checked(0, branches.len().into())
    });
    let first = OnceCell::new();
    bisect(&index, 0, branches.len(), &|at| {
        let result = branches[at]();
        let same = tree::common_signature(first.get_or_init(|| signature(&result)), &result);
        same.map_err(|error| error.within(format_args!("switch: branch {at} must give the types that branch 0 gives")))
            .or_raise();
        result
    })
}

fn bisect<T: Tree>(index: &Tensor, start: usize, end: usize, branch: &dyn Fn(usize) -> T) -> T {
    let middle = start.midpoint(end);
    if middle == start {
        return branch(start);
    }
    cond(&index.lt(middle), || bisect(index, start, middle, branch), || bisect(index, middle, end, branch))
}

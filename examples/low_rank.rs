//! A diagonal-plus-low-rank matrix as a `Tensor`, whose products never form the dense matrix.

use gradstack::{Op, Result, Wrapper, prelude::*, random::Key};

/// diag(d) + u uᵀ
#[derive(Tree)]
struct LowRank {
    d: Tensor,
    u: Tensor,
}

impl Wrapper for LowRank {
    fn shape(&self) -> Vec<usize> {
        vec![self.d.shape()[0]; 2]
    }

    fn dtype(&self) -> DType {
        self.d.dtype()
    }

    fn to_dense(&self) -> Tensor {
        self.d.diag() + self.u.matmul(&self.u.t())
    }

    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        Ok(match op.name() {
            // The matrix is symmetric.
            "permute" => Some(vec![args[0].clone()]),
            "contract" => op.attribute("equation").and_then(|equation| self.product(&equation, args)),
            _ => None,
        })
    }
}

impl LowRank {
    /// A contraction such as `ab,cb->ca`, if it sums over one dimension of this matrix. `matmul` makes
    /// such contractions, and so do its gradient and its batched form.
    fn product(&self, equation: &str, args: &[Tensor]) -> Option<Vec<Tensor>> {
        let (operands, out) = equation.split_once("->")?;
        let (first, second) = operands.split_once(',')?;
        let is_first = args[0].as_wrapper().is_some_and(|matrix| std::ptr::eq(matrix, self));
        let (own, labels, x) = if is_first { (first, second, &args[1]) } else { (second, first, &args[0]) };
        let kept = own.chars().find(|&label| out.contains(label) && !labels.contains(label))?;
        let summed = own.chars().find(|&label| !out.contains(label))?;

        let diagonal = einsum(&format!("{summed},{labels}->{}", out.replace(kept, &summed.to_string())), &[&self.d, x]);
        let low_rank = einsum(&format!("{kept}Z,{summed}Z,{labels}->{out}"), &[&self.u, &self.u, x]);
        Some(vec![diagonal + low_rank])
    }
}

/// Written for any matrix.
fn energy(x: &Tensor, a: &Tensor) -> Tensor {
    0.5 * x.dot(&a.matmul(x))
}

fn main() {
    // The dense matrix would take 320 GB.
    let (n, rank, batch) = (200_000, 3, 4);
    let [for_u, for_xs] = Key::new(0).fork();
    let (d, u) = (Tensor::linspace(1.0, 2.0, n), for_u.normal([n, rank], DType::F64));
    let xs = for_xs.normal([batch, n], DType::F64);
    let expected = &xs * &d + xs.matmul(&u).matmul(&u.t());

    let a = Tensor::wrap(LowRank { d, u });
    let forces = jit(vmap(grad(energy)).in_dims((0, None))).call(&xs, &a);

    let error = ((forces - &expected).norm() / expected.norm()).item::<f64>();
    println!("{batch} gradients through a {n} by {n} matrix, stored in {} bytes", a.storage_size());
    assert!(error < 1e-12, "the relative error is {error:.0e}");
    println!("they agree with the formula to 12 digits");
}

#[test]
fn runs() {
    main();
}

//! The FLOP counter.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::Mode;
use crate::error::Result;
use crate::ir::{Combine, Contraction, Linalg, Primitive, Size};
use crate::tensor::{Op, Tensor, lock};

/// Counts floating-point operations. Clones share one count.
///
/// A product costs 2 for each term, an elementwise function 1 for each result, and a reduction 1 for each
/// entry. A factorisation costs the leading term of its textbook count. Moving data is free. It needs no
/// data, so it works on fake tensors too; a dynamic size counts as 1.
#[derive(Clone, Debug, Default)]
pub struct FlopCounter(Arc<Mutex<IndexMap<String, u64>>>);

impl FlopCounter {
    /// The count so far.
    pub fn total(&self) -> u64 {
        lock(&self.0).values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The count so far for each operation that has one, by its name, in the order of first use.
    pub fn by_op(&self) -> IndexMap<String, u64> {
        lock(&self.0).clone()
    }
}

impl Mode for FlopCounter {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        let results = op.apply(args)?;
        let on_floats = args.iter().any(|arg| arg.dtype().is_differentiable());
        let cost = op.primitive().filter(|_| on_floats).map_or(0.0, |primitive| cost(primitive, args, &results[0]));
        if cost > 0.0 {
            let counts = &mut lock(&self.0);
            let count = counts.entry(op.name().into()).or_default();
            *count = count.saturating_add(cost.round() as u64);
        }
        Ok(results)
    }
}

fn length(size: &Size) -> f64 {
    size.get().unwrap_or(1) as f64
}

fn count(x: &Tensor) -> f64 {
    x.sizes().iter().map(length).product()
}

fn cost(primitive: &Primitive, args: &[Tensor], result: &Tensor) -> f64 {
    use Primitive::*;
    match primitive {
        Unary(crate::ir::Unary::AsDerivative | crate::ir::Unary::AsValue) => 0.0,
        Unary(_) | Derivative(..) | Binary(_) => count(result),
        Reduce(..) | Cumulative(..) | SegmentExtreme { .. } => count(&args[0]),
        Recurrence(_) | StrongRecurrence(_) => 2.0 * count(result),
        Update { combine: Combine::Add, .. } | Scatter { combine: Combine::Add, .. } => count(&args[args.len() - 1]),
        Contract(Contraction { lhs, out, .. }) | StrongContract(Contraction { lhs, out, .. }, _) => {
            let summed = lhs.iter().zip(args[0].sizes()).filter(|(label, _)| !out.contains(label));
            2.0 * count(result) * summed.map(|(_, size)| length(size)).product::<f64>()
        }
        Linalg(operation) => factorisation_cost(*operation, args),
        Fourier(_, dim) => {
            let longer = if count(result) > count(&args[0]) { result } else { &args[0] };
            let is_real = result.sizes() != args[0].sizes();
            count(longer) * length(&longer.sizes()[*dim]).log2() * if is_real { 2.5 } else { 5.0 }
        }
        Full(..)
        | Part(_)
        | Complex
        | OnParts(_)
        | Iota(_)
        | Eye(..)
        | Basis(..)
        | IsAbsent
        | SizeOf(_)
        | Reserve(_)
        | Compare(_)
        | Select
        | Cast(_)
        | ToDevice(_)
        | Detach
        | Active
        | View(_)
        | Copy(_)
        | Update { .. }
        | Cat(_)
        | Gather(_)
        | Scatter { .. }
        | Argsort { .. }
        | ArgSelect { .. }
        | CumulativeArg { .. }
        | SearchSorted { .. } => 0.0,
    }
}

fn factorisation_cost(operation: Linalg, args: &[Tensor]) -> f64 {
    let rank = length(&args[0].size(-2)).min(length(&args[0].size(-1)));
    let cube = count(&args[0]) * rank;
    match operation {
        Linalg::Converged => 0.0,
        Linalg::Cholesky | Linalg::TryCholesky => cube / 3.0,
        Linalg::Det | Linalg::Slogdet | Linalg::PivotedLu => 2.0 * cube / 3.0,
        Linalg::Solve => 2.0 * cube / 3.0 + 2.0 * rank * count(&args[1]),
        Linalg::SolveLower | Linalg::SolveUpper => rank * count(&args[1]),
        Linalg::Cofactor => 2.0 * cube,
        Linalg::Qr | Linalg::LeftEig | Linalg::Resolvent => 4.0 * cube,
        Linalg::Symmetric => count(&args[0]),
        Linalg::Eigvalsh => 4.0 * cube / 3.0,
        Linalg::Svdvals => 8.0 * cube / 3.0,
        Linalg::Eigh => 9.0 * cube,
        Linalg::MatrixExp => 15.0 * cube,
        Linalg::Eig => 25.0 * cube,
        Linalg::Svd => 22.0 * cube,
    }
}

//! The operations of distributions, sparse matrices, files and trees.

use std::cell::Cell;
use std::path::Path;

use gradstack::distributions::*;
use gradstack::optim::{Adam, Optimizer, Sgd, clip_by_global_norm};
use gradstack::{io, prelude::*, random::Key, sparse::Matrix};

use super::Flat;

pub fn key(seed: &Tensor) -> Key {
    Key::new(0).fold_in(seed)
}

/// The first operand is the value, or the seed of a draw. The others are the parameters.
pub fn distribution(family: &str, is_draw: bool, first: &Tensor, p: &[Tensor]) -> Tensor {
    macro_rules! families {
        ($($Family:ident::$new:ident($($argument:expr),*))*) => {
            match family {
                $(stringify!($Family) => {
                    let d = $Family::$new($($argument),*);
                    if is_draw { d.sample(&key(first), []) } else { d.log_prob(first) }
                })*
                _ => panic!("no distribution is named {family}"),
            }
        };
    }
    families! {
        Normal::new(&p[0], &p[1]) LogNormal::new(&p[0], &p[1]) Cauchy::new(&p[0], &p[1]) Laplace::new(&p[0], &p[1])
        StudentT::new(&p[0], &p[1], &p[2]) TruncatedNormal::new(&p[0], &p[1], -1.0, 2.0) Exponential::new(&p[0])
        Gamma::new(&p[0], &p[1]) Beta::new(&p[0], &p[1]) Dirichlet::new(&p[0]) MultivariateNormal::new(&p[0], &p[1])
        Bernoulli::from_logits(&p[0]) Categorical::from_logits(&p[0]) Binomial::new(p[0].floor(), &p[1])
        Poisson::new(&p[0])
    }
}

/// The matrix is the 5-point stencil on a periodic grid of this side, with the first operand as its values.
pub fn sparse(name: &str, side: usize, values: &Tensor) -> Option<Flat> {
    let (cells, mut rows, mut columns) = (side * side, vec![], vec![]);
    for cell in 0..cells {
        let moved = |[down, right]: [usize; 2]| (cell / side + down) % side * side + (cell + right) % side;
        let mut beside = [[0, 0], [1, 0], [side - 1, 0], [0, 1], [0, side - 1]].map(moved);
        beside.sort();
        rows.extend([cell; 5]);
        columns.extend(beside);
    }
    let a = Matrix::from_triplets([cells; 2], &rows, &columns, values);
    let identity = Matrix::from_diagonal(&Tensor::ones([cells], values.dtype()));
    let heavy_diagonal = (a.rows().equal(a.columns()) * 5.0).to_dtype(values.dtype());
    Some(match name {
        "matmul" => Box::new(move |x| vec![a.with_values(&x[0]).matmul(&x[1])]),
        "build" => Box::new(move |x| Matrix::from_triplets([cells; 2], &columns, &rows, &x[0]).leaves()),
        "t" => Box::new(move |_| a.t().leaves()),
        "square" => Box::new(move |_| vec![a.matmul_sparse(&a).values().norm()]),
        "plus_identity" => Box::new(move |_| (&a + &identity).leaves()),
        "to_dense" => Box::new(move |x| vec![a.with_values(&x[0]).to_dense()]),
        // The peer factors both matrices. New ones each time keep any factors from being used again.
        "solve" => {
            let calls = Cell::new(0.0);
            Box::new(move |x| {
                let shift = calls.replace(calls.get() + 1e-9);
                [1.0, 2.0].map(|k| a.with_values(&(&x[0] + &heavy_diagonal * (k + shift))).solve(&x[1])).into()
            })
        }
        _ => return None,
    })
}

/// A write gives nothing back. A read is of the file that holds the operands.
pub fn file(is_read: bool, format: &str, inputs: &[Tensor], directory: &Path) -> Flat {
    let (path, format) = (directory.join(format!("ours.{format}")), format.to_owned());
    let (target, kind) = (path.clone(), format.clone());
    let write = move |x: &[Tensor]| {
        let outcome = match kind.as_str() {
            "npy" => io::write_npy(&target, &x[0]),
            "npz" => io::write_npz(&target, &x.to_vec()),
            _ => io::write_safetensors(&target, &x.to_vec()),
        };
        outcome.expect("the file should be writable");
        vec![]
    };
    if !is_read {
        return Box::new(write);
    }
    write(inputs);
    Box::new(move |_| {
        let outcome = match format.as_str() {
            "npy" => io::read_npy(&path).map(|x| vec![x]),
            "npz" => io::read_npz(&path).map(|all| all.into_values().collect()),
            _ => io::read_safetensors(&path).map(|all| all.into_values().collect()),
        };
        outcome.expect("the file should be readable")
    })
}

/// The operands as `N` trees of equal size.
fn groups<const N: usize>(leaves: &[Tensor]) -> [Vec<Tensor>; N] {
    std::array::from_fn(|at| leaves[at * leaves.len() / N..][..leaves.len() / N].to_vec())
}

pub fn tree(name: &str) -> Option<Flat> {
    let (adam, sgd, nothing) = (Adam::new(0.01).weight_decay(0.1), Sgd::new(0.01).momentum(0.9), Vec::<Tensor>::new());
    Some(match name {
        "adam" => Box::new(move |x| {
            let ([parameters, gradient, means, squares], mut state) = (groups(x), adam.init(&nothing));
            (state.means, state.squares) = (means, squares);
            let (moved, state) = adam.step(&parameters, &gradient, &state);
            [moved, state.means, state.squares].concat()
        }),
        "sgd" => Box::new(move |x| {
            let ([parameters, gradient, velocities], mut state) = (groups(x), sgd.init(&nothing));
            state.velocities = velocities;
            let (moved, state) = sgd.step(&parameters, &gradient, &state);
            [moved, state.velocities].concat()
        }),
        "clip_by_global_norm" => Box::new(|x| clip_by_global_norm(&x.to_vec(), 1.0)),
        "tree_norm" => Box::new(|x| vec![x.to_vec().norm()]),
        "tree_dot" => Box::new(|x| {
            let [a, b] = groups(x);
            vec![a.dot(&b)]
        }),
        "tree_scale" => Box::new(|x| x.to_vec().map_leaves(|leaf| leaf * 2.0)),
        "ravel" => Box::new(|x| vec![x.to_vec().ravel()]),
        "unravel" => Box::new(|x| x.to_vec().unravel(&(x.to_vec().ravel() * 2.0))),
        "stack_all" => Box::new(|x| vec![Tensor::stack(x, 0)]),
        _ => return None,
    })
}

mod convergence;
mod linear_solvers;
mod roots;
mod sparse_roots;

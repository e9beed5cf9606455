mod dense;
mod eigenvalues;
mod factorisations;
mod soft_failures;

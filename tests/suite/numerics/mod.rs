mod matrix_functions;
mod sequences;
mod special;

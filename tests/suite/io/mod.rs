mod arrays;
mod graph_files;
mod named_arrays;
mod replaced_files;
mod saved_trees;

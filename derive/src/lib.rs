//! The derive macro for `gradstack::Tree`.

//! Use a GPU on another machine as if it were local.

pub mod profile;

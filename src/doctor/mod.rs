//! The rows of `doctor` and `status`, and the GPU test.

mod confinement;
pub(crate) mod gpu_test;
pub(crate) mod machine;
mod network;
pub(crate) mod pools;
pub(crate) mod status;

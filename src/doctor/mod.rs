//! The rows of `doctor` and `status`, and the GPU test.

pub(crate) mod confinement;
pub(crate) mod gpu_test;
pub(crate) mod machine;
pub(crate) mod network;
pub(crate) mod pools;
pub(crate) mod status;

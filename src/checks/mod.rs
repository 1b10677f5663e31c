//! The rows of `doctor` and `status`, and the GPU test.

pub(crate) mod confinement;
pub(crate) mod doctor;
pub(crate) mod gpu_test;
pub(crate) mod limits;
pub(crate) mod network;
pub(crate) mod nodes;
pub(crate) mod pools;
pub(crate) mod refill;
pub(crate) mod status;

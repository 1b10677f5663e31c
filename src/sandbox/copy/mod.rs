//! Copies files into and out of a sandbox.

pub(crate) mod download;
pub(crate) mod git;
pub(crate) mod merge;
pub(crate) mod transfer;
pub(crate) mod unpack;
pub(crate) mod upload;

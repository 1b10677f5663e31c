//! Copies files into and out of a sandbox.

pub(crate) mod download;
mod git;
mod merge;
pub(crate) mod transfer;
mod unpack;
pub(crate) mod upload;

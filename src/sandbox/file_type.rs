//! The type in a file's mode, as `stat` gives it in a sandbox and on this machine.

pub(crate) const FOLDER: u32 = 0o040_000;
pub(crate) const FILE: u32 = 0o100_000;
pub(crate) const LINK: u32 = 0o120_000;
pub(crate) const SOCKET: u32 = 0o140_000;

pub(crate) fn type_of(mode: u32) -> u32 {
    mode & 0o170_000
}

//! SHA-256 digests, in hex.

use std::{
    fs::File,
    io,
    io::{Read, Write},
    path::Path,
};

use sha2::{Digest, Sha256};

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(Sha256::new_with_prefix(bytes))
}

pub(crate) fn sha256_of_file(file: &Path) -> io::Result<String> {
    let mut hashing = Hashing::new(io::sink());
    io::copy(&mut File::open(file)?, &mut hashing)?;
    Ok(hashing.finish().1)
}

fn hex(hash: Sha256) -> String {
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Hashes all that is read or written through it.
pub(crate) struct Hashing<T>(T, Sha256);

impl<T> Hashing<T> {
    pub(crate) fn new(stream: T) -> Self {
        Self(stream, Sha256::new())
    }

    pub(crate) fn finish(self) -> (T, String) {
        (self.0, hex(self.1))
    }
}

impl<T: Read> Read for Hashing<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.update(&buffer[..*count]))
    }
}

impl<T: Write> Write for Hashing<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| self.1.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

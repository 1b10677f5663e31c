//! Listens on this machine's loopback.

//! A full disk: the machine's, or a sandbox's.

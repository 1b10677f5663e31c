//! What a sandbox may reach, and who may reach it.

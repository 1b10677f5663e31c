//! A command works on the cluster that was meant.

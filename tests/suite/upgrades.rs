//! What earlier releases stored.

//! What listens on loopback serves its own user alone.

//! What goes into and comes out of a sandbox loses and harms nothing.

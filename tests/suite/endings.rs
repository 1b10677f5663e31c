//! A command's end is reported as it was.

//! This process's variables.

/// A variable's value; set but empty counts as unset, as in a shell script.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

//! agent-sandbox itself: observe, plan, and hand the plan to `apply`.

mod crd;
mod down;
pub(crate) mod manifest;
pub(crate) mod observe;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod up;

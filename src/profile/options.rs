//! What the flags may change of the profile.

use super::remote::Endpoint;
use crate::k8s::quantity::Quantity;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Cores {
    /// Only efficiency cores, where the machine has them
    #[default]
    Efficient,
    /// All cores
    Any,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub gpu: bool,
    pub replicas: Option<u16>,
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    pub cores: Cores,
    pub image: Option<String>,
    pub remote: Option<Endpoint>,
}

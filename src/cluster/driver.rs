//! The two ways to make a cluster.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Driver {
    /// k3s in Docker
    K3d,
    /// Kubernetes straight on this machine, in namespaces of its own; needs root
    Local,
}

impl Driver {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::K3d => "k3d",
            Self::Local => "local",
        }
    }
}

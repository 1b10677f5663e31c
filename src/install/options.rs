//! The flags of `sandbox up`.

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Controller {
    Upstream,
    Builtin,
    Image(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub adopt: bool,
    pub reclaim: bool,
    pub wait: bool,
    pub leave_remote: bool,
    pub controller: Option<Controller>,
    pub profile: crate::profile::options::Options,
}

pub(crate) const UP: &str = "k3d-gpu sandbox up";

/// How `sandbox up` treats an install that it finds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Approach {
    Plain,
    Adopt,
    Reclaim,
}

impl Approach {
    pub(crate) fn command(self) -> String {
        match self {
            Self::Plain => UP.into(),
            Self::Adopt => format!("{UP} --adopt"),
            Self::Reclaim => format!("{UP} --reclaim"),
        }
    }
}

impl Options {
    pub(super) fn command(&self) -> String {
        if self.adopt { Approach::Adopt } else { Approach::Plain }.command()
    }
}

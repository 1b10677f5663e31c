//! Which of the target's flags each command goes by.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    NoCluster,
    /// A cluster of this machine, which only `--cluster` can name.
    Machine {
        is_destructive: bool,
    },
    /// Any cluster that has an API server.
    AnyCluster,
}

impl Scope {
    /// `words` follow the program's name, and start with the command's.
    pub(crate) fn of(words: &[&str]) -> Self {
        match words {
            ["doctor", "--setup-script", ..] | ["image", "build", ..] => Self::NoCluster,
            ["list" | "manifest" | "completions" | "version", ..] | [] => Self::NoCluster,
            ["stop" | "down", ..] | ["image", "import" | "rm", ..] => Self::Machine { is_destructive: true },
            ["up" | "logs" | "kubeconfig" | "image", ..] => Self::Machine { is_destructive: false },
            _ => Self::AnyCluster,
        }
    }
}

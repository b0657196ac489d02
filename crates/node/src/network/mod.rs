//! A sandbox's network namespace and the gateway that is its only way out.

/// How a runtime attaches to its network.
#[derive(Clone, Copy, Debug)]
pub enum Wire {
    /// A tap device in the gateway's namespace, which a VMM opens.
    Tap,
    /// `eth0` in a namespace of its own, which gVisor takes over.
    Veth,
}

/// What a sandbox may reach, and its secrets.
#[derive(Clone, Default)]
pub struct Policy;

/// One connection or look-up.
pub struct LogEntry;

/// One sandbox's network.
pub struct Network;

impl Network {
    /// The namespace file that the runtime starts in.
    pub fn runtime_namespace(&self) -> std::path::PathBuf {
        std::path::PathBuf::new()
    }
}

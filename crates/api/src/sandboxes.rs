//! Sandboxes and the calls that make, copy and end them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::network::NetworkPolicy;
use crate::volumes::VolumeMount;
use crate::{ProjectId, SandboxId, SnapshotId, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sandbox {
    pub id: SandboxId,
    /// Always `sandbox`.
    pub object: String,
    #[schema(required)]
    pub name: Option<String>,
    pub status: Status,
    /// The name of a size, or `custom`.
    pub size: String,
    pub resources: Resources,
    /// The whole lifetime, extensions and further terms included, rounded up. Null without a deadline.
    #[schema(required)]
    pub timeout_minutes: Option<u64>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When it first ran. The lifetime counts from here.
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub ready_at: Option<Timestamp>,
    /// Its deadline. Null if it has none, and while a pause has stopped its clock.
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// While its clock is stopped, when it ends unless it is woken or extended.
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub kept_until: Option<Timestamp>,
    /// While its clock is stopped, the lifetime that a resume gives back.
    #[schema(required)]
    pub seconds_left: Option<u64>,
    #[schema(required)]
    pub pause_reason: Option<PauseReason>,
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub paused_at: Option<Timestamp>,
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub deleted_at: Option<Timestamp>,
    /// `firecracker`, `qemu` or `gvisor`.
    pub backend: String,
    /// Why the server chose that backend.
    pub backend_reason: String,
    pub image: String,
    /// Whom commands and file calls run as, unless they say otherwise.
    pub user: String,
    pub labels: BTreeMap<String, String>,
    pub project_id: ProjectId,
    /// The sandbox that it was forked from.
    #[schema(required)]
    pub parent_id: Option<SandboxId>,
    /// The named snapshot that it was created from.
    #[schema(required)]
    pub snapshot_id: Option<SnapshotId>,
    #[schema(required)]
    pub idle_pause_seconds: Option<u32>,
    #[serde(default)]
    #[schema(required)]
    pub on_deadline: OnDeadline,
    #[schema(required)]
    pub group: Option<String>,
    /// The names by which the other members of its group reach it.
    #[serde(default)]
    #[schema(required)]
    pub hostnames: Vec<String>,
    /// Its memory could not be restored on this host, so its disk booted cold.
    pub memory_lost: bool,
    pub usd_per_hour: f64,
    /// Time spent running so far, without pauses.
    pub running_seconds: u64,
    /// The price of that time. An unmetered account is shown it but not charged.
    pub cost_usd: f64,
    #[schema(required)]
    pub end_reason: Option<EndReason>,
    /// What happened, where the reason alone does not tell.
    #[schema(required)]
    pub end_detail: Option<String>,
    #[serde(default)]
    #[schema(required)]
    pub volumes: Vec<VolumeMount>,
}

/// Gives an enum of plain variants one spelling for JSON, messages and the database.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(self.as_str())
            }
        }
    };
}

words! {
    Status {
        Provisioning = "provisioning",
        Running = "running",
        Paused = "paused",
        Deleting = "deleting",
        /// Ended by a call, its deadline or its credit.
        Deleted = "deleted",
        /// Ended by a failure.
        Failed = "failed",
    }
}

words! {
    PauseReason {
        /// Its owner asked. The clock is stopped.
        Requested = "requested",
        /// It wrote to its disk while its account was over `max_stored_bytes`. The clock is stopped.
        StorageLimit = "storage_limit",
        /// Its deadline came, with `on_deadline: pause`. The clock is stopped, and a wake gives it another term.
        Deadline = "deadline",
        /// It went unused for `idle_pause_seconds`. The deadline holds.
        Idle = "idle",
        /// The server stopped, or is moving it to another node. The deadline holds.
        Server = "server",
    }
}

words! {
    /// What happens to a sandbox when its lifetime is used up.
    #[derive(Default)]
    OnDeadline {
        #[default]
        Destroy = "destroy",
        /// It is kept on disk, and the next call wakes it for as long again.
        Pause = "pause",
    }
}

words! {
    EndReason {
        Destroyed = "destroyed",
        Expired = "expired",
        OutOfCredit = "out_of_credit",
        /// The server stopped with `--on-shutdown destroy`.
        Shutdown = "shutdown",
        OutOfMemory = "out_of_memory",
        Crashed = "crashed",
        Unresponsive = "unresponsive",
        HostRestarted = "host_restarted",
        /// It never ran, and cost nothing.
        StartFailed = "start_failed",
/// In a cluster, the node that it ran on stopped answering.
NodeLost = "node_lost",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    pub cpus: u32,
    pub memory_mib: u32,
    pub disk_gib: u32,
}

/// A size on offer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Size {
    pub name: String,
    pub cpus: u32,
    pub memory_mib: u32,
    pub disk_gib: u32,
    pub usd_per_hour: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateSandbox {
    /// `small` (the default), `medium` or `large`, unless the operator has changed them.
    pub size: Option<String>,
    pub name: Option<String>,
    /// The lifetime: 1 to 43200 (30 days), and 15 by default.
    pub timeout_minutes: Option<u32>,
    /// The lifetime in seconds, 1 to 2592000, in place of `timeout_minutes`.
    pub ttl_seconds: Option<u32>,
    /// `destroy` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_deadline: Option<OnDeadline>,
    /// Joins this group of the project, or begins it. Its members reach each other's TCP ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Up to 16 names, such as `db`, by which the other members of `group` reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostnames: Option<Vec<String>>,
    pub image: Option<String>,
    /// Starts from a snapshot, with its image, size, processes and settings.
    pub snapshot_id: Option<SnapshotId>,
    pub cpus: Option<u32>,
    pub memory_mib: Option<u32>,
    pub disk_gib: Option<u32>,
    /// Whom commands and file calls run as; the image's user by default.
    pub user: Option<String>,
    /// Variables for every command, over the image's.
    pub env: Option<BTreeMap<String, String>>,
    pub labels: Option<BTreeMap<String, String>>,
    pub network: Option<NetworkPolicy>,
    /// Pauses the sandbox after this long with no call and no open preview connection.
    pub idle_pause_seconds: Option<u32>,
    /// Volumes of its project to mount: at most 8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes: Option<Vec<VolumeMount>>,
    /// A project's id or name.
    pub project_id: Option<ProjectId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListSandboxes {
    /// 1 to 100; 20 by default.
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub starting_after: Option<String>,
    /// Lists ended sandboxes too.
    pub include_deleted: Option<bool>,
    /// `key=value`, or `key` for any value. Several, joined by commas, must all match.
    pub label: Option<String>,
    #[param(inline)]
    pub status: Option<Status>,
    /// A project's id or name.
    #[param(value_type = Option<String>)]
    pub project_id: Option<ProjectId>,
    /// Lists the forks of this sandbox.
    #[param(value_type = Option<String>)]
    pub parent_id: Option<SandboxId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtendSandbox {
    /// Added to the deadline: 1 to 43200 (30 days), and 15 by default.
    pub additional_minutes: Option<u32>,
    /// The same in seconds, 1 to 2592000, in place of `additional_minutes`.
    pub additional_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkSandbox {
    /// 1 to 100; 1 by default.
    pub count: Option<u32>,
    /// With `false` the children get the disk alone and start with no user process.
    pub memory: Option<bool>,
    /// Each child's lifetime: 1 to 2592000 (30 days), and 900 by default.
    pub ttl_seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreSandbox {
    /// A snapshot with the sandbox's image and size.
    pub snapshot_id: SnapshotId,
}

/// What a sandbox uses now. A paused one uses only disk.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Metrics {
    /// Always `metrics`.
    pub object: String,
    pub sandbox_id: SandboxId,
    pub status: Status,
    #[schema(value_type = String, format = DateTime)]
    pub measured_at: Timestamp,
    /// Since it last started or resumed.
    pub cpu_seconds: f64,
    /// In that time, how long it waited for a CPU that others were using. Null unless it runs on a host that counts this.
    #[schema(required)]
    pub cpu_wait_seconds: Option<f64>,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub resources: Resources,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_or_reason_is_spelt_alike_in_json_and_in_text() {
        for status in Status::ALL {
            assert_eq!(serde_json::to_value(status).unwrap(), status.as_str());
        }
        for reason in PauseReason::ALL {
            assert_eq!(serde_json::to_value(reason).unwrap(), reason.as_str());
        }
        for reason in EndReason::ALL {
            assert_eq!(serde_json::to_value(reason).unwrap(), reason.as_str());
        }
    }
}

//! What a sandbox is, apart from its state. Forks and snapshots carry it over.

use std::collections::BTreeMap;

use sandlot_api::sandboxes::OnDeadline;
use sandlot_core::clock::Millis;
use sandlot_image::ImageId;
use sandlot_node::Resources;
use sandlot_node::volumes::Mount;
use serde::{Deserialize, Serialize};

use crate::network::NetworkSpec;

/// Stored as JSON, so a new field needs a default. Not `Debug`: `env` may hold secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    pub name: Option<String>,
    pub image: SandboxImage,
    /// The name of a size, or `custom`.
    pub size: String,
    pub resources: Resources,
    /// In place of the image's user.
    pub user: Option<String>,
    pub env: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub network: NetworkSpec,
    pub idle_pause_seconds: Option<u32>,
    #[serde(default)]
    pub on_deadline: OnDeadline,
    /// The lifetime that it began with, if its deadline pauses it: each wake after that gives it as much again.
    #[serde(default)]
    pub term: Option<Millis>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Mount>,
}

/// An image as it was when the sandbox was created. Its name may since have moved to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxImage {
    pub name: String,
    pub id: ImageId,
    pub env: BTreeMap<String, String>,
    pub user: String,
    pub workdir: String,
}

impl Spec {
    pub fn new(image: SandboxImage, size: String, resources: Resources) -> Self {
        Self {
            name: None,
            image,
            size,
            resources,
            user: None,
            env: BTreeMap::new(),
            labels: BTreeMap::new(),
            network: NetworkSpec::default(),
            idle_pause_seconds: None,
            on_deadline: OnDeadline::Destroy,
            term: None,
            volumes: Vec::new(),
        }
    }

    /// Whom work runs as unless the call says otherwise.
    pub fn default_user(&self) -> &str {
        self.user.as_ref().unwrap_or(&self.image.user)
    }
}

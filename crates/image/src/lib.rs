//! OCI layers and recipes to a root file system.

/// The content address of an image.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct ImageId(String);

/// The images of one server.
pub struct Store;

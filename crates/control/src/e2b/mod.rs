//! What the E2B door must keep, and who may pass through it. The door itself only translates.

mod grants;
mod sandboxes;
mod secrets;
mod sudo;
mod table;
pub mod templates;

pub use self::grants::{E2bGrants, Grant};
pub use self::sandboxes::{Admitted, E2bSandboxes, Proof, Registration, SignedUrl, is_paused};
pub use self::secrets::{E2bSecrets, SecretInfo};
pub use self::templates::E2bTemplates;
pub(crate) use self::templates::drop_build_variables;

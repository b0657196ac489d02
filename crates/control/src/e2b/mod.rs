//! What the E2B door must keep, and who may pass through it. The door itself only translates.

mod sandboxes;
mod secrets;
mod table;

pub use self::sandboxes::{Admitted, E2bSandboxes, Proof, Registration, SignedUrl, is_paused};
pub use self::secrets::{E2bSecrets, SecretInfo};

//! Files in a sandbox.

//! Sandlot's public request and reply types, and its Rust client.

//! Exposed ports.

//! Calls into a guest.

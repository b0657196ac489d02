//! Commands and their results.

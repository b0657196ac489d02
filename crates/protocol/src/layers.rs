//! The changes that a guest made to its image.

//! Who may do what, what it costs and when it ends.

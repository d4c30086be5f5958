//! The HTTP APIs of the youzan fork.

//! The rest of upstream's HTTP APIs.

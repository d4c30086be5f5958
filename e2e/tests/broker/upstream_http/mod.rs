//! Upstream's HTTP APIs, and moving in beside its servers.

mod config;
mod lookupd;
mod migration;
mod security;
mod stats;
mod statsd;
mod switches;
mod tools;

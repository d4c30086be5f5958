//! Real server processes, each with a loopback address and a directory of its own.

mod broker;
mod cluster;
mod etcd;
mod host;
mod process;
mod sandbox;

pub use broker::*;
pub use cluster::*;
pub use etcd::*;
pub use host::*;
pub use process::*;
pub use sandbox::*;

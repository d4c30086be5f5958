//! Real server processes, each with a loopback address and a directory of its own.

mod auth_server;
mod broker;
mod certificates;
mod cluster;
mod etcd;
mod host;
mod network;
mod process;
mod sandbox;
mod small_disk;

pub use auth_server::*;
pub use broker::*;
pub use certificates::*;
pub use cluster::*;
pub use etcd::*;
pub use host::*;
pub use network::*;
pub use process::*;
pub use sandbox::*;
pub use small_disk::*;

//! The store and the balancer, on a real etcd and a real file.
//!
//! etcd is the program named by `ETCD`, or else `etcd` on the `PATH`.

mod balancer;
mod batches;
mod etcd;
mod file;
mod fixtures;
mod policies;
mod servers;
mod store;

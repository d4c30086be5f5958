//! The runs that can be asked for.

mod busy;
mod crowded;
mod faults;

pub use self::{busy::busy, crowded::crowded, faults::faults};

const ETCD_MEMBERS: usize = 3;

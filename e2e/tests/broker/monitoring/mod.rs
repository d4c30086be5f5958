//! What people and programs that watch a cluster are told.

mod keda;
mod overview;

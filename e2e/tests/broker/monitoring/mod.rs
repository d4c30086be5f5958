//! What people and programs that watch a cluster are told.

mod browsers;
mod keda;
mod logs;
mod metrics;
mod overview;

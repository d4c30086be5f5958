//! What one build must make of another's files, records and streams.

mod fixtures;
mod newer;

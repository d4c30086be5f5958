//! The log of one partition: checksummed batches in segment files.
//!
//! Messages and channel records share the log, so one mechanism replicates, syncs and recovers
//! both, and progress can never run ahead of the messages that it speaks of.

mod batch;
mod error;
pub mod fs;
mod log;
mod message;
mod position;
mod recovery;
mod ring;
mod segment;

pub use batch::{Batch, HEADER_BYTES, Header, Kind, Run};
pub use error::LogError;
pub use log::{Log, SyncJob, Synced, TrimJob};
pub use message::{Bookmark, Content, MAX_BODY_BYTES, Message, Messages};
pub use position::{Epoch, Offset, Position, Sequence, Timestamp};
pub use recovery::{Inspection, SCAN_BYTES};
pub use ring::{Hold, Ring, RingContents, RingKey};
pub use segment::{Reader, Segment, sync_directory};

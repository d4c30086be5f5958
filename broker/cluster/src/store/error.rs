use std::{io, path::PathBuf};

use crate::{BrokerId, InvalidConfig, PartitionId, TopicName};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Worth trying again. A write that failed this way may still land.
    #[error("the metadata store is unavailable: {0}")]
    Unavailable(String),
    #[error("topic {0} does not exist")]
    NoSuchTopic(TopicName),
    #[error(transparent)]
    Invalid(#[from] InvalidConfig),
    #[error("broker {broker} still has a replica of topic {topic}")]
    BrokerInUse { broker: BrokerId, topic: TopicName },
    /// The store has lost data.
    #[error("the state of partition {0} is missing, though its topic was not deleted")]
    StateLost(PartitionId),
    #[error("{what} has format {format}, which only a newer version can read")]
    NewerFormat { what: String, format: u32 },
    #[error("{what} is damaged: {problem}")]
    Damaged { what: String, problem: String },
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
}

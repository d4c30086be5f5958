//! Where each record lives, relative to the cluster's prefix.

use std::fmt;

use crate::{BrokerId, PartitionId, TopicId, TopicName};

pub(super) const ALL_PARTITIONS: &str = "partitions/";
pub(super) const ALL_TESTIMONIES: &str = "recovery/";
pub(super) const ALL_TOPICS: &str = "topics/";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Cluster,
    Settings,
    Balancer,
    Registration(BrokerId),
    Marks(BrokerId),
    Live(BrokerId),
    Topic(TopicName),
    Assignment(PartitionId),
    State(PartitionId),
    Deletion(TopicId),
    Witness(BrokerId),
    /// It is read by its key, and is no part of a view.
    Testimony(BrokerId, u32),
}

impl Key {
    pub fn parse(text: &str) -> Option<Self> {
        let partition = |topic: &str, index: &str| {
            Some(PartitionId { topic: topic.parse().ok()?, index: index.parse().ok()? })
        };
        let key = match text.split('/').collect::<Vec<_>>()[..] {
            ["cluster"] => Self::Cluster,
            ["settings"] => Self::Settings,
            ["balancer"] => Self::Balancer,
            ["brokers", name, "registration"] => Self::Registration(BrokerId::new(name)),
            ["brokers", name, "marks"] => Self::Marks(BrokerId::new(name)),
            ["brokers", name, "live"] => Self::Live(BrokerId::new(name)),
            ["topics", name] => Self::Topic(name.parse().ok()?),
            ["partitions", id, index, "assignment"] => Self::Assignment(partition(id, index)?),
            ["partitions", id, index, "state"] => Self::State(partition(id, index)?),
            ["deleted", id] => Self::Deletion(id.parse().ok()?),
            ["recovery", name, "witness"] => Self::Witness(BrokerId::new(name)),
            _ => return None,
        };
        // Numbers have several spellings, and only one of them is the record.
        (key.to_string() == text).then_some(key)
    }

    /// The prefix of a topic's assignments and states.
    pub fn partitions_of(topic: TopicId) -> String {
        format!("{ALL_PARTITIONS}{topic}/")
    }

    pub fn all_of(broker: &BrokerId) -> [Self; 3] {
        [Self::Registration, Self::Marks, Self::Live].map(|key| key(broker.clone()))
    }

    pub fn partition(&self) -> Option<PartitionId> {
        match self {
            Self::Assignment(partition) | Self::State(partition) => Some(*partition),
            _ => None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Settings => f.write_str("settings"),
            Self::Balancer => f.write_str("balancer"),
            Self::Registration(broker) => write!(f, "brokers/{broker}/registration"),
            Self::Marks(broker) => write!(f, "brokers/{broker}/marks"),
            Self::Live(broker) => write!(f, "brokers/{broker}/live"),
            Self::Topic(name) => write!(f, "{ALL_TOPICS}{name}"),
            Self::Assignment(p) => write!(f, "{ALL_PARTITIONS}{}/{}/assignment", p.topic, p.index),
            Self::State(p) => write!(f, "{ALL_PARTITIONS}{}/{}/state", p.topic, p.index),
            Self::Deletion(topic) => write!(f, "deleted/{topic}"),
            Self::Witness(broker) => write!(f, "{ALL_TESTIMONIES}{broker}/witness"),
            Self::Testimony(broker, part) => write!(f, "{ALL_TESTIMONIES}{broker}/{part}"),
        }
    }
}

//! Whether etcd has gone back on what it once showed.

use std::{fmt, sync::Arc};

use crate::{PartitionState, StoreError, TopicView, Versioned, View, changed_topics};

/// Why a broker does not believe etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// etcd lacks what this broker or another has seen.
    Behind(String),
    /// This broker started on an emptied etcd, whose old cluster has since been recovered.
    Absorbed,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Behind(reason) => reason,
            Self::Absorbed => "this broker joined while etcd was empty, and must start again",
        })
    }
}

impl From<Loss> for StoreError {
    fn from(loss: Loss) -> Self {
        Self::Unavailable(format!("{loss}; an administrator must run `nsqctl recover`"))
    }
}

pub(super) fn find(known: &View, found: &View) -> Option<Loss> {
    let uid = known.cluster_uid.as_ref()?;
    if found.recovery.has_absorbed(&known.cluster_uid) {
        return Some(Loss::Absorbed);
    }
    let testified = || {
        let mut witnesses = found.recovery.witnesses.iter();
        let (broker, _) = witnesses.find(|(_, witness)| witness.cluster_uid == *uid)?;
        Some(format!("broker {broker} has found that etcd has lost data"))
    };
    missing(known, found).or_else(testified).map(Loss::Behind)
}

fn missing(known: &View, found: &View) -> Option<String> {
    if found.cluster_uid != known.cluster_uid {
        let why =
            "etcd does not hold this cluster: it was emptied, or --etcd or --cluster-id is wrong";
        return Some(why.into());
    }
    if found.recovery.count != known.recovery.count {
        let is_older = found.recovery.count < known.recovery.count;
        return is_older.then(|| "etcd is from before the last recovery".into());
    }
    let changed =
        changed_topics(&known.topics, &found.topics).filter_map(|(old, new)| Some((old?, new)));
    let mut living = changed.filter(|(old, _)| !found.deleted.contains_key(&old.topic.id));
    living.find_map(|(old, new)| missing_of_topic(old, new)).or_else(|| {
        let mut deletions =
            (!Arc::ptr_eq(&known.deleted, &found.deleted)).then(|| known.deleted.iter())?;
        let (_, undone) = deletions.find(|(id, _)| !found.deleted.contains_key(id))?;
        Some(format!("the deletion of topic {} is missing from etcd", undone.name))
    })
}

fn missing_of_topic(known: &TopicView, found: Option<&TopicView>) -> Option<String> {
    let name = &known.topic.name;
    let Some(found) = found.filter(|found| found.topic.id == known.topic.id) else {
        return Some(format!("topic {name} is missing from etcd"));
    };
    if is_record_behind(found, known) {
        return Some(format!("etcd has older settings or channels of topic {name}"));
    }
    let mut partitions = found.partitions.iter().zip(&known.partitions);
    let index =
        partitions.position(|(found, known)| is_state_behind(&found.state, &known.state))?;
    Some(format!("etcd's state of partition {index} of topic {name} is missing or older"))
}

/// Revisions alone would not do, as a restored etcd gives them out again.
pub(super) fn is_record_behind(one: &TopicView, other: &TopicView) -> bool {
    one.topic != other.topic
        && (one.revision < other.revision
            || one.topic.last_channel < other.topic.last_channel
            || one.partitions.len() < other.partitions.len())
}

pub(super) fn is_state_behind(
    one: &Option<Versioned<PartitionState>>,
    other: &Option<Versioned<PartitionState>>,
) -> bool {
    let Some((one, other)) = one.as_ref().zip(other.as_ref()) else { return other.is_some() };
    let rank = |state: &PartitionState| (state.epoch, state.counter);
    one.value != other.value && rank(&one.value) <= rank(&other.value)
}

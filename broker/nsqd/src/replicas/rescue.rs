//! Giving a partition that has lost all its in-sync copies to the best copy that is left.
//!
//! The lost members stay in the state as placeholders that no files can match. So the floor holds,
//! and publishes wait until other copies have caught up and taken their places.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use nsq_cluster::{
    BrokerId, CopyId, Member, PartitionId, PartitionState, StoreError, Versioned, View,
};
use nsq_partition::Holdings;
use tokio::time::timeout;

use super::answer;
use crate::{broker::Broker, peer::Question};

const PLACEHOLDER: CopyId = CopyId { directory: 0, generation: 0 };
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

pub(super) fn was_rescued(state: &PartitionState) -> bool {
    state.in_sync.iter().any(|member| member.copy == PLACEHOLDER)
}

/// The copies of one partition that can be reached.
pub struct Census {
    id: PartitionId,
    pub state: Versioned<PartitionState>,
    pub copies: BTreeMap<BrokerId, Holdings>,
}

impl Census {
    /// Asks every broker, as one that has lost its place may still have its files.
    pub async fn take(broker: &Broker, id: PartitionId, state: Versioned<PartitionState>) -> Self {
        let links = broker.links.all();
        let asked = links.iter().map(|link| async {
            let response = timeout(ANSWER_LIMIT, link.ask(id, &Question::Holdings)).await;
            Some((link.peer.clone(), response.ok()?))
        });
        let own = (broker.me.clone(), answer(broker, id, Question::Holdings).await);
        let responses = join_all(asked).await.into_iter().flatten().chain([own]);
        let copies = responses.filter_map(|(from, response)| {
            Some((from, serde_json::from_value(response.ok()?).ok()?))
        });
        Self { id, state, copies: copies.collect() }
    }

    pub fn is_in_sync(&self, broker: &BrokerId) -> bool {
        let named = self.state.value.member(broker).map(|member| member.copy);
        self.copies.get(broker).is_some_and(|found| Some(found.copy) == named)
    }

    /// Why the partition needs no rescue, if it needs none.
    pub fn hope(&self, view: &View) -> Option<String> {
        let state = &self.state.value;
        let members = || state.in_sync.iter().filter(|member| member.copy != PLACEHOLDER);
        let has_files = |member: &Member| {
            let found = self.copies.get(&member.broker);
            found.is_some_and(|it| it.copy.directory == member.copy.directory)
        };
        let is_silent = |member: &&Member| {
            !self.copies.contains_key(&member.broker) && view.is_live(&member.broker)
        };
        if !state.is_established() {
            Some("the partition is new, and has taken no message".into())
        } else if let Some(member) = members().find(|member| self.is_in_sync(&member.broker)) {
            Some(format!("{} has an in-sync copy", member.broker))
        } else if state.in_sync.iter().all(has_files) {
            Some("all brokers that were in sync have their files, and elect the best".into())
        } else {
            let silent = &members().find(is_silent)?.broker;
            Some(format!(
                "{silent} was in sync and runs, but shows no copy; stop it if that is lost"
            ))
        }
    }

    pub fn best(&self) -> Option<&BrokerId> {
        let best = self.copies.iter().max_by_key(|(_, it)| (it.last_epoch, it.end, !it.damaged));
        best.map(|(broker, _)| broker)
    }

    /// `chosen` must be one of the copies. False if the state has changed since the census.
    pub async fn rescue(&self, broker: &Broker, chosen: &BrokerId) -> Result<bool, StoreError> {
        let Versioned { value: old, revision } = &self.state;
        let leader = Member { broker: chosen.clone(), copy: self.copies[chosen].copy };
        let lost = old.in_sync.iter().filter(|member| member.broker != *chosen);
        let lost = lost.map(|member| Member { copy: PLACEHOLDER, ..member.clone() });
        let next = PartitionState {
            epoch: self.copies.values().map(|it| it.last_epoch).fold(old.epoch, Ord::max) + 1,
            in_sync: [leader.clone()].into_iter().chain(lost).collect(),
            leader,
            floor: old.floor,
            counter: old.counter + 1,
        };
        let found = broker.store.swap_state(self.id, *revision, &next).await?;
        Ok(found.is_some_and(|found| found.value == next))
    }
}

//! Checks that look inside the brokers. They find a broken promise at once, without waiting for
//! the further faults that would show it to a client.

use std::collections::BTreeMap;

use nsq_cluster::{CopyId, Durability, Member, PartitionId, PartitionState, progress};
use nsq_data::LocalLog;
use nsq_log::{HEADER_BYTES, Kind, LogError, Offset, Run, SCAN_BYTES};
use nsq_partition::Storage;

use crate::{
    store,
    world::{Place, World, index},
};

/// What a copy last said that it had.
#[derive(Clone, Copy, Debug)]
pub struct Vouched {
    copy: CopyId,
    stored: Offset,
    /// The end of its log, unless its last step failed.
    end: Option<Offset>,
    /// It may have less, if it takes a new id.
    excused: bool,
    /// Its files may then be gone, but not in part.
    deleted: bool,
    /// The process in which a sync of its files has failed.
    failed_in: Option<u64>,
    /// The replica that said so, and how many syncs had failed before it was opened.
    life: (u64, u64),
}

fn sound_until(log: &LocalLog) -> Offset {
    log.stored().min(log.damaged_at().unwrap_or(log.stored()))
}

impl World {
    /// What a client has seen is stored by every copy that the metadata names.
    pub fn check_named_copies(&mut self, id: PartitionId) {
        (0..self.brokers.len()).for_each(|broker| self.check_named_copy(broker, id));
    }

    fn check_named_copy(&mut self, broker: usize, id: PartitionId) {
        let Some((frontier, epoch)) = self.oracle.frontier(id) else { return };
        let Some(state) = self.store.state(id) else { return };
        assert!(
            state.is_established(),
            "a client has seen a message that too few copies have: {id}"
        );
        let named = state.member(&self.brokers[broker].name).map(|member| member.copy);
        if self.harm.may_lack_tail(broker) || named.is_none() {
            return;
        }
        let Some(machine) = self.replica_on(broker, id).map(|it| &mut it.machine) else { return };
        let (holdings, log) = (machine.holdings(), machine.storage());
        let has_it = log.stored() > frontier && holdings.last_epoch >= epoch;
        assert!(
            has_it || Some(log.copy()) != named || log.failure().is_some(),
            "an in-sync copy lacks what a client has seen: {id} on {broker} has stored {} of {holdings:?}, not {frontier} of epoch {epoch}",
            log.stored()
        );
    }

    /// After each step of a replica, and before its effects.
    pub fn check_step(&mut self, Place { broker, partition, life }: Place) {
        self.check_named_copy(broker, partition);
        let known = self.brokers[broker].vouched.get(&partition).map(|was| was.life);
        let life = known
            .filter(|known| known.0 == life)
            .unwrap_or((life, self.brokers[broker].disk.failed_syncs()));
        let log = self.replica_on(broker, partition).unwrap().machine.storage();
        let start = log.segments().first().map_or(Offset(0), |segment| segment.start);
        let stored = Some(sound_until(log)).filter(|end| *end > start).unwrap_or_default();
        let end = Some(log.segments().last().map_or(Offset(0), |segment| segment.end));
        let excused = log.durability() == Durability::Buffered;
        let vouched = Vouched {
            copy: log.copy(),
            stored,
            end,
            excused,
            deleted: false,
            failed_in: None,
            life,
        };
        self.brokers[broker].vouched.insert(partition, vouched);
    }

    /// The next step may cut the log, and the broker may die in the middle of it.
    pub fn may_cut(&mut self, Place { broker, partition, .. }: Place) {
        if let Some(vouched) = self.brokers[broker].vouched.get_mut(&partition) {
            vouched.stored = Offset(0);
        }
    }

    /// Called before recovery, which may do away with the spoilt bytes.
    pub fn excuse_damage(&mut self, broker: usize) {
        let spoilt = self.brokers[broker].disk.is_spoilt();
        self.brokers[broker].vouched.values_mut().for_each(|vouched| vouched.excused |= spoilt);
    }

    /// A step has failed, perhaps in the middle of an append.
    pub fn step_failed(&mut self, Place { broker, partition, .. }: Place, by_fsync: bool) {
        let process = self.life(broker).filter(|_| by_fsync);
        if let Some(vouched) = self.brokers[broker].vouched.get_mut(&partition) {
            (vouched.end, vouched.failed_in) = (None, process);
        }
    }

    /// A copy that is opened again has all that it said it had, unless its disk was at fault. If
    /// it had not promised to sync, it may take another id instead.
    pub fn check_recovery(&mut self, broker: usize, id: PartitionId) {
        let Some(was) = self.brokers[broker].vouched.get(&id).copied() else { return };
        let distrusts = was.life.1 != self.brokers[broker].disk.failed_syncs();
        let must_renew = was.failed_in == self.life(broker);
        let log = self.replica_on(broker, id).unwrap().machine.storage();
        // After a failed sync it has them, and may yet prefer to fetch them again.
        let (copy, stored) = (log.copy(), if distrusts { log.stored() } else { sound_until(log) });
        if was.deleted && copy.directory != was.copy.directory {
            return;
        }
        assert!(
            copy != was.copy || !must_renew,
            "a copy kept its id after a failed sync: {id} on {broker}"
        );
        let end = log.stored();
        assert!(
            was.end.is_none_or(|was| end <= was),
            "what a copy had cut off has come back: {id} on {broker}"
        );
        assert!(
            copy.directory == was.copy.directory && copy.generation >= was.copy.generation,
            "a copy has forgotten its id: {id} on {broker} was {:?} and is {copy:?}",
            was.copy
        );
        assert!(
            stored >= was.stored || (copy != was.copy && was.excused),
            "a copy has lost what it had stored: {id} on {broker} had {was:?}, and has {stored} as {copy:?}"
        );
        self.tally.renewed_copies += u64::from(copy != was.copy);
    }

    /// Called as a swap lands.
    pub fn check_swap(
        &mut self,
        id: PartitionId,
        old: Option<&PartitionState>,
        new: &PartitionState,
    ) {
        let is_first = |member: &Member| new.member(&member.broker) == Some(member);
        assert!(new.in_sync.iter().all(is_first), "a broker counts twice in the in-sync set: {id}");
        let Some(old) = old else { return };
        assert!(
            new.is_established() || !old.is_established(),
            "the in-sync set went below its floor: {id}"
        );
        self.tally.elections += u64::from(new.epoch > old.epoch);
        if !old.in_sync.contains(&new.leader) {
            self.tally.salvages += 1;
            self.oracle.forgive(id, &[]);
        }
    }

    pub fn check_deletion(&mut self, broker: usize, id: PartitionId) {
        let named = self.store.state(id).and_then(|it| it.member(&self.brokers[broker].name));
        let named = named.map(|member| member.copy);
        let Some(held) = self.brokers[broker].vouched.get_mut(&id) else { return };
        held.deleted = true;
        if named == Some(held.copy) {
            // A join that was given up on can land after the move was undone. That loses one copy.
            self.harm.lose_copy(broker, self.elapsed);
        }
    }

    /// What is still to be done once the faults have stopped, if anything.
    pub fn unsettled(&mut self) -> Option<String> {
        let view = self.store.view.clone();
        let ids = store::partitions(&view);
        for &id in &ids {
            let (topic, partition) = store::find(&view, id)?;
            let copies = partition.in_sync().count();
            if copies != topic.config.replication_factor as usize {
                return Some(format!("copies stay out of sync: {id} has {partition:?}"));
            }
            if let Some(sequence) = self.oracle.owed(id).next() {
                return Some(format!("an acknowledged message never came: {sequence} in {id}"));
            }
            let state = partition.actual()?;
            let mut ends = Vec::new();
            for member in &state.in_sync {
                let replica = self.replica_on(index(&member.broker), id);
                let Some(machine) = replica.map(|replica| &mut replica.machine) else {
                    return Some(format!("a copy stays closed: {id} on {}", member.broker));
                };
                let left = |it: &nsq_partition::ChannelStats| it.depth + it.in_flight + it.deferred;
                let stats = machine.stats();
                if *member == state.leader
                    && stats.as_ref().is_none_or(|it| it.channels.iter().any(|it| left(it) > 0))
                {
                    return Some(format!("a channel does not drain: {id} has {stats:?}"));
                }
                ends.push(
                    (machine.storage().copy() == member.copy).then_some(machine.holdings().end),
                );
            }
            if ends.iter().any(|end| end.is_none() || *end != ends[0]) {
                return Some(format!("a copy stays behind: {id} has {ends:?}"));
            }
        }
        let progress = progress(&view);
        (!progress.is_balanced()).then(|| format!("the cluster stays unbalanced: {progress:?}"))
    }

    /// The copies are the same byte for byte, and no broker keeps files that it should not.
    pub fn check_files(&mut self) {
        let view = self.store.view.clone();
        let ids = store::partitions(&view);
        for broker in 0..self.brokers.len() {
            let name = &self.brokers[broker].name;
            let is_here =
                |id: &&PartitionId| self.store.state(**id).unwrap().member(name).is_some();
            let mut wanted: Vec<_> = ids.iter().filter(is_here).copied().collect();
            self.brokers[broker].disk.mount();
            let mut found = self.process(broker).data.replicas().unwrap();
            wanted.sort();
            found.sort();
            assert_eq!(found, wanted, "a broker has the wrong files: {broker}");
        }
        for id in ids {
            let mut logs = Vec::new();
            for broker in store::find(&view, id).unwrap().1.in_sync().map(index) {
                let spoilt = self.brokers[broker].disk.is_spoilt();
                let log = self.replica_on(broker, id).unwrap().machine.storage();
                let trimmed = log.segments()[0].start > Offset(0);
                match contents(log) {
                    Ok(runs) => {
                        let gaps = runs
                            .iter()
                            .flat_map(Run::batches)
                            .any(|it| it.header.kind == Kind::Gap);
                        assert!(
                            !gaps || self.tally.salvages > 0,
                            "damage was not repaired: {id} on {broker}"
                        );
                        self.tally.logs_with_gaps += u64::from(gaps);
                        logs.push(runs);
                    }
                    Err(error) => assert!(spoilt, "a log cannot be read: {error}"),
                }
                self.tally.trimmed_logs += u64::from(trimmed);
            }
            let mut batches = BTreeMap::new();
            // A copy that led when all were damaged may have a gap where another has none.
            for batch in logs
                .iter()
                .flatten()
                .flat_map(Run::batches)
                .filter(|it| it.header.kind != Kind::Gap)
            {
                let found = (batch.header, batch.payload);
                let same = *batches.entry(batch.header.offset).or_insert(found) == found;
                assert!(same, "the replicas differ: {id} at {}", batch.header.offset);
            }
            let ends = batches
                .values()
                .map(|(header, payload)| header.offset + (HEADER_BYTES + payload.len()) as u64);
            assert!(
                ends.zip(batches.keys().skip(1)).all(|(end, next)| end <= *next),
                "the replicas differ: {id}"
            );
        }
    }
}

fn contents(log: &mut LocalLog) -> Result<Vec<Run>, LogError> {
    let mut runs = Vec::new();
    for segment in log.segments().to_vec() {
        let mut reader = log.reader(segment.start).expect("a segment's file exists");
        while let Some(run) = reader.read(SCAN_BYTES)? {
            runs.push(run);
        }
    }
    Ok(runs)
}

//! Whether this copy may make itself leader, given what the other replicas answered.

use std::collections::BTreeMap;

use nsq_cluster::{BrokerId, Member, PartitionState};
use nsq_log::{Epoch, Offset};

use super::Vote;

/// `votes` includes the candidate's own.
pub(super) fn candidacy(
    me: &Member,
    state: Option<&PartitionState>,
    min_in_sync: u32,
    votes: &BTreeMap<BrokerId, Vote>,
) -> Option<PartitionState> {
    if votes.values().any(|vote| vote.hears_leader) {
        return None;
    }
    let alone = |epoch| PartitionState {
        leader: me.clone(),
        epoch,
        in_sync: vec![me.clone()],
        floor: min_in_sync,
        counter: 0,
    };
    let Some(state) = state else {
        // Where a log exists, the record has been lost, and starting over would erase that log.
        return votes.values().all(|vote| vote.end == Offset(0)).then(|| alone(Epoch(1)));
    };
    let mut next = PartitionState { leader: me.clone(), epoch: state.epoch + 1, ..state.clone() };
    if !state.is_established() {
        // Nothing was ever committed, so any copy will do.
        return (state.member(&me.broker).is_some() || votes.len() >= state.floor as usize)
            .then(|| alone(next.epoch));
    }
    if votes.len() < state.floor.min(min_in_sync) as usize {
        return None;
    }
    if state.in_sync.contains(me) {
        if state.leader != *me && state.in_sync.len() > state.floor as usize {
            next.in_sync.retain(|member| *member != state.leader);
        }
        return Some(next);
    }

    // No named copy may be left, and every broker that had one must still have its files.
    let remains = |member: &Member| {
        let vote = votes.get(&member.broker)?;
        let renewed = vote.copy != member.copy && vote.copy.directory == member.copy.directory;
        renewed.then(|| ((vote.last_epoch, vote.end, !vote.damaged), member.broker.clone()))
    };
    let (_, best) =
        state.in_sync.iter().map(remains).collect::<Option<Vec<_>>>()?.into_iter().max()?;
    *next
        .in_sync
        .iter_mut()
        .find(|member| member.broker == me.broker && member.broker == best)? = me.clone();
    Some(next)
}

/// Whether a named copy that answered has a better log than the candidate's.
pub(super) fn is_outdone(
    me: &BrokerId,
    state: &PartitionState,
    votes: &BTreeMap<BrokerId, Vote>,
) -> bool {
    let length = |vote: &Vote| (vote.last_epoch, vote.end);
    state.in_sync.iter().any(|member| {
        let vote = votes.get(&member.broker).filter(|vote| vote.copy == member.copy);
        vote.is_some_and(|vote| length(vote) > length(&votes[me]))
    })
}

#[cfg(test)]
mod tests {
    use nsq_cluster::CopyId;

    use super::*;

    /// `a` is a's first copy; `a'` has its files but may have lost something; `a*` starts empty.
    fn member(text: &str) -> Member {
        let copy = CopyId {
            directory: text.ends_with('*').into(),
            generation: text.ends_with('\'').into(),
        };
        Member { broker: BrokerId::new(&text[..1]), copy }
    }

    /// The first of `in_sync` leads; the first of `voters` stands. Returns the new in-sync set.
    fn outcome(
        in_sync: &[&str],
        voters: &[(&str, u64)],
        change: impl Fn(&mut Vote),
    ) -> Option<Vec<Member>> {
        let in_sync: Vec<_> = in_sync.iter().map(|text| member(text)).collect();
        let state = PartitionState {
            leader: in_sync[0].clone(),
            epoch: Epoch(4),
            in_sync,
            floor: 2,
            counter: 9,
        };
        let vote = |&(text, end): &(&str, u64)| {
            let Member { broker, copy } = member(text);
            (broker, Vote { copy, last_epoch: Epoch(4), end: Offset(end), ..Vote::default() })
        };
        let mut votes: BTreeMap<_, _> = voters.iter().map(vote).collect();
        change(votes.values_mut().last().unwrap());
        let next = candidacy(&member(voters[0].0), Some(&state), 2, &votes)?;
        assert_eq!((&next.leader, next.epoch), (&member(voters[0].0), Epoch(5)));
        Some(next.in_sync)
    }

    fn set(texts: &[&str]) -> Option<Vec<Member>> {
        Some(texts.iter().map(|text| member(text)).collect())
    }

    #[test]
    fn a_named_copy_takes_over_and_drops_the_leader_if_the_floor_allows() {
        assert_eq!(outcome(&["a", "b", "c"], &[("b", 5), ("c", 9)], |_| ()), set(&["b", "c"]));
        assert_eq!(outcome(&["a", "b"], &[("b", 5), ("c", 1)], |_| ()), set(&["a", "b"]));
    }

    #[test]
    fn a_copy_stands_back_when_it_is_alone_unnamed_or_contradicted() {
        let all = ["a", "b", "c"];
        assert_eq!(outcome(&all, &[("b", 5)], |_| ()), None);
        assert_eq!(outcome(&["a", "b"], &[("c", 9), ("b", 5)], |_| ()), None);
        assert_eq!(outcome(&all, &[("b'", 9), ("c", 5)], |_| ()), None);
        assert_eq!(outcome(&all, &[("b", 5), ("c", 5)], |vote| vote.hears_leader = true), None);
    }

    #[test]
    fn with_no_named_copy_left_the_best_log_leads_once_all_are_back_with_their_files() {
        assert_eq!(outcome(&["a", "b"], &[("b'", 9), ("a'", 5)], |_| ()), set(&["a", "b'"]));
        assert_eq!(outcome(&["a", "b"], &[("a'", 5), ("b'", 9)], |_| ()), None);
        assert_eq!(
            outcome(&["a", "b"], &[("b'", 9), ("a'", 5)], |vote| vote.last_epoch = Epoch(3)),
            None
        );
        assert_eq!(outcome(&["a", "b"], &[("b'", 9), ("a*", 0)], |_| ()), None);
        assert_eq!(outcome(&["a", "b"], &[("b'", 9), ("c'", 5)], |_| ()), None);
    }
}

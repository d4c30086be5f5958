//! Channel records, behind valid checksums.

use nsq_log::{Kind, Run};
use nsq_partition::Storage;
use nsq_protocol::Answer;
use rand::{RngExt, rngs::SmallRng};

use crate::{
    batches::header,
    joined,
    pair::{Memory, Pair},
    pieces,
};

pub fn sample(random: &mut SmallRng) -> Vec<u8> {
    let mut pair = Pair::new(Memory::default());
    let steps = random.random_range(1..20);
    pair.work(random, steps);
    let batches = pair.replicas[1].storage().runs.iter().flat_map(Run::batches);
    joined(batches.filter(|it| it.header.kind == Kind::Record).map(|it| it.payload.to_vec()))
}

/// A log of any records can be opened and led, and its copies stay equal.
pub fn check(input: &[u8]) -> usize {
    let (mut bytes, mut log) = (Vec::new(), Memory::default());
    pieces(input).for_each(|record| header(bytes.len(), Kind::Record).put(record, &mut bytes));
    log.append(&Run::fresh(Default::default(), bytes));
    let mut pair = Pair::new(log);
    pair.consume(3, Answer::Finish);
    pair.wait(100);
    let [leader, follower] = &mut pair.replicas;
    let copied = follower.storage().runs.iter().map(Run::bytes);
    assert!(copied.zip(&leader.storage().runs).all(|(copy, run)| copy == run.bytes()));
    leader.stats().map_or(0, |stats| stats.channels.len())
}

/// A channel's figures, as the leader had them and as they are read back from the follower's log.
pub fn round_trip(random: &mut SmallRng) -> [[u64; 3]; 2] {
    let mut pair = Pair::new(Memory::default());
    pair.work(random, 40);
    pair.wait(100);
    [pair.figures(), pair.failed_over().figures()]
}

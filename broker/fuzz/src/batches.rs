//! The log's batches, and the messages in them.

use std::time::Duration;

use bytes::Bytes;
use nsq_log::{Content, Epoch, Header, Kind, Messages, Offset, Run, Sequence, Timestamp};
use rand::{RngExt, rngs::SmallRng};

use crate::random_bytes;

pub fn header(offset: usize, kind: Kind) -> Header {
    Header {
        offset: Offset(offset as u64),
        epoch: Epoch(1),
        first_sequence: Sequence(1),
        count: 0,
        timestamp: Timestamp(1),
        kind,
        starts_segment: offset == 0,
        has_delays: false,
        has_unique_keys: false,
    }
}

/// Passes a message with a random choice of fields to `visit`.
pub fn with_content(random: &mut SmallRng, visit: impl FnOnce(Content<'_>)) {
    let (key, header, body) = (random.random(), random_bytes(random, 9), random_bytes(random, 20));
    visit(Content {
        delay: Duration::from_millis(random.random_range(0..3) * 700),
        trace_id: random.random::<bool>().then(|| random.random()),
        unique_key: random.random::<bool>().then_some(&key),
        header: random.random::<bool>().then_some(&header),
        body: &body,
    });
}

pub fn payload(random: &mut SmallRng, count: u32) -> Vec<u8> {
    let mut payload = Vec::new();
    (0..count).for_each(|_| with_content(random, |content| content.put(&mut payload)));
    payload
}

/// Either whole batches or one payload, since no mutation gets past a checksum.
pub fn sample(random: &mut SmallRng) -> Vec<u8> {
    if random.random() {
        return payload(random, 4);
    }
    let mut log = Vec::new();
    for count in 1..random.random_range(2..5) {
        let header = Header { count, ..header(log.len(), Kind::Messages) };
        header.put(&payload(random, count), &mut log);
    }
    log
}

/// What is accepted is a prefix of the input, and is written again as the same batches and messages.
pub fn check(input: &[u8]) -> usize {
    let run = Run::checked(Offset(0), Bytes::copy_from_slice(input));
    assert!(input.starts_with(run.bytes()));
    let (mut end, mut accepted) = (Offset(0), check_messages(Messages::of_draft(input)));
    for batch in run.batches() {
        assert_eq!(batch.header.offset, end);
        let mut bytes = Vec::new();
        batch.header.put(batch.payload, &mut bytes);
        let again = Run::checked(end, bytes.into());
        assert!(
            again.batches().map(|it| (it.header, it.payload)).eq([(batch.header, batch.payload)])
        );
        accepted += check_messages(batch.messages());
        end = batch.end();
    }
    assert_eq!(end, run.end());
    accepted
}

fn check_messages(mut messages: Messages<'_>) -> usize {
    let (start, mut count) = (messages.clone(), 0);
    loop {
        let bookmark = messages.bookmark();
        let Some(message) = messages.next() else { return count };
        assert_eq!(start.clone().resume(bookmark).next(), Some(message));
        assert!(message.due().is_none_or(|due| due >= message.timestamp));
        let mut bytes = Vec::new();
        message.put_moved(&mut bytes);
        let moved = Messages::of_draft(&bytes).next().expect("a moved message can be read");
        assert_eq!(
            (moved.sequence, moved.timestamp, moved.content),
            (message.sequence, message.timestamp, message.content)
        );
        count += 1;
    }
}

//! What brokers send each other. nsqd is no library, so its frames are compiled here once more.

#[allow(dead_code)]
#[path = "../../nsqd/src/peer/feed.rs"]
mod feed;
#[allow(dead_code)]
#[path = "../../nsqd/src/peer/frame.rs"]
mod frame;

use std::time::Duration;

use nsq_cluster::{Epoch, PartitionId};
use nsq_log::Position;
use nsq_partition::{Budget, ConsumerEvent, Refusal, Timeouts};
use nsq_protocol::{Answer, frame::COMPLETE};
use prost::Message;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use self::{
    feed::{Attach, FeedEvent, FeedRequest},
    frame::*,
};
use crate::{
    joined,
    pair::{CHANNEL, Memory, Pair, draft},
    pieces,
};

pub fn sample(random: &mut SmallRng) -> Vec<u8> {
    let (mut pair, partition) = (Pair::new(Memory::default()), PartitionId::default());
    pair.work(random, 3);
    let mut request = FeedRequest::default();
    request.attach = Some(Attach::new(&CHANNEL, Timeouts::default(), COMPLETE));
    request.answers.push(random.random(), Answer::Requeue(Duration::from_secs(1)));
    request.set_budget(Budget { messages: random.random(), bytes: random.random() }, 1 << 20);
    let event = Some(ConsumerEvent::Expired(vec![Default::default(); 2]).into());
    let outcome = if random.random() { Ok(Position::default()) } else { Err(Refusal::DiskFull) };
    let others = [
        Body::Publish(Publish { ticket: 1, partition, epoch: Epoch(2), draft: draft(random, 2) }),
        Body::Published(Published::new(random.random(), outcome)),
        Body::ToLeader(Box::new(ToLeader { partition, consumer: random.random(), request })),
        Body::ToConsumer(ToConsumer { consumer: random.random(), event }),
    ];
    let said = pair.said.into_iter().map(|message| Body::Replica(ToReplica { partition, message }));
    let bodies = said.chain(others).filter(|_| random.random_bool(0.7));
    joined(bodies.map(|body| Frame { body: Some(body) }.encode_to_vec()))
}

/// A frame that decodes is encoded to the same frame, and no replica falls over it.
pub fn check(input: &[u8]) -> usize {
    let mut pair = Pair::new(Memory::default());
    pair.publish(draft(&mut SmallRng::seed_from_u64(0), 2));
    pair.wait(0);
    let mut accepted = 0;
    for frame in pieces(input).filter_map(|bytes| Frame::decode(bytes).ok()) {
        assert_eq!(Frame::decode(&frame.encode_to_vec()[..]).as_ref(), Ok(&frame));
        frame.body.into_iter().for_each(|body| receive(&mut pair, body));
        accepted += 1;
    }
    pair.consume(9, Answer::Finish);
    pair.wait(600);
    accepted
}

fn receive(pair: &mut Pair, body: Body) {
    let now = pair.now();
    match body {
        Body::Replica(ToReplica { message, .. }) => {
            pair.replicas[0].receive(&pair.names[1], message.clone(), now);
            pair.replicas[1].receive(&pair.names[0], message, now);
        }
        Body::Publish(publish) => pair.publish(publish.draft),
        Body::Published(answer) => drop(answer.outcome()),
        Body::ToLeader(addressed) => {
            let (request, id) = (addressed.request, nsq_partition::ConsumerId(2));
            let leader = &mut pair.replicas[0];
            if let Some(attach) = &request.attach
                && let Some(channel) = attach.channel()
            {
                leader.attach(id, channel, attach.wishes(), now);
            }
            leader.answer(id, request.answers.iter(), false, now);
            leader.pull(id, request.budget().unwrap_or_default(), now, |_, _| ());
            leader.detach(id, request.departure().unwrap_or(nsq_partition::Departure::Left), now);
        }
        _ => return,
    }
    pair.wait(1);
}

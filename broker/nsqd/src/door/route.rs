//! The way to the leader of one partition, in one epoch.
//!
//! Once a route has taken a publish and then fails one, it fails all later ones. So what is sent
//! again on a new route cannot be overtaken.

use std::sync::Arc;

use nsq_cluster::{Epoch, PartitionId, TopicView};
use nsq_partition::{ConsumerId, Draft};
use tokio::sync::oneshot;

use super::Address;
use crate::{
    broker::Broker,
    peer::{FeedRequest, Link, Outcome, Question, Response},
    replicas::{self, Host, Outlet, Reply},
};

enum Via {
    Local(Arc<Host>),
    Remote(Arc<Link>),
}

pub(super) struct Route {
    pub partition: PartitionId,
    pub epoch: Epoch,
    via: Via,
}

impl Route {
    /// `None` if there is no leader, or no way to it.
    pub fn find(broker: &Broker, topic: &TopicView, index: u32) -> Option<Self> {
        let state = &topic.partitions.get(index as usize)?.state.as_ref()?.value;
        let partition = PartitionId { topic: topic.topic.id, index };
        let via = match state.leader.broker == broker.me {
            true => Via::Local(broker.replicas.get(partition)?),
            false => Via::Remote(broker.links.get(&state.leader.broker)?),
        };
        Some(Self { partition, epoch: state.epoch, via })
    }

    pub fn is_local(&self) -> bool {
        matches!(self.via, Via::Local(_))
    }

    /// Whether `topic` shows a later leader.
    pub fn is_outdated(&self, topic: &TopicView) -> bool {
        let state =
            topic.partitions.get(self.partition.index as usize).and_then(|it| it.state.as_ref());
        topic.topic.id != self.partition.topic
            || state.is_some_and(|it| it.value.epoch > self.epoch)
    }

    /// An answer that is dropped means the same as `NotLeader`.
    pub fn publish(&self, draft: Draft) -> oneshot::Receiver<Outcome> {
        let (reply, answer) = oneshot::channel();
        match &self.via {
            Via::Local(host) => host.publish(self.epoch, draft, Reply::Local(reply)),
            Via::Remote(link) => link.publish(self.partition, self.epoch, draft, reply),
        }
        answer
    }

    pub async fn ask(&self, broker: &Broker, question: Question) -> Response {
        match &self.via {
            Via::Local(_) => replicas::answer(broker, self.partition, question).await,
            Via::Remote(link) => link.ask(self.partition, &question).await,
        }
    }

    pub fn request(&self, consumer: ConsumerId, request: FeedRequest, address: &Address) {
        match &self.via {
            Via::Local(host) => host.serve(consumer, request, Outlet::Local(address)),
            Via::Remote(link) => link.send_feed_request(self.partition, consumer, request, address),
        }
    }
}

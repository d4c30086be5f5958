//! One consumer, served from all partitions of a topic on one RDY budget.

mod flow;
mod memory;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use nsq_cluster::{ChannelName, TopicView, View};
use nsq_partition::{ChannelKey, Departure, Timeouts};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use self::memory::PullMemory;
use super::{
    Backoff, ClientCounts, Interest, PATIENCE, Refused,
    feed::{Feed, Phase},
    mailbox::{Letter, Mailbox},
    route::Route,
};
use crate::broker::Broker;

/// How long a SUB to a channel that exists waits for partitions that are slow to answer.
const ATTACH_WAIT: Duration = Duration::from_secs(1);

pub struct Subscription {
    broker: Arc<Broker>,
    interest: Interest,
    views: watch::Receiver<Arc<View>>,
    topic: Arc<TopicView>,
    channel: ChannelKey,
    /// By partition.
    feeds: Vec<Feed>,
    mailbox: Arc<Mailbox>,
    letters: Vec<Letter>,
    due: VecDeque<u32>,
    /// The feeds that have something to send.
    speaking: Vec<u32>,
    /// Room that pulls under way have taken.
    asked: u32,
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// A leader wants the client to connect again.
    dismissed: bool,
    pub memory: PullMemory,
    pub counts: ClientCounts,
    /// How the leaders will hear of its end.
    pub departure: Departure,
}

impl Subscription {
    /// Makes the topic and the channel on first use.
    pub async fn open(broker: Arc<Broker>, interest: Interest) -> Result<Self, Refused> {
        let (topic, created) = interest.provide(&broker).await?;
        let mut subscription = Self::new(broker, topic, interest)?;
        let Interest { start, partition, .. } = subscription.interest;
        let needs_all = created || start.is_some();
        match subscription.attached(if needs_all { PATIENCE } else { ATTACH_WAIT }).await {
            Err(Refused::Unavailable(_)) if !needs_all => {}
            attached => attached?,
        }
        // Such a leader would take publishes that the channel then misses.
        subscription.wait_while(|feed| feed.turned_down, PATIENCE).await?;
        if let Some(target) = start {
            let Self { broker, interest: Interest { topic, channel, .. }, feeds, .. } =
                &subscription;
            let by = |index: u32| Some(feeds.get(index as usize)?.attachment.as_ref()?.consumer);
            // A consumer that is not attached matches nobody, so it cannot pass for an administrator.
            let by = |index| by(index).or(Some(nsq_partition::ConsumerId(0)));
            broker.seek_for(topic, channel, partition, target, by).await?;
        }
        Ok(subscription)
    }

    /// Waits until every partition has committed the channel's record.
    pub async fn await_channel(
        broker: Arc<Broker>,
        topic: Arc<TopicView>,
        channel: ChannelName,
    ) -> Result<(), Refused> {
        let timeouts = Timeouts { message: PATIENCE, max: PATIENCE };
        let interest = Interest::new(topic.topic.name.clone(), channel, None, timeouts);
        Self::new(broker, topic, interest)?.attached(PATIENCE).await
    }

    fn new(
        broker: Arc<Broker>,
        topic: Arc<TopicView>,
        interest: Interest,
    ) -> Result<Self, Refused> {
        let mut views = broker.store.watch();
        views.mark_changed();
        Ok(Self {
            channel: interest.admit(&broker, &topic)?,
            broker,
            interest,
            views,
            topic,
            feeds: Vec::new(),
            mailbox: Arc::default(),
            letters: Vec::new(),
            due: VecDeque::new(),
            speaking: Vec::new(),
            asked: 0,
            retry_at: Some(Instant::now()),
            backoff: Backoff::default(),
            dismissed: false,
            memory: PullMemory::default(),
            counts: ClientCounts::default(),
            departure: Departure::Left,
        })
    }

    async fn attached(&mut self, limit: Duration) -> Result<(), Refused> {
        self.connect();
        self.wait_while(|feed| matches!(feed.phase(), None | Some(Phase::Attaching)), limit).await
    }

    async fn wait_while(
        &mut self,
        waits: fn(&Feed) -> bool,
        limit: Duration,
    ) -> Result<(), Refused> {
        let attaching = async {
            loop {
                self.exchange(&mut Vec::new());
                if !self.partitions().any(|index| waits(&self.feeds[index as usize])) {
                    return Ok(());
                }
                self.changed().await?;
            }
        };
        let attached = timeout(limit, attaching).await;
        attached.unwrap_or_else(|_| Err(Refused::Unavailable(self.interest.topic.clone())))
    }

    fn partitions(&self) -> std::ops::Range<u32> {
        self.interest.partition.map_or(0..self.feeds.len() as u32, |index| index..index + 1)
    }

    /// Waits until there is something to [`exchange`](Self::exchange). It is safe to cancel, and
    /// fails once the connection should close.
    pub async fn changed(&mut self) -> Result<(), Refused> {
        if self.dismissed {
            return Err(Refused::NoSuchChannel(self.interest.channel.clone()));
        }
        let retry = OptionFuture::from(self.retry_at.map(sleep_until));
        tokio::select! {
            biased;
            () = self.mailbox.filled() => {}
            _ = self.views.changed() => self.follow_view()?,
            Some(()) = retry => self.connect(),
        }
        Ok(())
    }

    fn follow_view(&mut self) -> Result<(), Refused> {
        let Interest { topic: name, channel, .. } = &self.interest;
        let topic = self.broker.topic(name)?;
        if Arc::ptr_eq(&topic, &self.topic) {
            return Ok(());
        }
        if topic.topic.id != self.topic.topic.id
            || self.interest.admit(&self.broker, &topic)? != self.channel
        {
            return Err(Refused::NoSuchChannel(channel.clone()));
        }
        for index in self.partitions() {
            let attachment = self.feeds[index as usize].attachment.as_ref();
            if attachment.is_some_and(|attachment| attachment.route.is_outdated(&topic)) {
                self.detach(index, Some(Departure::CutOff));
            }
        }
        (self.topic, self.backoff) = (topic, Backoff::default());
        self.connect();
        Ok(())
    }

    /// Attaches every feed that has no leader and can reach one.
    fn connect(&mut self) {
        let known = self.feeds.len() as u32..self.topic.partitions.len() as u32;
        self.feeds.extend(known.map(|index| Feed::new(self.mailbox.address(index))));
        self.retry_at = None;
        for index in self.partitions() {
            if self.feeds[index as usize].attachment.is_none() {
                match Route::find(&self.broker, &self.topic, index) {
                    Some(route) => self.feeds[index as usize]
                        .attach(route, self.interest.attach(&self.channel)),
                    None => {
                        self.feeds[index as usize].turned_down = false;
                        self.retry_later();
                    }
                }
            }
        }
    }

    fn retry_later(&mut self) {
        self.retry_at.get_or_insert_with(|| Instant::now() + self.backoff.next());
    }

    fn detach(&mut self, index: u32, departure: Option<Departure>) {
        match self.feeds[index as usize].phase() {
            Some(Phase::Pulling { asked, bytes }) => {
                self.asked -= asked;
                self.memory.promised -= bytes;
            }
            Some(Phase::Due) => self.due.retain(|due| *due != index),
            _ => {}
        }
        self.change_held(index, |feed| feed.detach(departure));
        self.retry_later();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // What was pulled and never passed on costs no attempt.
        self.counts.ready = 0;
        self.read_letters(&mut Vec::new());
        self.feeds.iter_mut().for_each(|feed| feed.detach(Some(self.departure)));
    }
}

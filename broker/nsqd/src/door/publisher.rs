//! One client's publishes, on their way to the leaders. Answers keep the order of the requests.
//!
//! Publishes for one destination share a lane. A lane sends one publish at a time until its leader
//! has taken one, and then pipelines. When a publish fails, all that followed it in its lane is
//! sent again, in order. When one is refused, so is all that followed it.

use std::{collections::VecDeque, pin::Pin, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures::future::BoxFuture;
use nsq_cluster::{Epoch, PartitionId, TopicId, TopicName, TopicView, View};
use nsq_partition::{Draft, Refusal};
use nsq_protocol::MessageId;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, Sleep, sleep},
};

use super::{Backoff, PATIENCE, Refused, route::Route};
use crate::{broker::Broker, peer::Outcome};

const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_PARCELS: usize = 1024;
/// A leader that has been replaced has this long to answer what it had committed.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

/// Messages that are stored together or not at all.
#[derive(Debug)]
pub struct Parcel {
    pub topic: TopicName,
    pub partition: Option<u32>,
    pub draft: Draft,
}

/// Where a parcel's first message lies. For a repeated unique key, where the earlier message does.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub id: MessageId,
    pub offset: u64,
    /// Of the whole parcel.
    pub stored_bytes: u32,
}

/// The topic, and the partition if the client named one or gave a key.
type Destination = (TopicId, Option<u32>);

struct Lane {
    route: Route,
    confirmed: bool,
    pipeline: u64,
}

enum Stage {
    Unsent,
    Sent { lane: Destination, answer: oneshot::Receiver<Outcome>, doubted: bool },
    Refused(Refused),
}

struct Job<T> {
    parcel: Parcel,
    tag: T,
    deadline: Instant,
    stage: Stage,
}

/// `T` is whatever the caller needs in order to answer its client.
pub struct Publisher<T> {
    broker: Arc<Broker>,
    views: watch::Receiver<Arc<View>>,
    jobs: VecDeque<Job<T>>,
    /// None of the jobs before this is unsent.
    dispatched: usize,
    bytes: usize,
    lanes: HashMap<Destination, Lane>,
    /// Leaders that are not asked again before the next pause.
    shunned: Vec<(PartitionId, Epoch)>,
    backoff: Backoff,
    /// How long a publish is held while a leader is found.
    pub patience: Duration,
    timer: Pin<Box<Sleep>>,
    creating_topic: Option<BoxFuture<'static, Result<(), Refused>>>,
}

impl<T> Publisher<T> {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self {
            views: broker.store.watch(),
            broker,
            jobs: VecDeque::new(),
            dispatched: 0,
            bytes: 0,
            lanes: HashMap::default(),
            shunned: Vec::new(),
            backoff: Backoff::default(),
            patience: PATIENCE,
            timer: Box::pin(sleep(REVIEW_INTERVAL)),
            creating_topic: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < WINDOW_BYTES && self.jobs.len() < WINDOW_PARCELS
    }

    pub fn push(&mut self, parcel: Parcel, tag: T) {
        self.bytes += parcel.draft.payload.len();
        let deadline = Instant::now() + self.patience;
        self.jobs.push_back(Job { parcel, tag, deadline, stage: Stage::Unsent });
        self.dispatch();
    }

    /// The outcome of the oldest publish. It is safe to cancel, and must not be called when idle.
    pub async fn next(&mut self) -> (T, Result<Receipt, Refused>) {
        let outcome = loop {
            let outcome = match &mut self.jobs[0].stage {
                Stage::Unsent => self.wait_for_route().await.err().map(Err),
                Stage::Sent { .. } => self.wait_for_answer().await,
                refused => match std::mem::replace(refused, Stage::Unsent) {
                    Stage::Refused(why) => Some(Err(why)),
                    _ => unreachable!("the other stages were just matched"),
                },
            };
            match outcome {
                Some(outcome) => break outcome,
                None => self.dispatch(),
            }
        };
        let job = self.jobs.pop_front().expect("it was just seen");
        self.bytes -= job.parcel.draft.payload.len();
        self.dispatched = self.dispatched.saturating_sub(1);
        self.dispatch();
        (job.tag, outcome)
    }

    /// Sends jobs in order, until one has to wait.
    fn dispatch(&mut self) {
        while let Some(job) = self.jobs.get(self.dispatched) {
            if matches!(job.stage, Stage::Unsent) {
                match self.send(self.dispatched).unwrap_or_else(Stage::Refused) {
                    Stage::Unsent => return,
                    stage => self.jobs[self.dispatched].stage = stage,
                }
            }
            self.dispatched += 1;
        }
    }

    fn send(&mut self, job: usize) -> Result<Stage, Refused> {
        let parcel = &self.jobs[job].parcel;
        let view = self.views.borrow().clone();
        let Some(topic) = view.topics.get(&parcel.topic) else { return Ok(Stage::Unsent) };
        let lane = (topic.topic.id, partition_for(parcel, topic)?);
        let Lane { route, pipeline, .. } = match self.lanes.get(&lane) {
            Some(Lane { confirmed: false, .. }) => return Ok(Stage::Unsent),
            Some(open) => open,
            None => {
                let Some(route) = self.choose(&view, topic, lane.1) else {
                    return Ok(Stage::Unsent);
                };
                self.lanes.entry(lane).or_insert(Lane {
                    route,
                    confirmed: false,
                    pipeline: rand::random(),
                })
            }
        };
        let draft = Draft { pipeline: Some(*pipeline), ..parcel.draft.clone() };
        Ok(Stage::Sent { lane, answer: route.publish(draft), doubted: false })
    }

    /// A client that names no partition stays with one, preferably one that is led here.
    fn choose(&self, view: &View, topic: &TopicView, named: Option<u32>) -> Option<Route> {
        let count = topic.partitions.len() as u32;
        let candidates = named.map_or(0..count, |index| index..index + 1);
        let routes = candidates.filter_map(|index| Route::find(&self.broker, topic, index));
        routes.filter(|route| !self.shunned.contains(&(route.partition, route.epoch))).max_by_key(
            |route| {
                let healthy = view.takes_writes(&topic.partitions[route.partition.index as usize]);
                (healthy, route.is_local(), rand::random::<u32>())
            },
        )
    }

    async fn wait_for_route(&mut self) -> Result<(), Refused> {
        let Job { parcel, deadline, .. } = &self.jobs[0];
        if Instant::now() >= *deadline {
            self.creating_topic = None;
            let name = parcel.topic.clone();
            let topic = self.views.borrow().topics.get(&name).cloned();
            if let Some(lane) =
                topic.and_then(|it| Some((it.topic.id, partition_for(parcel, &it).ok()?)))
            {
                self.refuse_lane(lane, Refusal::NotLeader);
            }
            return Err(Refused::Unavailable(name));
        }
        if !self.views.borrow_and_update().topics.contains_key(&parcel.topic) {
            let creating = self.creating_topic.get_or_insert_with(|| {
                let (broker, name) = (self.broker.clone(), parcel.topic.clone());
                let named = parcel.partition.is_some();
                Box::pin(async move {
                    match named {
                        true => broker.topic(&name).map(drop),
                        false => broker.topic_on_first_use(&name, Vec::new()).await.map(drop),
                    }
                })
            });
            let created = creating.await;
            self.creating_topic = None;
            return created;
        }
        self.creating_topic = None;
        if self.timer.is_elapsed() || self.timer.deadline() > Instant::now() + self.backoff.0 {
            self.timer.as_mut().reset(Instant::now() + self.backoff.next());
        }
        tokio::select! {
            () = &mut self.timer => self.shunned.clear(),
            _ = self.views.changed() => {}
        }
        Ok(())
    }

    /// `None` if the oldest job is still open.
    async fn wait_for_answer(&mut self) -> Option<Result<Receipt, Refused>> {
        let Job { parcel, deadline, stage: Stage::Sent { lane, answer, doubted }, .. } =
            &mut self.jobs[0]
        else {
            unreachable!("the caller has seen that it was sent")
        };
        let lane = *lane;
        if self.timer.is_elapsed() {
            self.timer.as_mut().reset(Instant::now() + REVIEW_INTERVAL);
        }
        let outcome = tokio::select! {
            biased;
            outcome = answer => outcome.unwrap_or(Err(Refusal::NotLeader)),
            () = &mut self.timer => {
                let hopeless = is_hopeless(&self.lanes[&lane].route, &parcel.topic, lane, &self.views.borrow());
                let given_up = std::mem::replace(doubted, hopeless) && hopeless;
                if !given_up && Instant::now() < *deadline {
                    return None;
                }
                Err(Refusal::NotLeader)
            }
        };
        let refusal = match outcome {
            Ok(first) => {
                let lane = self.lanes.get_mut(&lane).expect("a sent job has a lane");
                (lane.confirmed, self.backoff) = (true, Backoff::default());
                let id = MessageId::new(lane.route.partition.index, first.sequence.0);
                let stored_bytes = parcel.draft.payload.len() as u32;
                return Some(Ok(Receipt { id, offset: first.offset.0, stored_bytes }));
            }
            Err(refusal) => refusal,
        };
        if refusal == Refusal::NotLeader && Instant::now() < *deadline {
            self.close_lane(lane);
        } else {
            self.lanes.remove(&lane);
            self.refuse_lane(lane, refusal);
        }
        None
    }

    /// Refuses the oldest job and all that are queued for the same place, so that none overtakes it.
    fn refuse_lane(&mut self, refused: Destination, refusal: Refusal) {
        let (name, view) = (self.jobs[0].parcel.topic.clone(), self.views.borrow().clone());
        let goes_there = |parcel: &Parcel| {
            let topic = view.topics.get(&name).filter(|_| parcel.topic == name);
            topic.is_some_and(|topic| partition_for(parcel, topic).is_ok_and(|it| it == refused.1))
        };
        for job in &mut self.jobs {
            let follows = match job.stage {
                Stage::Sent { lane, .. } => lane == refused,
                Stage::Unsent => goes_there(&job.parcel),
                Stage::Refused(_) => false,
            };
            if follows {
                job.stage = Stage::Refused(Refused::from_leader(refusal, &name, None));
            }
        }
    }

    fn close_lane(&mut self, closed: Destination) {
        let routes = self.lanes.remove(&closed).map(|lane| lane.route);
        self.shunned.extend(routes.map(|route| (route.partition, route.epoch)));
        for job in &mut self.jobs {
            if matches!(job.stage, Stage::Sent { lane, .. } if lane == closed) {
                job.stage = Stage::Unsent;
            }
        }
        self.dispatched = 0;
    }
}

impl Publisher<()> {
    /// Returns the first parcel's receipt, or the first refusal.
    pub async fn send_all(&mut self, parcels: Vec<Parcel>) -> Result<Option<Receipt>, Refused> {
        parcels.into_iter().for_each(|parcel| self.push(parcel, ()));
        let mut outcomes = Vec::new();
        while !self.is_idle() {
            outcomes.push(self.next().await.1);
        }
        outcomes.into_iter().try_fold(None, |first, outcome| Ok(first.or(Some(outcome?))))
    }
}

/// `None` if any partition will do.
fn partition_for(
    Parcel { topic: name, partition, draft }: &Parcel,
    topic: &TopicView,
) -> Result<Option<u32>, Refused> {
    let config = &topic.topic.config;
    Refused::unless_partition_exists(&topic.topic, *partition)?;
    let by_key = draft.key_digest.map(|digest| (digest % u64::from(config.partitions)) as u32);
    match by_key.or(*partition) {
        None if config.ordered && config.partitions > 1 => {
            Err(Refused::PartitionNeeded(name.clone()))
        }
        _ if config.ordered && draft.has_delays => Err(Refused::DelayOnOrdered(name.clone())),
        chosen => Ok(chosen),
    }
}

/// Whether the leader has been replaced, or cannot commit while another partition would do.
fn is_hopeless(route: &Route, name: &TopicName, (_, required): Destination, view: &View) -> bool {
    let Some(topic) = view.topics.get(name) else { return true };
    let takes_writes = |partition| view.takes_writes(partition);
    route.is_outdated(topic)
        || (required.is_none()
            && !takes_writes(&topic.partitions[route.partition.index as usize])
            && topic.partitions.iter().any(takes_writes))
}

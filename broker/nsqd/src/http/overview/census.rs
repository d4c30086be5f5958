//! All brokers' surveys, put together.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures::future::join_all;
use nsq_cluster::{BrokerId, ChannelName, PartitionId, Topic, TopicName, View};
use nsq_log::Timestamp;
use tokio::{
    sync::Mutex,
    task::{block_in_place, spawn_blocking},
    time::{Instant, timeout},
};

use crate::{
    broker::Broker,
    clock,
    peer::{
        Question,
        survey::{Consumer, Figures, Led, Survey, Usage},
    },
    replicas::survey,
};

/// A broker that takes longer is left out, so that it cannot hide the rest.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Census {
    pub time_ms: u64,
    pub view: Arc<View>,
    /// Of the brokers that answered.
    pub usage: BTreeMap<BrokerId, Usage>,
    led: HashMap<PartitionId, Led>,
    pub audiences: HashMap<TopicName, Vec<(ChannelName, Figures)>>,
    pub consumers: Vec<Consumer>,
}

/// Takes one census of everything at a time, for all who asked before it began. So the cost does
/// not grow with the number of watchers, and nobody gets figures from before their question.
#[derive(Debug, Default)]
pub struct Turns(Mutex<Option<(Instant, Arc<Census>)>>);

impl Census {
    pub async fn take(broker: &Arc<Broker>, topic: Option<&TopicName>) -> Arc<Self> {
        if topic.is_some() {
            return Self::ask_all(broker, topic).await;
        }
        let asked = Instant::now();
        let mut last = broker.http.census.0.lock().await;
        if let Some((_, census)) = last.as_ref().filter(|(begun, _)| *begun > asked) {
            return census.clone();
        }
        let (begun, census) = (Instant::now(), Self::ask_all(broker, None).await);
        *last = Some((begun, census.clone()));
        census
    }

    async fn ask_all(broker: &Arc<Broker>, topic: Option<&TopicName>) -> Arc<Self> {
        let time_ms = clock::now().wall.since(Timestamp(0)).as_millis() as u64;
        let (shared, own_topic) = (broker.clone(), topic.cloned());
        let own = spawn_blocking(move || survey(&shared, own_topic.as_ref()));
        let (links, question) = (broker.links.all(), Question::Survey(topic.cloned()));
        let asking =
            links.iter().map(|it| timeout(ANSWER_LIMIT, it.ask(PartitionId::default(), &question)));
        let (own, answers) = tokio::join!(timeout(ANSWER_LIMIT, own), join_all(asking));

        let mut census = Self { time_ms, view: broker.store.view(), ..Self::default() };
        block_in_place(|| {
            if let Ok(Ok(survey)) = own {
                census.add(&broker.me, survey);
            }
            for (link, answer) in links.iter().zip(answers) {
                if let Ok(Ok(Ok(survey))) = answer.map(|it| it.map(serde_json::from_value)) {
                    census.add(&link.peer, survey);
                }
            }
        });
        Arc::new(census)
    }

    fn add(&mut self, broker: &BrokerId, survey: Survey) {
        self.usage.insert(broker.clone(), survey.usage);
        for led in survey.led {
            // A leader may not know yet that it has been replaced.
            if self.led.get(&led.id()).is_none_or(|other| other.epoch < led.epoch) {
                self.led.insert(led.id(), led);
            }
        }
        for (topic, channel, figures) in survey.audiences {
            self.audiences.entry(topic).or_default().push((channel, figures));
        }
        self.consumers.extend(survey.consumers);
    }

    /// `None` if no leader answered for the partition.
    pub fn led(&self, topic: &Topic, index: u32) -> Option<&Led> {
        self.led.get(&PartitionId { topic: topic.id, index })
    }
}

//! `bench`: a quick measure of what a client gets from this cluster, from where nsqctl runs.
//!
//! Each body starts with the message's number and the time at which it was sent.

use std::{
    cell::RefCell,
    collections::VecDeque,
    time::{Duration, Instant},
};

use bytes::Buf;
use clap::{Args, value_parser};
use futures::future::try_join_all;
use hdrhistogram::Histogram;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    api::items,
    failure::{Kind, Result},
    interrupt,
    output::{
        Console, count,
        table::{self, bytes, text},
    },
    session::Session,
    settings::{Durability, TopicSettings},
    wire::{Connection, Delivery, Frame, Role, not_a_broker, put_command},
};

const STAMP_BYTES: u32 = 16;
const CHANNEL: &str = "bench";
const TICK: Duration = Duration::from_millis(1);

#[derive(Args)]
pub struct Bench {
    /// How many messages
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = value_parser!(u32).range(1..))]
    count: u32,
    /// The bytes in each
    #[arg(long, value_name = "N", default_value_t = 200)]
    #[arg(value_parser = value_parser!(u32).range(i64::from(STAMP_BYTES)..=64 << 20))]
    size: u32,
    /// Messages a second [default: as many as it takes]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Connections that publish; as many consume. A busy one keeps to one partition
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..=256))]
    connections: u32,
    /// Publishes on each connection that may await their OK
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    window: u32,
    /// The topic's partitions [default: 1]
    #[arg(short, long, value_name = "N")]
    partitions: Option<u32>,
    /// Its replicas [default: 3, or all of a smaller cluster]
    #[arg(short, long, value_name = "N")]
    replicas: Option<u32>,
    /// Its durability [default: fsync]
    #[arg(long, ignore_case = true)]
    durability: Option<Durability>,
}

/// What has got as far as one stage.
struct Stage {
    /// Microseconds.
    latencies: Histogram<u64>,
    ended: Duration,
}

struct Run<'a> {
    bench: &'a Bench,
    topic: &'a str,
    began: Instant,
    acknowledged: RefCell<Stage>,
    delivered: RefCell<Stage>,
    /// A bit for each message.
    seen: RefCell<Vec<u64>>,
}

impl Bench {
    pub async fn run(self, session: &Session, console: &Console) -> Result<()> {
        let (api, name) = (&session.api, format!("nsqctl-bench-{:08x}", rand::random::<u32>()));
        // Only an admin can delete the topic afterwards.
        api.require_admin().await?;
        let interrupted = interrupt::next();
        let topic = TopicSettings {
            name: name.clone(),
            partitions: self.partitions,
            replication_factor: self.replicas,
            durability: self.durability,
            ..TopicSettings::default()
        };
        let measured = match topic.create(api).await {
            Ok(()) => tokio::select! {
                measured = self.measure(session, &name) => measured,
                _ = interrupted => Err(Kind::Failed.because("interrupted")),
            },
            Err(failure) => Err(failure),
        };
        let deleted = api.post("/topic/delete").with("topic", &name).send().await;
        let result = measured?;
        console.show(&result, || describe(&result))?;
        deleted.map(drop).map_err(|it| it.hint(format_args!("run `nsqctl topic delete {name}`")))
    }

    async fn measure(&self, session: &Session, topic: &str) -> Result<Value> {
        let create = session.api.post("/channel/create").with("topic", topic);
        create.with("channel", CHANNEL).send().await?;
        let settings = session.api.get("/topic/settings").with("topic", topic).json().await?;
        let (dialer, mut producers, mut consumers) = (session.dialer().await?, vec![], vec![]);
        for _ in 0..self.connections {
            producers.push(dialer.dial(Role::Producer).await?);
            let mut consumer = dialer.dial(Role::Consumer { headers: false }).await?;
            consumer.command(format_args!("SUB {topic} {CHANNEL}"));
            consumer.response().await?;
            consumer.output.extend(format!("RDY {}\n", consumer.max_ready).bytes());
            consumers.push(consumer);
        }
        let stage = || {
            let latencies = Histogram::new(3).expect("three digits are allowed");
            RefCell::new(Stage { latencies, ended: Duration::ZERO })
        };
        let seen = RefCell::new(vec![0; self.count.div_ceil(64) as usize]);
        let (began, acknowledged, delivered) = (Instant::now(), stage(), stage());
        let run = Run { bench: self, topic, began, acknowledged, delivered, seen };
        let publishing =
            try_join_all(producers.into_iter().zip(0..).map(|(it, n)| run.publish(it, n)));
        tokio::select! {
            outcome = try_join_all(consumers.into_iter().map(|it| run.consume(it))) => drop(outcome?),
            outcome = async { publishing.await?; run.await_delivery(dialer.patience).await } => outcome?,
        }
        let made = items(&settings["topics"]).first().unwrap_or(&Value::Null);
        Ok(json!({
            "messages": self.count,
            "size": self.size,
            "partitions": made["partitions"],
            "replicas": made["replication_factor"],
            "durability": made["durability"],
            "stages": [
                run.acknowledged.borrow().figures("acknowledged", self.size),
                run.delivered.borrow().figures("delivered", self.size),
            ],
        }))
    }
}

impl Run<'_> {
    async fn publish(&self, mut connection: Connection, first: u32) -> Result<()> {
        let Bench { count, size, rate, connections, window, .. } = *self.bench;
        let (line, padding) =
            (format!("PUB {}", self.topic), vec![b'.'; (size - STAMP_BYTES) as usize]);
        let due = |number: &u32| rate.map(|rate| Duration::from_secs(u64::from(*number)) / rate);
        let mut numbers = (first..count).step_by(connections as usize).peekable();
        let mut awaited = VecDeque::new();
        while numbers.peek().is_some() || !awaited.is_empty() {
            let now = self.began.elapsed();
            while awaited.len() < window as usize
                && let Some(number) = numbers.next_if(|it| due(it).is_none_or(|due| due <= now))
            {
                // From when it should have left, or a stall would hide the wait of those behind it.
                let sent = due(&number).unwrap_or(now);
                let stamp = [number.into(), sent.as_micros() as u64].map(u64::to_be_bytes);
                put_command(&mut connection.output, &line, &[stamp.as_flattened(), &padding]);
                awaited.push_back(sent);
            }
            let next = numbers.peek().and_then(due).filter(|_| awaited.len() < window as usize);
            tokio::select! {
                exchanged = connection.exchange(), if !awaited.is_empty() => exchanged?,
                () = sleep(next.unwrap_or_default().saturating_sub(now)), if next.is_some() => {}
            }
            let now = self.began.elapsed();
            while connection.frame()?.is_some() {
                let sent = awaited.pop_front().ok_or_else(not_a_broker)?;
                self.acknowledged.borrow_mut().record(sent, now);
            }
        }
        Ok(())
    }

    /// Ends only by failing.
    async fn consume(&self, mut connection: Connection) -> Result<()> {
        loop {
            connection.exchange().await?;
            let now = self.began.elapsed();
            while let Some(Frame::Message(frame)) = connection.frame()? {
                let Delivery { wire_id, mut body, .. } = Delivery::parse(&frame, false)?;
                connection.finish(wire_id);
                if let (Ok(number), Ok(sent)) = (body.try_get_u64(), body.try_get_u64())
                    && let Some(bits) = self.seen.borrow_mut().get_mut(number as usize / 64)
                    && std::mem::replace(bits, *bits | 1 << (number % 64)) != *bits
                {
                    self.delivered.borrow_mut().record(Duration::from_micros(sent), now);
                }
            }
        }
    }

    async fn await_delivery(&self, patience: Duration) -> Result<()> {
        let missing = || u64::from(self.bench.count) - self.delivered.borrow().latencies.len();
        while let before @ 1.. = missing() {
            let progress = async {
                while missing() == before {
                    sleep(TICK).await;
                }
            };
            timeout(patience, progress).await.map_err(|_| {
                let why = format_args!("{} did not arrive", count(before, "acknowledged message"));
                Kind::Failed.because(why).hint("`nsqctl status` shows what is down")
            })?;
        }
        Ok(())
    }
}

impl Stage {
    fn record(&mut self, sent: Duration, now: Duration) {
        self.latencies.record(now.saturating_sub(sent).as_micros() as u64).expect("it can grow");
        self.ended = now;
    }

    fn figures(&self, name: &str, size: u32) -> Value {
        let rate = self.latencies.len() as f64 / self.ended.as_secs_f64();
        let millis = |quantile| self.latencies.value_at_quantile(quantile) as f64 / 1000.0;
        json!({
            "name": name,
            "messages": self.latencies.len(),
            "messages_per_second": rate as u64,
            "bytes_per_second": (rate * f64::from(size)) as u64,
            "p50_ms": millis(0.5),
            "p99_ms": millis(0.99),
            "max_ms": millis(1.0),
        })
    }
}

fn describe(result: &Value) -> String {
    let millis = |figure: &Value| format!("{:.1} ms", figure.as_f64().unwrap_or_default());
    let table = table::of(
        items(&result["stages"]),
        &[
            ("UNTIL", &|it| text(&it["name"])),
            ("MESSAGES/S", &|it| text(&it["messages_per_second"])),
            ("DATA/S", &|it| bytes(&it["bytes_per_second"])),
            ("P50", &|it| millis(&it["p50_ms"])),
            ("P99", &|it| millis(&it["p99_ms"])),
            ("MAX", &|it| millis(&it["max_ms"])),
        ],
    );
    let topic = [count(&result["partitions"], "partition"), count(&result["replicas"], "replica")];
    let facts = table::facts([
        ("Messages", format!("{} of {} bytes", result["messages"], result["size"])),
        ("Topic", format!("{}, {}", topic.join(", "), text(&result["durability"]))),
    ]);
    format!("{facts}\n{table}")
}

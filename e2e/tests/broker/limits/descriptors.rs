//! Running out of file descriptors.

use anyhow::{Context, Result, ensure};
use nsq_cluster::Durability;
use nsq_e2e::{Broker, Event, NewTopic, PATIENCE, Sandbox, eventually, numbered, with_body};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::{LONE, broker_with};

fn limit_files(broker: &Broker, files: Option<u64>) -> Result<()> {
    let id = broker.process_id().and_then(|id| Pid::from_raw(id as i32)).context("not running")?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    prlimit(Some(id), Resource::Nofile, Rlimit { current: files.or(maximum), maximum })?;
    Ok(())
}

in_both_durabilities!(running_out_for_a_while_costs_no_message);
fn running_out_for_a_while_costs_no_message(durability: Durability) -> Result<()> {
    let topic = NewTopic { durability, ..LONE };
    let mut broker = broker_with(topic)?;
    // More than stays in memory, so that delivering them needs a file.
    let mut bodies: Vec<_> =
        numbered("before", 100).into_iter().map(|it| it + &" ".repeat(100_000)).collect();
    let mut producer = broker.connect()?;
    producer.publish_each(topic.name, &bodies)?;
    let (mut consumer, mut late_producer) = (broker.consumer(topic, 0)?, broker.connect()?);
    late_producer.publish(topic.name, "accepted")?;
    bodies.push("accepted".into());

    limit_files(&broker, Some(0))?;
    consumer.ready(10)?;
    let mut newcomer = broker.connect()?;
    newcomer.send(with_body("PUB orders", "newcomer"))?;
    eventually("the broker has failed to open both a file and a connection", || {
        let log = broker.process().log()?;
        ensure!(log.contains("a replica has failed") && log.contains("cannot accept a client"));
        Ok(())
    })?;
    late_producer.send(with_body("PUB orders", "during"))?;
    limit_files(&broker, None)?;

    // On a very slow machine it may have been refused, which loses nothing either.
    if late_producer.next(PATIENCE)? == Event::Response("OK".into()) {
        bodies.push("during".into());
    }
    newcomer.expect_ok()?;
    bodies.push("newcomer".into());
    consumer.consume(&bodies)?;
    producer.publish(topic.name, "after")?;
    broker.crash_and_restart()?;
    broker.consumer(topic, 200)?.consume(&["after".into()])?;
    ensure!(!broker.process().log()?.contains("damaged"), "a lack of descriptors is no damage");
    Ok(())
}

#[test]
fn clients_cannot_take_the_descriptors_that_logs_need() -> Result<()> {
    let sandbox = Sandbox::for_test()?;
    let mut broker = Broker::new(&sandbox, "nsqd", &[])?;
    let arguments: Vec<_> = broker.process().command().get_args().map(ToOwned::to_owned).collect();
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"]).arg(&sandbox.programs().nsqd);
    limited.args(arguments);
    *broker.process().command() = limited;
    broker.start()?;

    let mut producer = broker.connect()?;
    let crowd = (0..200).map(|_| broker.connect()).collect::<Result<Vec<_>>>()?;
    eventually("a newcomer is told why not", || {
        broker.connect()?.expect_error("E_TOO_MANY_CONNECTIONS")
    })?;
    for topic in numbered("new", 10) {
        producer.publish(&topic, "needs a file")?;
    }
    broker.http().get("/ping")?.success()?;
    drop(crowd);
    eventually("a newcomer gets in", || broker.connect()?.publish("orders", "again"))
}

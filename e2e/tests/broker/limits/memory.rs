//! With default settings, no crowd of clients takes a broker past 256 MiB or starves the others.

use std::{
    fs,
    io::Write,
    net::{SocketAddr, TcpStream},
    sync::{
        Barrier, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nsq_e2e::{
    Broker, Client, Cluster, Event, NewTopic, PATIENCE, eventually, numbered, with_body,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::{LONE, broker_with, receive_exactly};

const MIB: usize = 1 << 20;
const CAP: usize = 256 * MIB;
const DROPPED: &str = "too slow for the memory";
const HONEST: NewTopic = NewTopic { name: "honest", ..LONE };

/// Each of these tests takes a thousand descriptors and up to a gigabyte of disk.
fn take_the_machine() -> Result<MutexGuard<'static, ()>> {
    static MACHINE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    Ok(MACHINE.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))
}

fn assert_stayed_under_the_cap(broker: &Broker) -> Result<()> {
    let id = broker.process_id().context("it is not running")?;
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak")?;
    let peak = peak.trim_end_matches("kB").trim().parse::<usize>()? << 10;
    eprintln!("{} held at most {} MiB", broker.id(), peak / MIB);
    ensure!(peak < CAP, "{} held {} MiB", broker.id(), peak / MIB);
    Ok(())
}

/// All connect, and then all send `request` at once. Each must get an answer that ends in `OK`,
/// and stays connected until all have.
fn stampede(address: SocketAddr, clients: usize, request: &[u8]) -> Result<()> {
    let streams = (0..clients).map(|_| TcpStream::connect(address));
    let (streams, start) = (streams.collect::<Result<Vec<_>, _>>()?, Barrier::new(clients));
    let ask = |mut stream: &TcpStream| {
        start.wait();
        // The last in the queue waits for all the others.
        stream.set_write_timeout(Some(4 * PATIENCE))?;
        stream.set_read_timeout(Some(4 * PATIENCE))?;
        stream.write_all(request)?;
        let (mut answer, mut piece) = (Vec::new(), [0; 512]);
        while !answer.ends_with(b"OK") {
            let count = std::io::Read::read(&mut stream, &mut piece)?;
            ensure!(count > 0, "closed after {:?}", String::from_utf8_lossy(&answer));
            answer.extend(&piece[..count]);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let all: Vec<_> = streams.iter().map(|stream| scope.spawn(|| ask(stream))).collect();
        all.into_iter().try_for_each(|client| client.join().expect("a client does not panic"))
    })
}

fn tcp_publish() -> Vec<u8> {
    [&b"  V2"[..], &with_body("PUB orders", vec![b'x'; MIB])].concat()
}

fn http_publish() -> Vec<u8> {
    let head = format!("POST /pub?topic=orders HTTP/1.1\r\nContent-Length: {MIB}\r\n\r\n");
    [head.as_bytes(), &vec![b'x'; MIB]].concat()
}

/// Small and large messages get through, in both directions.
fn serve_honest_clients(broker: &Broker) -> Result<()> {
    let mut bodies = numbered("small", 200);
    bodies.extend(numbered("large", 3).into_iter().map(|name| name + &" ".repeat(MIB - 100)));
    let (by_http, by_tcp) = bodies.split_last().expect("there are some");
    broker.connect()?.publish_each(HONEST.name, by_tcp)?;
    broker.http().post("/pub?topic=honest", by_http.as_bytes())?.success()?;
    receive_exactly(&mut broker.consumer(HONEST, 100)?, &bodies).map(drop)
}

#[test]
fn a_thousand_producers_send_a_mebibyte_each_at_once() -> Result<()> {
    let _machine = take_the_machine()?;
    for over_http in [false, true] {
        let broker = broker_with(LONE)?;
        match over_http {
            false => stampede(broker.tcp_address(), 1000, &tcp_publish())?,
            true => stampede(broker.http().address(), 1000, &http_publish())?,
        }
        assert_eq!(broker.http().backlog(LONE)?.depth, 1000);
        assert_stayed_under_the_cap(&broker)?;
    }
    Ok(())
}

#[test]
fn large_publishes_to_many_topics_are_not_all_kept_in_memory() -> Result<()> {
    let _machine = take_the_machine()?;
    let broker = Broker::lone(&[])?;
    let (mut producer, topics) = (broker.connect()?, numbered("topic", 400));
    topics.iter().try_for_each(|topic| producer.publish(topic, "first"))?;
    let body = vec![b'x'; MIB];
    topics.iter().try_for_each(|topic| producer.publish(topic, &body))?;
    assert_stayed_under_the_cap(&broker)
}

#[test]
fn forwarded_publishes_and_remote_deliveries_are_bounded_on_both_brokers() -> Result<()> {
    let _machine = take_the_machine()?;
    let mut cluster = Cluster::start(2)?;
    cluster.create_topic(LONE)?;
    let [leader, door] = cluster.leader_first(LONE)?;
    stampede(cluster[door].tcp_address(), 1000, &tcp_publish())?;
    assert_eq!(cluster[leader].http().backlog(LONE)?.depth, 1000);

    let deaf = (0..150).map(|_| cluster[door].consumer(LONE, 0));
    let mut deaf = deaf.collect::<Result<Vec<_>>>()?;
    deaf.iter_mut().try_for_each(|consumer| consumer.ready(100))?;
    eventually("all is handed out, or a consumer that never reads is dropped", || {
        let dropped = cluster[door].process().log()?.contains(DROPPED);
        ensure!(dropped || cluster[leader].http().backlog(LONE)?.depth == 0);
        Ok(())
    })?;
    cluster.brokers().iter().try_for_each(assert_stayed_under_the_cap)
}

#[test]
fn consumers_that_never_read_starve_nobody_and_lose_nothing() -> Result<()> {
    let _machine = take_the_machine()?;
    let mut broker = broker_with(LONE)?;
    broker.create_topic(HONEST)?;
    let mut producer = broker.connect()?;
    // Each has its own channel, so that each is due more than the kernel will take.
    let mut deaf = vec![broker.consumer(LONE, 100)?];
    for channel in numbered("deaf", 400) {
        let mut consumer = broker.connect()?;
        consumer.subscribe(LONE.name, &format!("{channel}#ephemeral"), 100)?;
        deaf.push(consumer);
    }
    let bodies: Vec<_> =
        numbered("large", 12).into_iter().map(|name| name + &" ".repeat(MIB - 100)).collect();
    bodies.iter().try_for_each(|body| producer.publish(LONE.name, body))?;
    eventually("one is dropped", || {
        ensure!(broker.process().log()?.contains(DROPPED));
        Ok(())
    })?;

    serve_honest_clients(&broker)?;
    assert_stayed_under_the_cap(&broker)?;
    drop(deaf);
    broker.consumer(LONE, 100)?.consume(&bodies).map(drop)
}

#[test]
fn clients_that_send_a_byte_a_second_starve_nobody() -> Result<()> {
    let _machine = take_the_machine()?;
    let broker = broker_with(LONE)?;
    broker.create_topic(HONEST)?;
    let requests =
        [(broker.tcp_address(), tcp_publish()), (broker.http().address(), http_publish())];
    // Most trickle from the start of their body. The others first send enough to fill the pool.
    let mut slow = Vec::new();
    for (clients, head_start) in [(500, 100), (100, 400 << 10)] {
        for (address, request) in &requests {
            for _ in 0..clients {
                let stream = TcpStream::connect(address)?;
                stream.set_nodelay(true)?;
                stream.set_nonblocking(true)?;
                let (due, _) = request.split_at(head_start);
                slow.push((stream, due));
            }
        }
    }
    let mut trickle = || {
        for (stream, due) in &mut slow {
            // Those that have been dropped fail.
            let sent = stream.write(if due.is_empty() { b"x" } else { due }).unwrap_or(0);
            *due = due.get(sent..).unwrap_or_default();
        }
    };
    trickle();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                thread::sleep(Duration::from_secs(1));
                trickle();
            }
        });
        let served = (0..3).try_for_each(|_| serve_honest_clients(&broker));
        done.store(true, Relaxed);
        served
    })?;
    assert_eq!(broker.http().backlog(LONE)?.depth, 0);
    assert_stayed_under_the_cap(&broker)
}

#[test]
fn a_client_that_holds_up_others_is_told_why_it_is_dropped() -> Result<()> {
    let broker = Broker::lone(&["--max-buffered-bytes=1048576"])?;
    let request = with_body("PUB orders", vec![b'x'; MIB]);
    // One fills the pool, and the other holds the turn.
    let mut slow = [broker.connect()?, broker.connect()?];
    slow.iter_mut().try_for_each(|client| client.send(&request[..50 << 10]))?;
    eventually("a slow client is dropped", || {
        broker.connect()?.publish("orders", vec![b'y'; MIB])?;
        let is_told = |client: &mut Client| {
            let event = client.read_event(Instant::now() + Duration::from_millis(10));
            matches!(event, Ok(Event::Error(error)) if error.starts_with("E_TOO_SLOW "))
        };
        ensure!(slow.iter_mut().any(is_told));
        Ok(())
    })
}

#[test]
fn messages_larger_than_the_whole_bound_still_pass_one_at_a_time() -> Result<()> {
    let broker = Broker::lone(&["--max-buffered-bytes=1048576", "--max-msg-size=4000000"])?;
    broker.create_topic(LONE)?;
    let bodies: Vec<_> =
        numbered("huge", 6).into_iter().map(|name| name + &" ".repeat(3_000_000)).collect();
    let connect = |compression: &str| {
        let mut client = broker.connect()?;
        client.negotiate(json!({compression: true}), None).map(|_| client)
    };
    thread::scope(|scope| {
        let publish = |(share, compression)| connect(compression)?.publish_each(LONE.name, share);
        let shares = bodies.chunks(2).zip(["plain", "snappy", "deflate"]);
        let all: Vec<_> = shares.map(|it| scope.spawn(move || publish(it))).collect();
        all.into_iter().try_for_each(|it| it.join().expect("a producer does not panic"))
    })?;
    let mut consumer = connect("snappy")?;
    consumer.subscribe(LONE.name, LONE.channel, 10)?;
    let messages = receive_exactly(&mut consumer, &bodies)?;
    assert!(messages.iter().all(|message| message.attempts == 1));
    Ok(())
}

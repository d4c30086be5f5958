//! Reads one stream from another broker, and passes each frame to whom it concerns.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use nsq_cluster::Revision;
use nsq_partition::{ConsumerId, Refusal};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tonic::Streaming;

use super::{
    CONNECT_LIMIT, FeedEvent, Link,
    frame::{Body, Frame, Publish, ToConsumer, ToLeader, ToReplica},
};
use crate::replicas::{Host, Outlet, Reply};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// Silence is counted in ticks, so that a pause of our own is not blamed on the peer.
const SILENT_TICKS: u32 = 4;
/// Frames that arrive together share one acknowledgement, up to this many.
const FRAMES_PER_TURN: usize = 64;

/// Runs a link that the other broker has dialled, once that broker speaks, which it does on hearing
/// our answer. Until then the stream may work one way only, or have been given up long ago, and
/// must neither replace a link nor be trusted with a publish.
pub(super) async fn accept_link(link: Arc<Link>, mut inbound: Streaming<Frame>) {
    match timeout(CONNECT_LIMIT, inbound.message()).await {
        Ok(Ok(Some(first))) => run_link(link, Some(first), inbound).await,
        _ => link.close(),
    }
}

/// Keeps `link` open until its stream ends, falls silent, or is replaced.
pub(super) async fn run_link(link: Arc<Link>, first: Option<Frame>, inbound: Streaming<Frame>) {
    let links = &link.broker.links;
    let replaced = links.open.write().insert(link.peer.clone(), link.clone());
    replaced.iter().for_each(close);
    tracing::info!(peer = %link.peer, "connected to a broker");
    tell_replicas(&link, true);
    if let Some(body) = first.and_then(|frame| frame.body) {
        let mut touched = Vec::new();
        handle(&link, body, &mut touched);
        touched.iter().for_each(Host::advance);
    }

    tokio::spawn(link.closed.clone().run_until_cancelled_owned(beat(link.clone())));
    let reason = watch(&link, inbound).await;
    let mut open = links.open.write();
    if open.get(&link.peer).is_some_and(|current| Arc::ptr_eq(current, &link)) {
        open.remove(&link.peer);
        drop(open);
        tracing::info!(peer = %link.peer, reason, "lost a broker");
        close(&link);
    } else {
        drop(open);
        // Consumers may have attached while it was being replaced.
        link.broker.replicas.all().iter().for_each(|host| host.cut_off(&link));
    }
}

fn close(link: &Arc<Link>) {
    link.close();
    link.broker.replicas.all().iter().for_each(|host| host.cut_off(link));
    tell_replicas(link, false);
}

fn tell_replicas(link: &Link, up: bool) {
    link.broker.replicas.all().iter().for_each(|host| host.link_changed(&link.peer, up));
}

/// A task of its own, as handling a frame may wait for the disk.
async fn beat(link: Arc<Link>) {
    loop {
        link.send_heartbeat(*link.broker.links.own_disk.lock());
        link.ask_for_states_if_cut_off();
        sleep(HEARTBEAT_INTERVAL).await;
    }
}

async fn watch(link: &Arc<Link>, mut inbound: Streaming<Frame>) -> String {
    let mut ticks = interval(HEARTBEAT_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut closed = pin!(link.closed.cancelled());
    let mut silent_ticks = 0;
    loop {
        tokio::select! {
            biased;
            () = &mut closed => return "replaced".into(),
            _ = ticks.tick() => {
                silent_ticks += 1;
                if silent_ticks > SILENT_TICKS {
                    return "silent".into();
                }
            }
            received = receive(link, &mut inbound) => match received {
                Ok(()) => silent_ticks = 0,
                Err(reason) => return reason,
            },
        }
    }
}

pub(super) async fn run_catch_up(link: Arc<Link>, mut inbound: Streaming<Frame>) {
    link.closed
        .run_until_cancelled(async { while receive(&link, &mut inbound).await.is_ok() {} })
        .await;
}

/// Waits for a frame, and handles it with those that came with it.
async fn receive(link: &Arc<Link>, inbound: &mut Streaming<Frame>) -> Result<(), String> {
    let mut next = inbound.message().await;
    let mut touched = Vec::new();
    let mut left = FRAMES_PER_TURN;
    let result = loop {
        match next {
            Ok(Some(Frame { body })) => {
                body.into_iter().for_each(|it| handle(link, it, &mut touched))
            }
            Ok(None) => break Err("closed".to_owned()),
            Err(status) => break Err(status.message().to_owned()),
        }
        left -= 1;
        match (left > 0).then(|| inbound.message().now_or_never()).flatten() {
            Some(ready) => next = ready,
            None => break Ok(()),
        }
    };
    touched.iter().for_each(Host::advance);
    result
}

fn handle(link: &Arc<Link>, body: Body, touched: &mut Vec<Arc<Host>>) {
    let replicas = &link.broker.replicas;
    match body {
        Body::Heartbeat(heartbeat) => {
            let disk = heartbeat.into();
            if std::mem::replace(&mut *link.disk.lock(), disk) != disk {
                link.broker.space.changed.notify_one();
            }
        }
        Body::Replica(ToReplica { partition, message }) => {
            let Some(host) = replicas.get(partition) else { return };
            host.receive(&link.peer, message);
            if !touched.iter().any(|other| Arc::ptr_eq(other, &host)) {
                touched.push(host);
            }
        }
        Body::Publish(Publish { ticket, partition, epoch, draft }) => {
            let reply = Reply::Remote { link: link.clone(), ticket };
            match replicas.get(partition) {
                Some(host) => host.publish(epoch, draft, reply),
                None => reply.send(Err(Refusal::NotLeader)),
            }
        }
        Body::Question(letter) => drop(tokio::spawn(link.clone().respond(letter))),
        Body::Response(letter) => link.response_received(letter),
        Body::StatesWanted(after) => drop(tokio::spawn(link.clone().tell_states(Revision(after)))),
        Body::States(hearsay) => link.states_received(hearsay),
        Body::Published(answer) => link.publish_answered(answer),
        Body::ToLeader(addressed) => {
            let ToLeader { partition, consumer, request } = *addressed;
            match replicas.get(partition) {
                Some(host) => host.serve(ConsumerId(consumer), request, Outlet::Remote(link)),
                None => link.send_feed_event(ConsumerId(consumer), FeedEvent::DETACHED),
            }
        }
        Body::ToConsumer(ToConsumer { consumer, event }) => {
            event.into_iter().for_each(|it| link.feed_event_received(ConsumerId(consumer), it));
        }
    }
}

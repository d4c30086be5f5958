//! Opening streams to other brokers.

use std::{collections::BTreeSet, error::Error, sync::Arc, time::Duration};

use futures::StreamExt;
use nsq_cluster::{BrokerId, PEER_TLS_NAME};
use nsq_partition::Lane;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Streaming,
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};

use super::{
    CONNECT_LIMIT, HTTP2_FRAME_BYTES, KEEPALIVE, Link, WINDOW_BYTES,
    frame::Frame,
    hello,
    link::{Outbound, outbound},
    rpc::peer_client::PeerClient,
    session,
};
use crate::broker::Broker;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);
const ABSENT_PAUSE: Duration = Duration::from_secs(2);

type DialError = Box<dyn Error + Send + Sync>;

/// Keeps a link to every registered broker whose name sorts after ours.
pub async fn dial_all(broker: Arc<Broker>) {
    let mut views = broker.store.watch();
    let (mut dialled, mut diallers) = (BTreeSet::new(), JoinSet::new());
    loop {
        for (peer, seen) in &views.borrow_and_update().brokers {
            if *peer > broker.me && seen.registration.is_some() && dialled.insert(peer.clone()) {
                diallers.spawn(keep_linked(broker.clone(), peer.clone()));
            }
        }
        tokio::select! {
            _ = views.changed() => {}
            Some(Ok(forgotten)) = diallers.join_next() => drop(dialled.remove(&forgotten)),
        }
    }
}

/// Returns once the cluster has forgotten the peer.
async fn keep_linked(broker: Arc<Broker>, peer: BrokerId) -> BrokerId {
    let mut views = broker.store.watch();
    let mut pause = FIRST_PAUSE;
    loop {
        let Some(seen) = views.borrow().brokers.get(&peer).cloned() else { return peer };
        let (sender, frames) = outbound();
        let link = Link::new(broker.clone(), peer.clone(), sender);
        let moved =
            async { drop(views.wait_for(|view| view.brokers.get(&peer) != Some(&seen)).await) };
        let opened = tokio::select! {
            opened = open(&link, Lane::Live, frames) => opened,
            () = moved => continue,
        };
        match opened {
            Ok(inbound) => {
                session::run_link(link, None, inbound).await;
                pause = FIRST_PAUSE;
            }
            Err(error) => {
                link.close();
                if seen.live && pause == MAX_PAUSE / 2 {
                    tracing::warn!(%peer, ?error, "cannot reach a broker");
                }
                pause =
                    if pause < MAX_PAUSE / 2 { (2 * pause).min(MAX_PAUSE / 2) } else { MAX_PAUSE };
            }
        }
        if seen.live {
            sleep(pause).await;
        } else {
            timeout(ABSENT_PAUSE, views.wait_for(|view| view.is_live(&peer))).await.ok();
        }
    }
}

/// Frames that are sent before it fails are lost, which replication mends.
pub(super) fn open_catch_up(link: Arc<Link>) -> mpsc::UnboundedSender<Frame> {
    let (sender, frames) = outbound();
    tokio::spawn(async move {
        match open(&link, Lane::CatchUp, frames).await {
            Ok(mut answer) => drop(link.closed.run_until_cancelled(answer.message()).await),
            Err(error) => tracing::warn!(peer = %link.peer, ?error, "cannot send a log"),
        }
    });
    sender
}

async fn open(link: &Link, lane: Lane, frames: Outbound) -> Result<Streaming<Frame>, DialError> {
    let view = link.broker.store.view();
    let registration = view.brokers.get(&link.peer).and_then(|peer| peer.registration.as_ref());
    let address = &registration.ok_or("it is not registered")?.peer_address;
    let endpoint = match &link.broker.links.tls {
        None => Endpoint::from_shared(format!("http://{address}"))?,
        Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(
            ClientTlsConfig::new()
                .domain_name(PEER_TLS_NAME)
                .ca_certificate(Certificate::from_pem(&tls.ca_pem))
                .identity(Identity::from_pem(&tls.cert_pem, &tls.key_pem)),
        )?,
    };
    let endpoint = endpoint
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(HTTP2_FRAME_BYTES)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE);

    let closed = CancellationToken::cancelled_owned(link.closed.clone());
    let mut request = Request::new(frames.take_until(closed));
    hello::write(&link.broker, &link.peer, lane, request.metadata_mut());
    let exchange = async {
        let client = PeerClient::new(endpoint.connect().await?);
        Ok(client.max_decoding_message_size(usize::MAX).exchange(request).await?.into_inner())
    };
    timeout(CONNECT_LIMIT, exchange).await?
}

//! The order in which a broker starts and stops.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use nsq_cluster::Loss;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};

use crate::{
    broker::Broker,
    duty::Duty,
    http,
    logging::LogLevel,
    options::Options,
    peer,
    replicas::{Roster, scrub, sweep},
    startup, tcp,
};

const BACKLOG: u32 = 4096;
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

struct Server {
    broker: Arc<Broker>,
    /// `None` while etcd has lost data.
    duty: Option<Duty>,
    /// Aborted when dropped.
    _background: JoinSet<()>,
}

pub async fn run(options: Options, log_level: LogLevel) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut asked_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let mut server = tokio::select! {
        started = Server::start(options, log_level) => started?,
        () = asked_to_stop() => return Ok(()),
    };
    loop {
        tokio::select! {
            () = server.until_belief_changes() => server.change_duty().await?,
            () = asked_to_stop() => break,
        }
    }
    server.stop().await;
    Ok(())
}

fn listen(socket: TcpSocket) -> Result<TcpListener> {
    let address = socket.local_addr()?;
    socket.listen(BACKLOG).with_context(|| format!("cannot listen on {address}"))
}

impl Server {
    async fn start(options: Options, log_level: LogLevel) -> Result<Self> {
        let (broker, sockets) = startup::prepare(options, log_level).await?;
        let roster = match broker.store.loss() {
            None => Some(Roster::recover(broker.clone()).await?),
            Some(_) => None,
        };

        let mut background = JoinSet::new();
        background.spawn(sweep(broker.clone()));
        background.spawn(scrub(broker.clone()));
        if let Some(socket) = sockets.peer {
            let serving =
                peer::listen(broker.clone(), listen(socket)?).context("--peer-tls-dir")?;
            background.spawn(
                serving.map(|ended| tracing::error!(?ended, "no longer listening for brokers")),
            );
            background.spawn(peer::dial_all(broker.clone()));
        }
        let [tcp, http, lookup] = [sockets.tcp, sockets.http, sockets.lookup].map(listen);
        let (tcp, http, lookup) = (tcp?, http?, lookup?);
        let https = sockets.https.map(listen).transpose()?;
        let duty = match roster {
            Some(roster) => Duty::begin(&broker, roster).await?,
            None => None,
        };

        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            tcp = %tcp.local_addr()?,
            http = %http.local_addr()?,
            lookup = %lookup.local_addr()?,
            data = %broker.data.root().display(),
            "ready"
        );
        broker.connections.spawn(tcp::serve(broker.clone(), tcp));
        broker.connections.spawn(http::serve(broker.clone(), http, http::Api::Nsqd));
        broker.connections.spawn(http::serve(broker.clone(), lookup, http::Api::Lookup));
        if let (Some(https), Some(tls)) = (https, &broker.tls) {
            broker.connections.spawn(http::serve_tls(broker.clone(), https, tls.config()));
        }
        background.spawn(http::background(broker.clone()));
        Ok(Self { broker, duty, _background: background })
    }

    async fn until_belief_changes(&mut self) {
        let store = &self.broker.store;
        match &mut self.duty {
            Some(duty) => duty.perform(store).await,
            None => {
                if let Some(Loss::Behind(reason)) = store.loss() {
                    tracing::error!(
                        reason,
                        "all partitions here are stopped and their files kept, until `nsqctl \
                         recover` rebuilds the metadata. See docs/recovery.md"
                    );
                }
                store.await_loss(|loss| !matches!(loss, Some(Loss::Behind(_)))).await
            }
        }
    }

    async fn change_duty(&mut self) -> Result<()> {
        if let Some(duty) = self.duty.take() {
            duty.suspend().await;
        }
        match self.broker.store.loss() {
            Some(Loss::Behind(_)) => {}
            Some(loss @ Loss::Absorbed) => bail!("{loss}"),
            None => {
                tracing::info!("the metadata is whole again");
                let roster = Roster::recover(self.broker.clone()).await?;
                self.duty = Duty::begin(&self.broker, roster).await?;
            }
        }
        Ok(())
    }

    async fn stop(self) {
        tracing::info!("stopping");
        let broker = &self.broker;
        let drain = async {
            broker.stopping.cancel();
            broker.connections.close();
            timeout(DRAIN_LIMIT, broker.connections.wait()).await.ok();
            broker.links.flush().await;
        };
        let Some(Duty { mut roster, presence, .. }) = self.duty else { return drain.await };
        let leave = async {
            // First, so that the balancer does not ask for leadership to come back.
            presence.leave().await;
            Roster::hand_over(broker).await;
            drain.await;
        };
        tokio::select! {
            () = leave => {}
            () = roster.follow() => {}
        }
        tokio::join!(roster.close(), broker.store.flush_copy());
    }
}

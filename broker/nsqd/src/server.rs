//! The order in which a broker starts and stops.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::FutureExt;
use nsq_cluster::{BalancerConfig, Presence, run_balancer};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};

use crate::{
    broker::Broker,
    http,
    logging::LogLevel,
    options::Options,
    peer,
    replicas::{Roster, sweep},
    startup, tcp,
};

const BACKLOG: u32 = 4096;
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

struct Server {
    broker: Arc<Broker>,
    roster: Roster,
    presence: Presence,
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
    tokio::select! {
        () = server.roster.follow() => {}
        () = asked_to_stop() => {}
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
        let roster = Roster::recover(broker.clone()).await?;

        let mut background = JoinSet::new();
        background.spawn(sweep(broker.clone()));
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
        let presence = broker.store.register(&broker.me, broker.registration.clone()).await?;
        let cluster = &broker.options.cluster;
        if cluster.balancer {
            let config = BalancerConfig {
                name: broker.me.to_string(),
                replace_after: cluster.replace_after,
            };
            background.spawn(run_balancer(broker.store.clone(), config));
        }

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
        Ok(Self { broker, roster, presence, _background: background })
    }

    async fn stop(mut self) {
        tracing::info!("stopping");
        let broker = &self.broker;
        let leave = async {
            // First, so that the balancer does not ask for leadership to come back.
            self.presence.leave().await;
            Roster::hand_over(broker).await;
            broker.stopping.cancel();
            broker.connections.close();
            timeout(DRAIN_LIMIT, broker.connections.wait()).await.ok();
            broker.links.flush().await;
        };
        tokio::select! {
            () = leave => {}
            () = self.roster.follow() => {}
        }
        self.roster.close().await;
    }
}

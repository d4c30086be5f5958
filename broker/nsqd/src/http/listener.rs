//! Connections, plain and TLS.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{extract::Request, handler::HandlerWithoutStateExt};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use super::{Api, answer};
use crate::broker::Broker;

const HANDSHAKE_TIME_LIMIT: Duration = Duration::from_secs(10);
/// Also ends idle connections, so it outlasts the 90 s for which Go's client keeps one: a publish
/// that crossed our close would fail.
const HEAD_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Serves until the broker stops.
pub async fn serve(broker: Arc<Broker>, listener: TcpListener, api: Api) {
    while let Some((stream, client)) = accept(&broker, &listener).await {
        broker.connections.spawn(converse(broker.clone(), stream, api, client));
    }
}

/// Serves nsqd's API over TLS until the broker stops.
pub async fn serve_tls(broker: Arc<Broker>, listener: TcpListener, config: Arc<ServerConfig>) {
    let acceptor = TlsAcceptor::from(config);
    while let Some((stream, client)) = accept(&broker, &listener).await {
        let (shared, handshake) =
            (broker.clone(), timeout(HANDSHAKE_TIME_LIMIT, acceptor.accept(stream)));
        broker.connections.spawn(async move {
            match shared.stopping.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => converse(shared, stream, Api::Nsqd, client).await,
                Some(Ok(Err(error))) => tracing::debug!(%client, %error, "no TLS handshake"),
                Some(Err(_)) | None => {}
            }
        });
    }
}

async fn accept(broker: &Broker, listener: &TcpListener) -> Option<(TcpStream, SocketAddr)> {
    loop {
        match broker.stopping.run_until_cancelled(listener.accept()).await? {
            Ok((stream, client)) => {
                stream.set_nodelay(true).ok();
                return Some((stream, client));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP client");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse<S>(broker: Arc<Broker>, stream: S, api: Api, client: SocketAddr)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let stopping = broker.stopping.clone();
    let handler = async move |request: Request| answer(broker.clone(), api, client, request).await;
    let mut builder = Builder::new(TokioExecutor::new()).http1_only();
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIME_LIMIT);
    let service = TowerToHyperService::new(handler.into_service());
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}

//! Connections, plain and TLS.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::Request;
use hyper::{body::Incoming, server::conn::http1::Builder, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use super::{
    Api,
    meter::{Meter, Metered},
    routes::answer,
};
use crate::{broker::Broker, capacity::Seat, tls::common_name};

/// For a TLS handshake, and then for the head of the first request.
const OPENING_TIME_LIMIT: Duration = Duration::from_secs(10);
/// For later heads. It also ends idle connections, so it outlasts the 90 s for which Go's client
/// keeps one: a publish that crossed our close would fail.
const HEAD_TIME_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Connection {
    pub broker: Arc<Broker>,
    pub api: Api,
    pub client: SocketAddr,
    pub tls: Option<String>,
}

/// Serves until the broker stops.
pub async fn serve(broker: Arc<Broker>, listener: TcpListener, api: Api) {
    let seats = &broker.capacity.seats;
    while let Some((stream, client)) = accept(&broker, &listener).await {
        let connection = Connection { broker: broker.clone(), api, client, tls: None };
        match seats.for_http() {
            Some(seat) => drop(broker.connections.spawn(converse(connection, stream, seat))),
            None => seats.turn_away(stream, no_seat(&seats.why_not())),
        }
    }
}

fn no_seat(why: &str) -> Vec<u8> {
    let body = serde_json::json!({"message": "TOO_MANY_CONNECTIONS", "detail": why}).to_string();
    let head =
        "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json";
    format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into()
}

/// Serves nsqd's API over TLS until the broker stops.
pub async fn serve_tls(broker: Arc<Broker>, listener: TcpListener, config: Arc<ServerConfig>) {
    let acceptor = TlsAcceptor::from(config);
    while let Some((stream, client)) = accept(&broker, &listener).await {
        let Some(seat) = broker.capacity.seats.for_http() else { continue };
        let handshake = timeout(OPENING_TIME_LIMIT, acceptor.accept(stream));
        let shared = broker.clone();
        broker.connections.spawn(async move {
            match shared.stopping.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => {
                    let tls = Some(common_name(stream.get_ref().1));
                    converse(
                        Connection { broker: shared, api: Api::Nsqd, client, tls },
                        stream,
                        seat,
                    )
                    .await
                }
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

async fn converse(
    connection: Connection,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    _seat: Seat,
) {
    let meter = &Meter::new(&connection.broker);
    let stream = Metered { stream, meter: meter.clone() };
    let (connection, opened) = (&connection, &AtomicBool::new(false));
    let service = service_fn(move |request: Request<Incoming>| async move {
        opened.store(true, Relaxed);
        let response = answer(connection, request.map(|body| meter.begin(body))).await;
        meter.answered();
        Ok::<_, Infallible>(response)
    });
    let mut serving = pin!(
        Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME_LIMIT)
            .serve_connection(TokioIo::new(stream), service)
    );
    let until_done = async {
        if timeout(OPENING_TIME_LIMIT, serving.as_mut()).await.is_err() && opened.load(Relaxed) {
            serving.as_mut().await.ok();
        }
    };
    // A token of its own, as all connections would contend for the lock in the broker's.
    let stopping = connection.broker.stopping.child_token();
    if stopping.run_until_cancelled(until_done).await.is_none() {
        serving.as_mut().graceful_shutdown();
        serving.await.ok();
    }
}

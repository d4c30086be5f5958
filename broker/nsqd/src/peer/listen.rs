//! Taking streams from other brokers.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use nsq_partition::Lane;
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status, Streaming,
    transport::{self, Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use super::{
    HTTP2_FRAME_BYTES, KEEPALIVE, Link, WINDOW_BYTES,
    frame::Frame,
    hello,
    link::outbound,
    rpc::peer_server::{Peer, PeerServer},
    session,
};
use crate::broker::Broker;

/// Fails at once if the certificates are unusable. The returned future serves.
pub fn listen(
    broker: Arc<Broker>,
    listener: TcpListener,
) -> Result<impl Future<Output = Result<(), transport::Error>>, transport::Error> {
    let mut server = Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(HTTP2_FRAME_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE));
    if let Some(tls) = &broker.links.tls {
        let config = ServerTlsConfig::new()
            .identity(Identity::from_pem(&tls.cert_pem, &tls.key_pem))
            .client_ca_root(Certificate::from_pem(&tls.ca_pem))
            .timeout(KEEPALIVE);
        server = server.tls_config(config)?;
    }
    let service = PeerServer::new(Service(broker)).max_decoding_message_size(usize::MAX);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(server.add_service(service).serve_with_incoming(incoming))
}

struct Service(Arc<Broker>);

#[tonic::async_trait]
impl Peer for Service {
    type ExchangeStream = BoxStream<'static, Result<Frame, Status>>;

    async fn exchange(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let (peer, lane) = hello::read(&self.0, request.metadata())?;
        let (sender, frames) = outbound();
        let link = match lane {
            Lane::Live => Link::new(self.0.clone(), peer, sender.clone()),
            Lane::CatchUp => {
                self.0.links.get(&peer).ok_or(Status::unavailable("no live stream"))?
            }
        };
        let frames = frames.take_until(link.closed.clone().cancelled_owned());
        tokio::spawn(async move {
            match lane {
                Lane::Live => session::accept_link(link, request.into_inner()).await,
                Lane::CatchUp => session::run_catch_up(link, request.into_inner()).await,
            }
            // The answering stream ends with its last sender.
            drop(sender);
        });
        Ok(Response::new(frames.map(Ok).boxed()))
    }
}

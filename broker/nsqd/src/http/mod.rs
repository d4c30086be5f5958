//! The HTTP APIs of nsqd and of nsqlookupd, each on its own port.

mod admin;
mod call;
mod channels;
mod listener;
mod lookup;
mod publish;
mod reply;
mod state;
mod stats;
mod topics;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::Request,
    http::{Method, StatusCode},
    response::Response,
};
use nsq_cluster::{ChannelName, StoreError, TopicName};

pub use self::{
    admin::read_token,
    listener::{serve, serve_tls},
    state::State,
};
use self::{
    call::Call,
    reply::{Failure, Reply},
};
use crate::broker::Broker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Nsqd,
    Lookup,
}

/// The work that no request starts. It runs until it is dropped.
pub async fn background(broker: Arc<Broker>) {
    broker.stopping.cancelled().await;
}

/// The channels with which a new topic starts.
pub async fn known_channels(_: &Broker, _: &TopicName) -> Result<Vec<ChannelName>, StoreError> {
    Ok(Vec::new())
}

async fn answer(broker: Arc<Broker>, api: Api, client: SocketAddr, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let outcome = async { route(Call::new(broker, api, client, &head, body)?).await }.await;
    reply::respond(outcome, &head.headers)
}

async fn route(call: Call<'_>) -> Result<Reply, Failure> {
    use Api::*;
    let head = call.head;
    let allow = |method: Method| match head.method == method {
        true => Ok(()),
        false => Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED")),
    };
    macro_rules! routes {
        ($($method:ident $api:pat, $path:literal => $handler:expr,)*) => {
            match (call.api, head.uri.path()) {
                $(($api, $path) => {
                    allow(Method::$method)?;
                    $handler
                })*
                _ => Err(Failure::new(StatusCode::NOT_FOUND, "NOT_FOUND")),
            }
        };
    }
    routes! {
        POST Nsqd, "/pub" => publish::one(call).await,
        POST Nsqd, "/mpub" => publish::many(call).await,
        GET _, "/ping" => Ok(Reply::OK),
        GET _, "/info" => Ok(stats::info(&call)),
        GET Nsqd, "/stats" => Ok(stats::report(&call)),
        GET Lookup, "/lookup" => lookup::topic(&call),
        GET Lookup, "/topics" => Ok(lookup::topics(&call)),
        GET Lookup, "/channels" => lookup::channels(&call),
        GET Lookup, "/nodes" => Ok(lookup::nodes(&call)),
        POST _, "/topic/create" => Box::pin(topics::create(call)).await,
        POST _, "/topic/delete" => Box::pin(topics::delete(call)).await,
        POST _, "/channel/create" => Box::pin(channels::create(call)).await,
        POST _, "/channel/delete" => Box::pin(channels::delete(call)).await,
    }
}

//! What the nsqlookupds know. One answer is enough, as every nsqd registers with all of them.
//! No answer is an error, because a wrong guess would lose messages.

use anyhow::{Context, Result, ensure};
use axum::{
    body::{Body, to_bytes},
    http::{Request, StatusCode, header},
};
use futures::future::join_all;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use nsq_cluster::{ChannelName, StoreError, TopicName};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{broker::Broker, http::reply::V1};

const MAX_ANSWER_BYTES: usize = 64 << 20;

/// The channels with which a new topic starts. Their consumers have yet to find this broker, and
/// would miss what is published until they do.
pub async fn known_channels(
    broker: &Broker,
    topic: &TopicName,
) -> Result<Vec<ChannelName>, StoreError> {
    #[derive(Deserialize)]
    struct Answer {
        channels: Option<Vec<String>>,
    }
    let path = format!("/channels?topic={}", topic.as_str().replace('#', "%23"));
    let answers: Vec<Answer> = ask_all(broker, &path).await?;
    let names = answers.into_iter().filter_map(|answer| answer.channels).flatten();
    let valid = names.filter_map(|name| name.parse::<ChannelName>().ok());
    let mut channels: Vec<_> = valid.filter(|channel| !channel.is_ephemeral()).collect();
    channels.sort();
    channels.dedup();
    Ok(channels)
}

/// Whether one of them has tombstoned the topic on this broker.
pub async fn has_tombstone(broker: &Broker, topic: &TopicName) -> Result<bool, StoreError> {
    #[derive(Deserialize)]
    struct Answer {
        producers: Option<Vec<Node>>,
    }
    #[derive(Deserialize)]
    struct Node {
        broadcast_address: String,
        http_port: u16,
        topics: Option<Vec<String>>,
        tombstones: Option<Vec<bool>>,
    }
    let me = &broker.registration;
    let answers: Vec<Answer> = ask_all(broker, "/nodes").await?;
    let nodes = answers.into_iter().filter_map(|answer| answer.producers).flatten();
    let mut marks = nodes
        .filter(|it| it.broadcast_address == me.broadcast_address && it.http_port == me.http_port)
        .flat_map(|it| it.topics.into_iter().flatten().zip(it.tombstones.into_iter().flatten()));
    Ok(marks.any(|(name, tombstoned)| tombstoned && name == topic.as_str()))
}

async fn ask_all<T: DeserializeOwned>(broker: &Broker, path: &str) -> Result<Vec<T>, StoreError> {
    let addresses = broker.http.lookupds.addresses(&broker.options);
    let outcomes = join_all(addresses.iter().map(|address| ask(broker, address, path))).await;
    let (mut answers, mut errors) = (Vec::new(), Vec::new());
    for (address, outcome) in addresses.iter().zip(outcomes) {
        match outcome {
            Ok(answer) => answers.push(answer),
            Err(error) => errors.push(format!("{address}: {error:#}")),
        }
    }
    if answers.is_empty() && !errors.is_empty() {
        let causes = errors.join("; ");
        return Err(StoreError::Unavailable(format!("no nsqlookupd answered {path} ({causes})")));
    }
    Ok(answers)
}

async fn ask<T: DeserializeOwned>(broker: &Broker, address: &str, path: &str) -> Result<T> {
    let options = &broker.options;
    let mut known = broker.http.lookupds.http_addresses.subscribe();
    let introduced = known.wait_for(|known| known.contains_key(address));
    let introduced = timeout(options.http_client_connect_timeout, introduced);
    let candidates = introduced.await.context("not connected")??[address].clone();

    let mut connector = HttpConnector::new();
    connector.set_connect_timeout(Some(options.http_client_connect_timeout));
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let get = async |host: &str| {
        let request = Request::get(format!("http://{host}{path}")).header(header::ACCEPT, V1);
        let response = client.request(request.body(Body::empty())?).await?;
        ensure!(response.status() == StatusCode::OK, "it answered {}", response.status());
        let body = to_bytes(Body::new(response.into_body()), MAX_ANSWER_BYTES).await?;
        Ok(serde_json::from_slice(&body)?)
    };
    let first_answer = async {
        let mut outcome = get(&candidates[0]).await;
        if let (Err(_), Some(other)) = (&outcome, candidates.get(1)) {
            outcome = get(other).await;
        }
        outcome
    };
    timeout(options.http_client_request_timeout, first_answer).await.context("no answer in time")?
}

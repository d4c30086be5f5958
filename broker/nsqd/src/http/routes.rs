//! Which call does what.

use axum::{
    extract::Request,
    http::{Method, StatusCode},
    response::Response,
};

use super::{
    Api::{Lookup, Nsqd},
    Call, Failure, Reply, channels, config,
    listener::Connection,
    lookup, messages, metrics, overview, page, peek, placement, plan, policies,
    publish::{self, Form},
    recovery, reply, stats, tombstones, topics,
};
use crate::options::TlsRequired;

/// They repair the fork's own files, steer its coordinator, or tune Go's runtime.
const NOT_NEEDED: [&str; 12] = [
    "/topic/greedyclean",
    "/topic/fixdata",
    "/topic/cleanunused",
    "/channel/fixconfirmed",
    "/delayqueue/enable",
    "/filemeta_writer/enable",
    "/cluster/upgrade/begin",
    "/cluster/upgrade/done",
    "/cluster/balance/topn",
    "/cluster/lookupd/tombstone",
    "/debug/setblockrate",
    "/debug/freememory",
];

/// Their callers expect an effect, so these must not seem to succeed.
const NOT_SUPPORTED: [&str; 9] = [
    "/channel/emptydelayed",
    "/channel/finishmemdelayed",
    "/channel/requeuedelayed",
    "/channel/setclientlimit",
    "/channel/skipZanTest",
    "/channel/unskipZanTest",
    "/delayqueue/backupto",
    "/message/stats",
    "/debug/pprof",
];

macro_rules! routes {
    ($call:ident, $($($method:ident)|+ @ $api:pat, $path:literal => $handler:expr,)* _ => $rest:expr) => {
        match ($call.api, $call.head.uri.path()) {
            $(($api, $path) => {
                $call.require_method(&[$(Method::$method),+])?;
                $handler
            })*
            _ => $rest,
        }
    };
}

pub(super) async fn answer(connection: &Connection, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let outcome = async {
        let call = Call::new(connection, &head, body)?;
        route(&call).await.map_err(|failure| match call.api == Nsqd && call.is_forks() {
            true => failure.in_forks_words(),
            false => failure,
        })
    };
    reply::respond(outcome.await, &head.headers)
}

async fn route(call: &Call<'_>) -> Result<Reply, Failure> {
    let broker = call.broker;
    call.refuse_other_sites()?;
    if call.api == Nsqd && call.tls.is_none() && broker.options.tls.required == TlsRequired::Yes {
        return Err(Failure::tls_required(broker.https_port));
    }
    routes! { call,
        POST @ Nsqd, "/pub" => publish::one(call, Form::Plain).await,
        POST @ Nsqd, "/mpub" => publish::many(call).await,
        // On the heap, so that a publish does not carry the state of every other call.
        _ => Box::pin(other(call)).await
    }
}

async fn other(call: &Call<'_>) -> Result<Reply, Failure> {
    routes! { call,
        POST @ Nsqd, "/pubtrace" => publish::one(call, Form::Traced).await,
        POST @ Nsqd, "/pub_ext" => publish::one(call, Form::Extended).await,

        GET @ Nsqd, "/" => page::file("index.html"),
        GET @ Nsqd, "/metrics" => Ok(metrics::scrape(call).await),
        GET @ _, "/ping" => Ok(Reply::OK),
        GET @ _, "/info" => Ok(stats::info(call)),
        GET @ Nsqd, "/stats" => stats::report(call),
        GET @ Nsqd, "/serverstats" => Ok(stats::server(call)),
        GET @ Nsqd, "/message/historystats" => Ok(stats::history()),
        POST @ _, "/loglevel/set" => config::set_log_level(call),
        POST @ _, "/disable/write" => config::disable_writes(call),

        GET @ Lookup, "/lookup" => lookup::topic(call).await,
        GET @ Lookup, "/topics" => Ok(lookup::topics(call)),
        GET @ Lookup, "/channels" => lookup::channels(call),
        GET @ Lookup, "/nodes" => Ok(lookup::nodes(call)),
        GET @ Lookup, "/listlookup" => Ok(lookup::lookup_nodes(call)),
        GET @ Lookup, "/debug" => Ok(lookup::registrations(call)),
        POST @ Lookup, "/topic/tombstone" => tombstones::set(call).await,

        POST | PUT @ _, "/topic/create" => topics::create(call).await,
        POST @ _, "/topic/delete" => topics::delete(call).await,
        POST @ Nsqd, "/topic/empty" => topics::empty(call).await,
        POST @ Nsqd, "/topic/pause" => topics::set(call, |it| it.paused = true).await,
        POST @ Nsqd, "/topic/unpause" => topics::set(call, |it| it.paused = false).await,
        POST @ _, "/topic/meta/update" => topics::update(call).await,
        POST @ _, "/topic/partition/expand" => topics::expand(call).await,
        GET @ _, "/topic/settings" => topics::settings(call).await,
        GET | POST @ _, "/topic/config" => policies::topic(call).await,

        POST @ _, "/channel/create" => channels::create(call).await,
        POST @ _, "/channel/delete" => channels::delete(call).await,
        POST @ Nsqd, "/channel/empty" => channels::empty(call).await,
        POST @ Nsqd, "/channel/pause" => channels::pause(call, true).await,
        POST @ Nsqd, "/channel/unpause" => channels::pause(call, false).await,
        POST @ Nsqd, "/channel/skip" => channels::skip(call).await,
        POST @ Nsqd, "/channel/unskip" => channels::unskip(call).await,
        POST @ Nsqd, "/channel/setorder" => channels::set_order(call).await,
        POST @ Nsqd, "/channel/ratelimit" => channels::limit_rate(call).await,
        GET | POST @ _, "/channel/config" => policies::channel(call).await,

        POST @ Nsqd, "/channel/setoffset" => messages::set_offset(call).await,
        GET @ Nsqd, "/message/get" => messages::get(call).await,
        GET @ Nsqd, "/message/peek" => peek::peek(call).await,
        POST @ Nsqd, "/message/restore" => peek::restore(call).await,
        POST @ Nsqd, "/message/finish" => messages::finish(call).await,
        GET @ Nsqd, "/message/trace" => messages::life(call).await,
        POST @ Nsqd, "/message/trace/enable" => messages::set_tracing(call, true).await,
        POST @ Nsqd, "/message/trace/disable" => messages::set_tracing(call, false).await,
        POST @ Nsqd, "/topic/redrive" => messages::redrive(call).await,

        POST @ _, "/topic/partition/move" => placement::move_partition(call).await,
        POST @ _, "/topic/partition/unpin" => placement::unpin(call).await,
        GET | POST @ _, "/topic/partition/recover" => recovery::partition(call).await,
        GET | POST @ _, "/cluster/recover" => recovery::cluster(call).await,
        POST @ _, "/cluster/node/remove" => placement::remove_node(call).await,
        GET @ _, "/cluster/plan" => plan::moves(call).await,
        GET @ Nsqd, "/cluster/overview" => overview::summary(call).await,
        GET @ Nsqd, "/cluster/topics" => overview::topics(call).await,
        GET @ Nsqd, "/cluster/partitions" => overview::partitions(call).await,
        GET @ Nsqd, "/cluster/consumers" => overview::consumers(call).await,
        GET @ _, "/cluster/stats" => placement::cluster(call).await,
        GET @ _, "/coordinator/stats" => placement::partitions(call),
        _ => unlisted(call).await
    }
}

async fn unlisted(call: &Call<'_>) -> Result<Reply, Failure> {
    let path = call.head.uri.path();
    if let Some(key) = path.strip_prefix("/config/").filter(|_| call.api == Nsqd) {
        call.require_method(&[Method::GET, Method::PUT])?;
        config::setting(call, key).await
    } else if let Some(name) = path.strip_prefix("/page/").filter(|_| call.api == Nsqd) {
        call.require_method(&[Method::GET])?;
        page::file(name)
    } else if NOT_NEEDED.contains(&path) {
        call.require_method(&[Method::POST, Method::PUT])?;
        Ok(Reply::text("not needed here: this broker repairs, trims and balances by itself\n"))
    } else if NOT_SUPPORTED.contains(&path) || path.starts_with("/debug/pprof/") {
        let why = format_args!("this broker does not offer {path}");
        Err(Failure::new(StatusCode::NOT_IMPLEMENTED, "NOT_SUPPORTED").because(why))
    } else {
        Err(Failure::new(StatusCode::NOT_FOUND, "NOT_FOUND"))
    }
}

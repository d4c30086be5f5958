//! Settings of one running broker.

use axum::http::Method;
use serde_json::{Value, json};
use tracing::Level;

use super::{Api, Call, Failure, Reply, state::Kinds};
use crate::logging::parse_level;

const LOG_LEVEL: &str = "log_level";
const LOOKUPDS: &str = "nsqlookupd_tcp_addresses";
const MAX_VALUE_BYTES: usize = 16 << 10;

/// `/config/KEY`. Reading takes an admin too, as an auth server's address may hold a secret.
pub(super) async fn setting(call: &Call<'_>, key: &str) -> Result<Reply, Failure> {
    call.require_admin()?;
    let broker = call.broker;
    if call.head.method == Method::PUT {
        change(call, key).await?;
    }
    let value = match key {
        LOG_LEVEL => json!(upstreams_number(broker.log_level.get())),
        LOOKUPDS => json!(broker.http.lookupds.addresses(&broker.options)),
        _ => broker.options.setting(key).ok_or(Failure::bad_request("INVALID_OPTION"))?,
    };
    Ok(match value {
        Value::String(text) => Reply::text(text),
        value => Reply::Bare(value),
    })
}

async fn change(call: &Call<'_>, key: &str) -> Result<(), Failure> {
    let body = call.body(MAX_VALUE_BYTES, "INVALID_VALUE").await?;
    if body.is_empty() {
        return Err(Failure::too_large("INVALID_VALUE").because("the body is empty"));
    }
    let text = String::from_utf8_lossy(body.trim_ascii());
    let outcome = match key {
        LOG_LEVEL => parse_level(&text).map(|level| call.broker.log_level.set(level)),
        LOOKUPDS => serde_json::from_str(&text)
            .map_err(|error| format!("send a JSON array of HOST:PORT: {error}"))
            .and_then(|addresses| call.broker.http.lookupds.replace(addresses)),
        _ => {
            let why = format_args!("only {LOG_LEVEL} and {LOOKUPDS} change without a restart");
            return Err(Failure::bad_request("INVALID_OPTION").because(why));
        }
    };
    outcome.map_err(|why| Failure::bad_request("INVALID_VALUE").because(why))?;
    call.log_change();
    Ok(())
}

fn upstreams_number(level: Level) -> u8 {
    match level {
        Level::ERROR => 4,
        Level::WARN => 3,
        Level::INFO => 2,
        _ => 1,
    }
}

pub(super) fn set_log_level(call: &Call<'_>) -> Result<Reply, Failure> {
    call.require_admin()?;
    let level = parse_level(call.required("loglevel", "MISSING_ARG_LEVEL")?);
    let level = level.map_err(|why| Failure::bad_request("BAD_LEVEL_STRING").because(why))?;
    call.broker.log_level.set(level);
    call.log_change();
    Ok(Reply::Empty)
}

pub(super) fn disable_writes(call: &Call<'_>) -> Result<Reply, Failure> {
    call.require_admin()?;
    let kinds = match call.text("type") {
        Some("all") => Kinds::All,
        Some("ordered") => Kinds::Ordered,
        _ => Kinds::None,
    };
    match call.api {
        Api::Nsqd => call.broker.http.refused.set(kinds),
        Api::Lookup => call.broker.http.unlisted.set(kinds),
    }
    call.log_change();
    Ok(Reply::Empty)
}

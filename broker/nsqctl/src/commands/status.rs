//! `status`: which channel is behind, why, and what the cluster is doing.

use serde_json::{Value, json};

use super::{broker, channel, topic};
use crate::{
    api::{Api, items, number},
    failure::{Kind, Result},
    output::{
        Console, Format, count,
        table::{self, bytes, text},
    },
};

/// The worst come first.
const PARTITIONS_SHOWN: u32 = 20;

pub async fn run(api: &Api, console: &Console) -> Result<()> {
    let mut status = api.get("/cluster/overview").json().await?;
    let limit = (console.format == Format::Table).then_some(PARTITIONS_SHOWN);
    let unsettled = api.get("/cluster/partitions").with("unsettled", true).maybe("limit", limit);
    let unsettled = unsettled.json().await?;
    status["unsettled"] = json!(unsettled["partitions"]);
    console.show(&status, || describe(&status, number(&unsettled["total"])))?;
    match text(&status["health"]).as_str() {
        "ok" => Ok(()),
        health => Err(Kind::Unhealthy.because(format_args!("the cluster is {health}")).hint(
            "start the brokers that are down; if data is gone, see `nsqctl recover --dry-run`",
        )),
    }
}

fn describe(status: &Value, unsettled: u64) -> String {
    let (partitions, totals) = (&status["partitions"], &status["totals"]);
    let mut facts = vec![
        ("Health", text(&status["health"])),
        ("Topics", format!("{}, with {}", status["topics"], count(&status["channels"], "channel"))),
        (
            "Partitions",
            format!(
                "{}: {} unavailable, {} under-replicated, {} moving",
                partitions["total"],
                partitions["unavailable"],
                partitions["under_replicated"],
                partitions["moving"]
            ),
        ),
        (
            "Messages",
            format!(
                "{} waiting, {} in flight, {} deferred",
                totals["depth"], totals["in_flight_count"], totals["deferred_count"]
            ),
        ),
    ];
    if number(&status["bytes_to_copy"]) > 0 {
        facts.push(("To copy", bytes(&status["bytes_to_copy"])));
    }
    let shown = items(&status["unsettled"]);
    let heading = match unsettled > shown.len() as u64 {
        true => format!("Out of sync or moving (the worst {} of {unsettled})", shown.len()),
        false => "Out of sync or moving".into(),
    };
    [
        table::facts(facts),
        table::section("Brokers", items(&status["brokers"]), broker::table),
        table::section(&heading, shown, topic::partitions_table),
        table::section("Furthest behind", items(&status["behind"]), channel::table),
    ]
    .concat()
}

//! `broker`.

use clap::Subcommand;
use serde_json::{Value, json};

use super::rebalance::Following;
use crate::{
    api::{Api, items, number},
    failure::{Kind, Result},
    output::{
        Console,
        table::{self, bytes, text},
    },
};

const REMOVE: &str = "/cluster/node/remove";

#[derive(Subcommand)]
pub enum Command {
    /// List the brokers
    #[command(alias = "ls")]
    List,
    /// Move all replicas off a broker, so that it can be stopped for good
    Drain {
        broker: String,
        #[command(flatten)]
        following: Following,
    },
    /// Let a drained broker hold replicas again
    Undrain { broker: String },
    /// Take a broker that is empty and has stopped off the list
    Forget { broker: String },
}

impl Command {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let (broker, done) = match self {
            Self::List => {
                let brokers = &api.get("/cluster/overview").json().await?["brokers"];
                return console.show(brokers, || table(items(brokers)));
            }
            Self::Drain { broker, following } => {
                return drain(api, console, broker, following).await;
            }
            Self::Undrain { broker } => {
                api.post(REMOVE).with("remove_node", &broker).with("restore", true).send().await?;
                (broker, "is no longer draining")
            }
            Self::Forget { broker } => {
                // Any other broker would be drained by the same call.
                let found = named(api, &broker).await?;
                if found["live"] == true || number(&found["replicas"]) > 0 {
                    let why = format_args!("{broker} is running, or still has replicas");
                    let hint = format_args!("run `nsqctl broker drain {broker}`, then stop it");
                    return Err(Kind::Failed.because(why).hint(hint));
                }
                api.post(REMOVE).with("remove_node", &broker).send().await?;
                (broker, "is forgotten")
            }
        };
        console.done(json!({"broker": broker}), format_args!("broker {broker} {done}"))
    }
}

async fn named(api: &Api, name: &str) -> Result<Value> {
    let overview = api.get("/cluster/overview").json().await?;
    let brokers = items(&overview["brokers"]);
    brokers.iter().find(|broker| broker["name"] == name).cloned().ok_or_else(|| {
        let names = text(&brokers.iter().map(|broker| broker["name"].clone()).collect());
        let why = format_args!("there is no broker {name}");
        Kind::NotFound.because(why).hint(format_args!("the brokers are {names}"))
    })
}

async fn drain(api: &Api, console: &Console, broker: String, following: Following) -> Result<()> {
    let found = named(api, &broker).await?;
    let plan = api.get("/cluster/plan").with("drain", &broker).json().await?;
    following.show(&plan, console)?;
    if following.dry_run {
        return Ok(());
    }
    // The call would forget a broker that is empty and has stopped.
    if found["draining"] != true && (found["live"] == true || number(&found["replicas"]) > 0) {
        console.confirm(format_args!("Move all replicas off {broker}?"))?;
        api.post(REMOVE).with("remove_node", &broker).send().await?;
    }
    let replicas = async |_: &Value| Ok(number(&named(api, &broker).await?["replicas"]) as usize);
    let goal = format!("{broker} is empty: stop it, then run `nsqctl broker forget {broker}`");
    following.wait(api, console, &plan, &goal, replicas).await
}

pub fn table(brokers: &[Value]) -> String {
    let state = |it: &Value| {
        let base = match [&it["live"], &it["reachable"]].map(|it| *it == true) {
            [_, true] => "up",
            [true, false] => "unreachable",
            [false, false] => "down",
        };
        let marks = ["cordoned", "draining"].into_iter().filter(|mark| it[mark] == true);
        let full = (it["usage"]["refuses_publishes"] == true).then_some("disk full");
        [base].into_iter().chain(marks).chain(full).collect::<Vec<_>>().join(", ")
    };
    table::of(
        brokers,
        &[
            ("BROKER", &|it| text(&it["name"])),
            ("STATE", &state),
            ("ZONE", &|it| text(&it["zone"])),
            ("LEADERS", &|it| text(&it["leaders"])),
            ("REPLICAS", &|it| text(&it["replicas"])),
            ("OUT OF SYNC", &|it| text(&it["out_of_sync"])),
            ("SIZE", &|it| bytes(&it["usage"]["log_bytes"])),
            ("DISK FREE", &|it| bytes(&it["usage"]["disk_free_bytes"])),
            ("ADDRESS", &|it| text(&it["address"])),
        ],
    )
}

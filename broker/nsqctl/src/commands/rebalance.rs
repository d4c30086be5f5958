//! `rebalance`. The balancer never stops, so this shows its plan and follows it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use clap::Args;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    api::{Api, items},
    failure::{Kind, Result},
    output::{
        self, Console, Format, Progress, count,
        table::{self, text},
    },
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Twice what it takes another balancer to follow one that died.
const VACANCY: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Rebalance {
    /// Also let the balancer move the partitions that were placed by hand
    #[arg(long)]
    unpin: bool,
    #[command(flatten)]
    following: Following,
}

#[derive(Args)]
pub struct Following {
    /// Show the moves, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not wait for the moves to end
    #[arg(long)]
    pub no_wait: bool,
    /// Stop waiting after this long. The moves go on
    #[arg(long, value_name = "TIME", conflicts_with_all = ["dry_run", "no_wait"])]
    timeout: Option<humantime::Duration>,
}

impl Rebalance {
    pub async fn run(self, api: &Api, console: &Console) -> Result<()> {
        let plan = api.get("/cluster/plan").with("unpin", self.unpin).json().await?;
        let pinned = items(&plan["pinned_topics"]);
        if !self.unpin && !pinned.is_empty() {
            let topics = text(&plan["pinned_topics"]);
            output::note(format_args!("Placed by hand, and left alone without --unpin: {topics}"));
        }
        self.following.show(&plan, console)?;
        if self.following.dry_run {
            return Ok(());
        }
        if self.unpin && !pinned.is_empty() {
            let topics = count(pinned.len(), "topic");
            console.confirm(format_args!("Give up the placement by hand of {topics}?"))?;
            for topic in pinned {
                api.post("/topic/partition/unpin").with("topic", text(topic)).send().await?;
            }
        }
        let moves = async |plan: &Value| Ok(items(&plan["moves"]).len());
        self.following.wait(api, console, &plan, "the cluster is balanced", moves).await
    }
}

impl Following {
    /// A script gets one result, which for a real run comes at the end.
    pub fn show(&self, plan: &Value, console: &Console) -> Result<()> {
        if !self.dry_run && console.format != Format::Table {
            return Ok(());
        }
        console.show(plan, || match items(&plan["moves"]) {
            [] => output::line("nothing needs to move"),
            moves => moves_table(moves),
        })
    }

    /// `left` says how many partitions have yet to move, given the plan as it is by then.
    pub async fn wait(
        &self,
        api: &Api,
        console: &Console,
        first_plan: &Value,
        goal: &str,
        left: impl AsyncFn(&Value) -> Result<usize>,
    ) -> Result<()> {
        let result = |finished| json!({"moves": first_plan["moves"], "finished": finished});
        if self.no_wait {
            return console.done(result(false), "not waiting; `nsqctl status` shows the moves");
        }
        let (began, mut balancer_seen) = (Instant::now(), Instant::now());
        let (mut progress, mut total, mut absent) = (Progress::new(), 0, BTreeSet::new());
        loop {
            let plan = api.get("/cluster/plan").json().await?;
            let left = left(&plan).await?;
            total = total.max(left);
            if total > 0 {
                progress.show(total - left, total, "partitions moved");
            }
            if left == 0 {
                drop(progress);
                return console.done(result(true), goal);
            }
            let moves = items(&plan["moves"]);
            if plan["balancer"] == true || moves.iter().any(|it| it["started"] == true) {
                balancer_seen = Instant::now();
            } else if balancer_seen.elapsed() > VACANCY {
                let hint = "start the operator, or a broker without --balancer=false";
                return Err(Kind::Unhealthy.because("no balancer is running").hint(hint));
            }
            for broker in moves.iter().flat_map(|it| items(&it["waits_for"])).map(text) {
                if absent.insert(broker.clone()) {
                    progress.remark(format_args!(
                        "{broker} is down: waiting until it is back or replaced"
                    ));
                }
            }
            if self.timeout.is_some_and(|limit| began.elapsed() >= *limit) {
                let why = format_args!("time is up, with {} yet to move", count(left, "partition"));
                return Err(Kind::Failed.because(why).hint("the moves go on; see `nsqctl status`"));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn moves_table(moves: &[Value]) -> String {
    let only_in = |step: &Value, here: &str, there: &str| {
        let [here, there] = [here, there].map(|side| items(&step[side]["replicas"]));
        text(&here.iter().filter(|broker| !there.contains(broker)).cloned().collect())
    };
    let leader = |it: &Value| match [&it["from"]["leader"], &it["to"]["leader"]].map(text) {
        [from, to] if from == to || from.is_empty() => to,
        [from, to] => format!("{from} -> {to}"),
    };
    table::of(
        moves,
        &[
            ("TOPIC", &|it| text(&it["topic"])),
            ("PARTITION", &|it| text(&it["partition"])),
            ("COPY TO", &|it| only_in(it, "to", "from")),
            ("REMOVE FROM", &|it| only_in(it, "from", "to")),
            ("LEADER", &leader),
            ("STARTED", &|it| text(&it["started"])),
        ],
    )
}

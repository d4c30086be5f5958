//! The headers by which a broker tells its own page from another site's.

use anyhow::Result;
use nsq_e2e::{Broker, Http};

use crate::{LONE, broker_with};

fn with(http: Http, headers: &[(&'static str, &str)]) -> Http {
    headers.iter().fold(http, |http, (name, value)| http.header(name, value))
}

#[test]
fn another_site_neither_reads_nor_publishes() -> Result<()> {
    let broker = broker_with(LONE)?;
    let other_port = format!("http://{}:8080", broker.ip());
    for (code, headers) in [
        ("CROSS_SITE", &[("Origin", "https://example.com")][..]),
        ("CROSS_SITE", &[("Origin", "null")]),
        ("CROSS_SITE", &[("Origin", &other_port)]),
        ("CROSS_SITE", &[("Sec-Fetch-Site", "cross-site")]),
        ("CROSS_SITE", &[("Sec-Fetch-Site", "same-site")]),
        ("UNKNOWN_HOST", &[("Host", "rebound.example"), ("Origin", "http://rebound.example")]),
        ("UNKNOWN_HOST", &[("Host", "rebound.example"), ("Accept-Language", "*")]),
        ("UNKNOWN_HOST", &[("Host", "rebound.example"), ("User-Agent", "Gecko/20100101")]),
    ] {
        with(broker.http(), headers).post("/pub?topic=orders", b"m")?.refused(403, code)?;
        with(broker.http(), headers).get("/cluster/overview")?.refused(403, code)?;
        with(broker.lookup(), headers).get("/topics")?.refused(403, code)?;
    }
    assert_eq!(broker.http().topic_stats(LONE.name)?["message_count"], 0);

    let image = broker.lookup().header("Accept-Language", "en");
    image.get("/lookup?topic=new&access=w")?.refused(403, "CROSS_SITE")?;
    broker.http().header("Sec-Fetch-Site", "cross-site").get("/")?.success().map(drop)
}

#[test]
fn programs_may_call_a_broker_by_any_name() -> Result<()> {
    let broker = broker_with(LONE)?;
    let program = broker.http().header("Host", "queue.example");
    program.post("/pub?topic=orders", b"m")?.success()?;
    let node_js = with(program, &[("Accept-Language", "*"), ("Sec-Fetch-Mode", "cors")]);
    node_js.post("/pub?topic=orders", b"m")?.success().map(drop)
}

#[test]
fn with_no_token_the_page_is_an_admin_on_loopback_but_not_through_a_proxy() -> Result<()> {
    let broker = Broker::lone(&["--admin-host=nsq.example"])?;
    broker.create_topic(LONE)?;
    let (pause, origin) = ("/topic/pause?topic=orders", broker.http().address());
    broker.http().header("Origin", &format!("http://{origin}")).order(pause)?;

    let page = with(broker.http(), &[("Origin", "https://nsq.example")]);
    let name_kept = page.clone().header("Host", "nsq.example");
    let name_replaced = page.header("Sec-Fetch-Site", "same-origin");
    let program = broker.http().header("X-Forwarded-For", "192.0.2.1");
    for proxied in [name_kept, name_replaced, program] {
        proxied.get("/cluster/overview")?.success()?;
        proxied.post(pause, b"")?.refused(403, "FORBIDDEN")?;
    }
    Ok(())
}

#[test]
fn only_the_files_of_the_page_are_served() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let page = broker.http().get("/")?.success()?;
    assert!(page.headers["content-security-policy"].to_str()?.starts_with("default-src 'none';"));
    broker.http().get("/page/main.js")?.success()?;
    ["/page/", "/page/tsconfig.json", "/page/../Cargo.toml"]
        .iter()
        .try_for_each(|path| broker.http().get(path)?.refused(404, "NOT_FOUND"))
}

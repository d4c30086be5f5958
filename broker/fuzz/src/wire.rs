//! What clients send: commands, IDENTIFY bodies, message headers and filters.

use std::time::Duration;

use nsq_protocol::{
    Command, Decoder, Filter, Limits, Publish, frame, header,
    identify::{Identity, Offer},
};
use rand::{RngExt, rngs::SmallRng, seq::IndexedRandom};

use crate::random_bytes;

const MINUTE: Duration = Duration::from_secs(60);
/// Sizes that an input can exceed.
const LIMITS: Limits = Limits {
    max_msg_size: 1000,
    max_body_size: 3000,
    max_rdy_count: 2500,
    msg_timeout: MINUTE,
    max_msg_timeout: MINUTE,
    max_req_timeout: MINUTE,
    max_heartbeat_interval: MINUTE,
    max_channel_consumers: 0,
    max_output_buffer_size: 1 << 16,
    max_output_buffer_timeout: MINUTE,
    snappy: true,
    deflate: true,
    max_deflate_level: 6,
};
const HEADERS: [&str; 3] = [
    r###"{"##trace_id":"77","##key":"k","##unique_key":12}"###,
    r###"{"##client_dispatch_tag":"a","a":{"b":["\u00e9",1.5e3,null,true]}}"###,
    "{}",
];
const IDENTITIES: [&str; 5] = [
    r#"{"feature_negotiation":true,"deflate":true,"deflate_level":3,"msg_timeout":5000}"#,
    r#"{"client_id":"é","heartbeat_interval":-1,"sample_rate":5,"output_buffer_size":64}"#,
    r#"{"ext_filter":{"type":3,"filter_ext_key":"a.b","filter_data":"{x,[!a-c]}*?"}}"#,
    r#"{"ext_filter":{"type":2,"inverse":true,"filter_ext_key":"a","filter_data":"^a+$"}}"#,
    r#"{"desired_tag":"t","extend_support":true,"ext_filter":{"type":4,"filter_ext_key":"any","filter_data_list":[{"filter_ext_key":"a","filter_data":"b"}]}}"#,
];
const LINES: [&str; 12] = [
    "NOP",
    "CLS",
    "RDY 10",
    "SUB t c",
    "SUB t#ephemeral c#ephemeral 1",
    "SUB_ORDERED t c 0",
    "SUB_ADVANCED t c 0 timestamp:1700000000",
    "SUB_ADVANCED t c 0 special:-1",
    "FIN 0000000000000001",
    "REQ 000400000000000a 500",
    "TOUCH 0000000000000001",
    "INTERNAL_CREATE_TOPIC t 0 true",
];

pub fn sized(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[..], body].concat()
}

pub fn batch(bodies: &[Vec<u8>]) -> Vec<u8> {
    let count = (bodies.len() as u32).to_be_bytes();
    count.into_iter().chain(bodies.iter().flat_map(|body| sized(body))).collect()
}

pub fn sample(random: &mut SmallRng) -> Vec<u8> {
    let mut input = b"  V2".to_vec();
    for _ in 0..random.random_range(1..8) {
        let body = random_bytes(random, 20);
        let header = HEADERS.choose(random).unwrap().as_bytes();
        let with_header = [&(header.len() as u16).to_be_bytes()[..], header, &body].concat();
        let with_trace = [&[7; 8][..], &body].concat();
        let (line, body) = match random.random_range(0..15) {
            0 => ("PUB t", Some(body)),
            1 => ("DPUB t 100", Some(body)),
            2 => ("MPUB t 3", Some(batch(&[body, with_trace]))),
            3 => ("PUB_EXT t 0", Some(with_header)),
            4 => ("MPUB_EXT t 0", Some(batch(&[with_header]))),
            5 => ("PUB_TRACE t 0", Some(with_trace)),
            6 => ("MPUB_TRACE t 0", Some(batch(&[with_trace]))),
            7 => ("AUTH", Some(body)),
            8 | 9 => ("IDENTIFY", Some(IDENTITIES.choose(random).unwrap().as_bytes().into())),
            _ => (*LINES.choose(random).unwrap(), None),
        };
        input.extend(line.bytes().chain([b'\n']).chain(body.iter().flat_map(|body| sized(body))));
    }
    input
}

/// The commands are the same however the bytes are cut into reads.
pub fn check(input: &[u8]) -> usize {
    let whole = decode(input, input.len(), look_into);
    assert_eq!(decode(input, 1 + input.len() % 7, |_| ()), whole);
    whole.iter().flatten().count()
}

/// Each command or error, as text, when `step` bytes arrive at a time.
pub fn decode(
    input: &[u8],
    step: usize,
    mut visit: impl FnMut(&Command<'_>),
) -> Vec<Result<String, String>> {
    let (mut decoder, limits) = (Decoder::default(), LIMITS);
    let (mut start, mut end, mut found) = (0, 0, Vec::new());
    loop {
        match decoder.decode(&input[start..end], &limits) {
            Ok(Some((command, bytes))) => {
                assert!((1..=end - start).contains(&bytes), "took {bytes} bytes");
                visit(&command);
                found.push(Ok(format!("{command:?}")));
                start += bytes;
            }
            Ok(None) if end < input.len() => end = input.len().min(end + step),
            Ok(None) => return found,
            Err(error) => {
                let mut reply = Vec::new();
                frame::put_error(&mut reply, &error);
                assert!(reply.len() < 4096, "an error echoes {} bytes", reply.len());
                found.push(Err(error.to_string()));
                return found;
            }
        }
    }
}

fn look_into(command: &Command<'_>) {
    match command {
        Command::Publish(publish) => look_into_publish(publish),
        Command::Identify(body) => {
            let limits = LIMITS;
            let offer = Offer { limits: &limits, version: "1", tls: true, auth: false };
            let mut identity = Identity::new(&limits);
            if identity.negotiate(body, offer).is_ok() {
                assert!(identity.msg_timeout <= limits.max_msg_timeout);
            }
            if let Some(json) = identity.filter {
                let filter = Filter::of_consumer(&json).unwrap().expect("it was accepted");
                HEADERS.iter().for_each(|header| _ = filter.passes(Some(header.as_bytes())));
            }
        }
        _ => {}
    }
}

fn look_into_publish(publish: &Publish<'_>) {
    assert_eq!(publish.items().count(), publish.bodies.count as usize);
    // They are stored as they came, so the log must read the same messages out of them.
    let stored = nsq_log::Messages::of_draft(publish.bodies.framed);
    assert!(stored.map(|message| message.content.body).eq(publish.bodies.iter()));
    for text in publish.items().flatten().filter_map(|item| item.header) {
        if header::check(text).is_ok() {
            header::string_at(text, &["a".into(), "b".into()]);
            let edited = header::edited(Some(text), |map| drop(map.insert("k".into(), "v".into())));
            assert_eq!(header::field(&edited, "k").as_deref(), Some("v"));
        }
    }
}

//! Seeded property tests of our own parsers.

use bytes::Bytes;
use nsq_fuzz::{TARGETS, batches, random_bytes, records, wire};
use nsq_log::{Kind, Messages, Offset, Run};
use nsq_protocol::Command;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

fn for_seeds(count: u64, mut test: impl FnMut(&mut SmallRng)) {
    for seed in 0..count {
        println!("seed {seed}");
        test(&mut SmallRng::seed_from_u64(seed));
    }
}

fn mutate(input: &mut Vec<u8>, random: &mut SmallRng) {
    let at = random.random_range(0..=input.len());
    let end = random.random_range(at..=input.len().min(at + 8));
    match random.random_range(0..6) {
        0 => input.truncate(at),
        1 => drop(input.drain(at..end)),
        2 => drop(input.splice(at..at, random_bytes(random, 4))),
        3 => input[at..end].fill([0, 0x7f, 0x80, 0xff][random.random_range(0..4)]),
        _ => input.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
    }
}

#[test]
fn every_parser_accepts_its_samples_and_keeps_its_properties_on_their_mutations() {
    for target in TARGETS {
        println!("{}", target.name);
        for_seeds(200, |random| {
            let mut input = (target.sample)(random);
            assert!((target.check)(&input) > 0);
            for _ in 0..10 {
                mutate(&mut input, random);
                (target.check)(&input);
            }
        });
    }
}

#[test]
fn published_bodies_come_out_as_they_went_in_however_they_arrive() {
    for_seeds(500, |random| {
        let bodies: Vec<_> =
            (0..random.random_range(2..6)).map(|_| random_bytes(random, 300)).collect();
        let (single, rest) = (wire::sized(&bodies[0]), wire::sized(&wire::batch(&bodies[1..])));
        let input = [&b"  V2PUB t\n"[..], &single, b"MPUB t\n", &rest].concat();
        let mut found = Vec::new();
        wire::decode(&input, random.random_range(1..50), |command| {
            if let Command::Publish(publish) = command {
                found.extend(publish.bodies.iter().map(<[u8]>::to_vec));
            }
        });
        assert_eq!(found, bodies);
    });
}

#[test]
fn a_message_is_read_back_with_all_its_fields() {
    for_seeds(500, |random| {
        batches::with_content(random, |content| {
            let mut payload = Vec::new();
            content.put(&mut payload);
            assert!(Messages::of_draft(&payload).map(|message| message.content).eq([content]));
        });
    });
}

#[test]
fn a_changed_log_is_accepted_exactly_up_to_the_batch_that_was_changed() {
    for_seeds(1000, |random| {
        let (mut log, mut ends) = (Vec::new(), vec![0]);
        for _ in 0..4 {
            batches::header(log.len(), Kind::Messages).put(&batches::payload(random, 2), &mut log);
            ends.push(log.len());
        }
        let mut changed = log.clone();
        mutate(&mut changed, random);
        let intact = ends.into_iter().rfind(|end| changed.starts_with(&log[..*end])).unwrap();
        assert_eq!(Run::checked(Offset(0), Bytes::from(changed)).end(), Offset(intact as u64));
    });
}

#[test]
fn a_channel_is_read_back_from_its_records_as_it_was() {
    for_seeds(200, |random| {
        let [written, read] = records::round_trip(random);
        assert_eq!(written, read);
    });
}

//! Checks of our own parsers. Each takes any bytes, and panics if the parser does or if one of its
//! properties fails. `tests/` feeds them seeded mutations, and `cargo xtask fuzz` libFuzzer's.

pub mod batches;
mod pair;
pub mod peers;
pub mod records;
pub mod wire;

use rand::{RngExt, rngs::SmallRng};

pub struct Target {
    pub name: &'static str,
    /// Makes a valid input.
    pub sample: fn(&mut SmallRng) -> Vec<u8>,
    /// Returns how many items the parser accepted.
    pub check: fn(&[u8]) -> usize,
}

pub const TARGETS: [Target; 4] = [
    Target { name: "wire", sample: wire::sample, check: wire::check },
    Target { name: "batches", sample: batches::sample, check: batches::check },
    Target { name: "records", sample: records::sample, check: records::check },
    Target { name: "peers", sample: peers::sample, check: peers::check },
];

/// What nsqd's frames need of nsqd.
mod data {
    pub struct DiskReport {
        pub pressure: nsq_partition::Pressure,
        pub backlog_limit: Option<u64>,
    }
}

pub fn random_bytes(random: &mut SmallRng, most: usize) -> Vec<u8> {
    (0..random.random_range(1..=most)).map(|_| random.random()).collect()
}

/// Puts a length in front of each piece, so that one input can hold several.
fn joined(pieces: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let framed = |piece: Vec<u8>| [&(piece.len() as u16).to_be_bytes()[..], &piece].concat();
    pieces.into_iter().flat_map(framed).collect()
}

fn pieces(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = input.split_first_chunk()?;
        let piece;
        (piece, input) = rest.split_at(rest.len().min(u16::from_be_bytes(*length).into()));
        Some(piece)
    })
}

//! The limits of this machine, on which some goals depend.

use std::{
    fmt,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    load::{Body, side_by_side},
    report::Figure,
    workload::SMALL_BODY_BYTES,
};

const ROUND_TRIPS: u32 = 10_000;
const SYNCS: u32 = 1000;
const LARGE_WRITES: u32 = 128;
const LARGE_WRITE_BYTES: usize = 2 << 20;

/// Times are means, since goals turn them into rates.
#[derive(Clone, Copy, Default)]
pub struct Machine {
    pub round_trip: Duration,
    pub sync: Duration,
    pub disk_bytes_a_second: f64,
}

impl Machine {
    pub fn measure(directory: &Path) -> Result<Self> {
        let large_write = append_and_sync(directory, LARGE_WRITE_BYTES, LARGE_WRITES)?;
        Ok(Self {
            round_trip: round_trip()?,
            sync: append_and_sync(directory, SMALL_BODY_BYTES, SYNCS)?,
            disk_bytes_a_second: LARGE_WRITE_BYTES as f64 / large_write.as_secs_f64(),
        })
    }
}

fn mean_time(count: u32, mut action: impl FnMut() -> std::io::Result<()>) -> Result<Duration> {
    let started = Instant::now();
    (0..count).try_for_each(|_| action())?;
    Ok(started.elapsed() / count)
}

fn round_trip() -> Result<Duration> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    let (mut server, _) = listener.accept()?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut bytes = [0; SMALL_BODY_BYTES];
    let echo = move || {
        mean_time(ROUND_TRIPS, || {
            server.read_exact(&mut bytes).and_then(|()| server.write_all(&bytes))
        })
    };
    let ask = move || {
        mean_time(ROUND_TRIPS, || {
            client.write_all(&bytes).and_then(|()| client.read_exact(&mut bytes))
        })
    };
    Ok(side_by_side(echo, ask)?.1)
}

fn append_and_sync(directory: &Path, length: usize, count: u32) -> Result<Duration> {
    let (mut file, bytes) = (tempfile::tempfile_in(directory)?, Body::random(length).numbered(0));
    rustix::fs::syncfs(&file)?;
    mean_time(count, || file.write_all(&bytes).and_then(|()| file.sync_data()))
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        write!(
            f,
            "This machine: {cores} cores; loopback round trip {}; append of 200 B and fdatasync {}; \
             synced appends of 2 MiB {}.",
            Figure::Time(self.round_trip),
            Figure::Time(self.sync),
            Figure::ByteRate(self.disk_bytes_a_second),
        )
    }
}

//! Publishing by the clock.

use std::{
    io::Write,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nsq_e2e::PATIENCE;
use rustix::io::ioctl_fionread;

use super::{Body, Replies};
use crate::wire::{Inbox, Link, Publishing, Received};

/// Publishes one message every `interval`, and returns when each was sent.
///
/// It never waits for an acknowledgement before the next publish, so a server that stalls
/// delays all the messages due meanwhile, not just one.
pub fn publish_paced(
    wire: &dyn Publishing,
    mut link: Link,
    body: &Body,
    count: usize,
    interval: Duration,
) -> Result<Vec<Instant>> {
    let mut request = wire.request(0, &body.0, 1);
    let (mut inbox, mut replies) = (Inbox::new(32 * 1024), Replies::default());
    let mut sent = Vec::with_capacity(count);
    let started = Instant::now();
    for serial in 0..count as u32 {
        thread::sleep((interval * serial).saturating_sub(started.elapsed()));
        // Replies are collected on the way, so that they cost no wake-up.
        if ioctl_fionread(&link.socket)? > 0 {
            inbox.receive(wire, &mut link, |frame| replies.note(wire, frame))?;
        }
        if std::mem::take(&mut replies.pong_due) {
            link.write_all(wire.pong())?;
        }
        Body::stamp(&mut request.bytes[request.bodies[0]..], serial.into());
        replies.awaited += 1;
        sent.push(Instant::now());
        link.write_all(&request.bytes)?;
    }
    while replies.awaited > 0 {
        let received = inbox.receive(wire, &mut link, |frame| replies.note(wire, frame))?;
        ensure!(received != Received::Nothing, "no publish was acknowledged for {PATIENCE:?}");
    }
    Ok(sent)
}

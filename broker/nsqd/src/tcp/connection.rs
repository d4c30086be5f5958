//! The life of one connection: it moves bytes between the socket and the session, and keeps time.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use nsq_protocol::{Decoder, ErrorCode, frame, identify::Upgrade};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{
    linger::Linger,
    session::{Errand, Progress, Session},
    socket::{Socket, Transfer},
};
use crate::{
    broker::Broker,
    capacity::{ALLOWANCE, Seat, Stalled},
};

/// A client is dropped when this heartbeat would be due and it has said nothing since the first.
const SILENT_HEARTBEATS: u32 = 3;
/// How often a client without heartbeats is looked at.
const TIDY_INTERVAL: Duration = Duration::from_secs(30);
/// How long consumers have to finish their messages when the broker stops.
const FINISH_GRACE: Duration = Duration::from_secs(3);
const FLUSH_LIMIT: Duration = Duration::from_secs(10);

struct Connection {
    socket: Socket,
    decoder: Decoder,
    session: Session,
    /// No more commands will be read.
    ended: bool,
}

pub(super) async fn run(broker: Arc<Broker>, stream: TcpStream, address: SocketAddr, _seat: Seat) {
    let mut connection = Connection {
        socket: Socket::new(stream, &broker.capacity),
        decoder: Decoder::default(),
        session: Session::new(broker.clone(), address),
        ended: false,
    };
    if let Err(error) = connection.serve(&broker).await {
        if !error.get_ref().is_some_and(|cause| cause.is::<Stalled>()) {
            return tracing::debug!(client = %address, %error, "a connection broke");
        }
        tracing::warn!(client = %address, %error, "dropped a client");
        if !connection.socket.output.is_empty() {
            return;
        }
        frame::put_error(&mut connection.socket.output, &ErrorCode::TooSlow.because(error));
    }
    drop(connection.session);
    Box::pin(connection.socket.close()).await;
}

impl Connection {
    async fn serve(&mut self, broker: &Broker) -> io::Result<()> {
        let mut stopping = pin!(broker.stopping.child_token().cancelled_owned());
        let mut interval = self.session.heartbeat();
        let mut beat = pin!(sleep(interval.unwrap_or(TIDY_INTERVAL)));
        let mut silent_beats = 0;
        let (mut linger, mut wrote) = (Linger::default(), false);
        loop {
            let hungry = self.run_commands(broker).await?;
            let limit = self.socket.output_limit();
            let (promised, wanted) = self.session.exchange(&mut self.socket.output, limit);
            self.socket.promise_output(promised, wanted);
            if wanted.is_some() && self.session.has_answered() {
                self.socket.trust_to_read();
            }
            if self.session.is_over(self.ended && hungry) {
                return Ok(());
            }
            if interval != self.session.heartbeat() && !self.session.is_leaving() {
                interval = self.session.heartbeat();
                beat.as_mut().reset(Instant::now() + interval.unwrap_or(TIDY_INTERVAL));
            }
            if std::mem::take(&mut wrote)
                && hungry
                && self.socket.output.is_empty()
                && !self.session.owes_replies()
            {
                linger.wait_for_answer(&self.socket.stream);
            }
            tokio::select! {
                biased;
                () = &mut beat => {
                    let waits_for_us = self.session.owes_replies() || self.socket.input.is_held_back();
                    silent_beats += u32::from(interval.is_some() && !waits_for_us);
                    if silent_beats >= SILENT_HEARTBEATS {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    if self.session.is_leaving() && !self.session.owes_replies() {
                        return Ok(());
                    }
                    if interval.is_some() {
                        frame::put_response(&mut self.socket.output, frame::HEARTBEAT);
                    }
                    self.socket.shrink();
                    beat.as_mut().reset(Instant::now() + interval.unwrap_or(TIDY_INTERVAL));
                }
                event = self.session.next_event() => self.session.handle(event, &mut self.socket.output),
                transfer = self.socket.transfer(hungry && !self.ended) => match transfer? {
                    Transfer::Wrote => wrote = true,
                    Transfer::Read => {
                        silent_beats = 0;
                        linger.heard();
                    }
                    Transfer::Room => {}
                    Transfer::Ended => self.ended = true,
                },
                () = &mut stopping, if !self.session.is_leaving() => {
                    self.session.leave();
                    beat.as_mut().reset(Instant::now() + FINISH_GRACE);
                }
            }
        }
    }

    /// Runs the commands that have come. Returns whether more could be run if they came.
    async fn run_commands(&mut self, broker: &Broker) -> io::Result<bool> {
        while self.socket.takes_replies() {
            let Socket { input, output, .. } = &mut self.socket;
            let (consumed, progress) = self.session.run(&mut self.decoder, &input.bytes, output);
            input.consume(consumed, self.session.unanswered_bytes());
            match progress {
                Progress::NeedsInput => {
                    if input.bytes.len() >= ALLOWANCE {
                        input.command_bytes = Decoder::declared_size(&input.bytes, &broker.limits);
                    }
                    return Ok(true);
                }
                Progress::Blocked => return Ok(false),
                Progress::Awaits(errand) => Box::pin(self.run_errand(*errand, broker)).await?,
            }
        }
        self.socket.input.consume(0, self.session.unanswered_bytes());
        Ok(false)
    }

    async fn run_errand(&mut self, errand: Errand, broker: &Broker) -> io::Result<()> {
        self.flush().await?;
        let out = &mut self.socket.output;
        match errand {
            Errand::Upgrade(upgrade) => self.upgrade(upgrade, broker).await?,
            Errand::Authenticate(secret) => {
                self.session.authenticate(secret, self.socket.stream.tls(), out).await
            }
            Errand::RenewGrants => self.session.renew_grants(self.socket.stream.tls()).await,
            Errand::Subscribe(interest, family) => {
                self.session.subscribe(interest, family, out).await
            }
            Errand::CreateTopic { topic, partition, headers } => {
                self.session.create_topic(&topic, partition, headers, out).await
            }
        }
        Ok(())
    }

    async fn upgrade(&mut self, upgrade: Upgrade, broker: &Broker) -> io::Result<()> {
        if let Some(tls) = broker.tls.as_ref().filter(|_| upgrade.tls) {
            self.socket.stream.secure(tls).await.inspect_err(|error| {
                tracing::warn!(client = %self.session.address, %error, "a TLS handshake failed")
            })?;
            self.session.note_tls(self.socket.stream.tls());
            frame::put_response(&mut self.socket.output, frame::OK);
            self.flush().await?;
        }
        if let Some(compression) = upgrade.compression {
            self.socket.compress(compression);
            frame::put_response(&mut self.socket.output, frame::OK);
        }
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        timeout(FLUSH_LIMIT, self.socket.flush()).await?
    }
}

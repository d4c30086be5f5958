//! `tail`.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use clap::Args;
use nsq_protocol::{ChannelName, MessageId, TopicName, frame::CLOSE_WAIT};
use tokio::time::{sleep, timeout};

use crate::{
    failure::Result,
    messages::{Message, Pages, Printer},
    moment::{FORMS, Moment},
    output::{self, Console},
    session::Session,
    settings::TopicSettings,
    wire::{Delivery, Frame, Role, not_a_broker},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Tail {
    topic: TopicName,
    /// Consume from this channel: what is printed is finished. Without it nothing is consumed
    #[arg(short, long)]
    channel: Option<ChannelName>,
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, conflicts_with = "channel")]
    #[arg(help = format!("Begin with stored messages: {FORMS}"))]
    since: Option<Moment>,
    /// Stop after this many messages
    #[arg(long, value_name = "N", alias = "limit")]
    count: Option<u64>,
    /// Stop when no message has come for this long
    #[arg(long, value_name = "TIME")]
    idle: Option<humantime::Duration>,
}

impl Tail {
    pub async fn run(self, session: &Session, console: &Console) -> Result<()> {
        let settings = TopicSettings::of(&session.api, &self.topic).await?;
        let printer = Printer::new(console.format);
        let channel = match &self.channel {
            Some(channel) => {
                if self.count.is_none() && !channel.is_ephemeral() && !io::stdout().is_terminal() {
                    console.confirm(format_args!(
                        "With no --count, all that the output takes is finished in {channel}, even \
                         what a reader such as `head` then drops. Go on?"
                    ))?;
                }
                if settings.channel(channel).is_none() && !channel.is_ephemeral() {
                    output::note(format_args!(
                        "Channel {channel} is new. It will keep messages until it is deleted."
                    ));
                }
                channel.to_string()
            }
            // An ephemeral channel would use up what a topic holds for its first durable one.
            None if self.since.is_some() || settings.channels.is_empty() => {
                return self.poll(session, printer).await;
            }
            None => format!("nsqctl-{:08x}#ephemeral", rand::random::<u32>()),
        };
        // A consumer that asks for headers must read an ordered topic one partition at a time.
        let headers = !printer.shows_only_bodies() && settings.ordered != Some(true);
        self.consume(session, printer, &channel, headers).await
    }

    fn idle_limit(&self) -> Duration {
        self.idle.map_or(Duration::MAX, Into::into)
    }

    fn announce(&self) {
        if io::stdout().is_terminal() {
            output::note(format_args!("Following {}. End with Ctrl-C.", self.topic));
        }
    }

    async fn poll(&self, session: &Session, mut printer: Printer) -> Result<()> {
        let call = session.api.get("/message/peek").with("topic", &self.topic);
        let mut pages = Pages::since(call, self.since.unwrap_or(Moment::End));
        let (mut left, mut last_came) = (self.count.unwrap_or(u64::MAX), Instant::now());
        self.announce();
        while left > 0 {
            let messages = pages.next(left).await?;
            messages.iter().try_for_each(|message| printer.message(message))?;
            printer.flush()?;
            left -= messages.len() as u64;
            if pages.more || !messages.is_empty() {
                last_came = Instant::now();
            } else if last_came.elapsed() >= self.idle_limit() {
                break;
            } else {
                sleep(POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    async fn consume(
        &self,
        session: &Session,
        mut printer: Printer,
        channel: &str,
        headers: bool,
    ) -> Result<()> {
        let mut connection = session.dialer().await?.dial(Role::Consumer { headers }).await?;
        connection.command(format_args!("SUB {} {channel}", self.topic));
        connection.response().await?;
        self.announce();
        let (mut left, mut last_came) = (self.count.unwrap_or(u64::MAX), Instant::now());
        let (mut ready, mut printed) = (0, Vec::<[u8; 16]>::new());
        loop {
            // Before the FINs make room: a message that is taken and not printed loses an attempt.
            if ready != left.min(connection.max_ready) {
                ready = left.min(connection.max_ready);
                connection.command(format_args!("RDY {ready}"));
            }
            printed.drain(..).for_each(|wire_id| connection.finish(&wire_id));
            let patience = self.idle_limit().saturating_sub(last_came.elapsed());
            if left == 0
                || timeout(patience, connection.exchange()).await.ok().transpose()?.is_none()
            {
                break;
            }
            while left > 0
                && let Some(Frame::Message(frame)) = connection.frame()?
            {
                let delivery = Delivery::parse(&frame, headers)?;
                match printer.shows_only_bodies() {
                    true => printer.body(delivery.body)?,
                    false => printer.message(&described(&delivery, headers)?)?,
                }
                printed.push(*delivery.wire_id);
                left -= 1;
            }
            // Only what has been written may be finished.
            printer.flush()?;
            if !printed.is_empty() {
                last_came = Instant::now();
            }
        }
        connection.command(format_args!("CLS"));
        while connection.response().await? != CLOSE_WAIT {}
        Ok(())
    }
}

fn described(delivery: &Delivery<'_>, binary_id: bool) -> Result<Message> {
    let both = u128::from_be_bytes(*delivery.wire_id);
    let (id, trace_id) = match binary_id {
        true => (MessageId::from_number((both >> 64) as u64), both as u64),
        false => (MessageId::from_hex(delivery.wire_id).ok_or_else(not_a_broker)?, 0),
    };
    let message = Message {
        id: id.to_string(),
        partition: id.partition(),
        sequence: id.sequence(),
        timestamp: delivery.timestamp,
        // As in `peek`, those that have failed.
        attempts: Some(delivery.attempts.saturating_sub(1).into()),
        trace_id: (trace_id != 0).then(|| trace_id.to_string()),
        header: delivery.header.map(|header| String::from_utf8_lossy(header).into()),
        ..Message::default()
    };
    Ok(message.with_body(delivery.body))
}

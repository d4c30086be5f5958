//! Reads a page of a partition's messages, and consumes nothing.

use std::{collections::VecDeque, ops::ControlFlow, sync::Arc};

use nsq_log::{Batch, Kind, Message, Offset, Position, Sequence};
use nsq_partition::{Outline, Refusal, Target};
use tokio::task::spawn_blocking;

use super::Host;
use crate::peer::{Page, Peek, PeekFrom, Peeked, Portable};

impl Host {
    pub(super) async fn peek(self: Arc<Self>, wanted: Peek) -> Result<Page, Refusal> {
        let from = match wanted.from {
            PeekFrom::Sequence(sequence) => sequence,
            PeekFrom::Time(time) => {
                let found = self.clone().find(Target::Time(time), |_, it| it.sequence).await?;
                found.unwrap_or_else(|end| end.sequence)
            }
            PeekFrom::End => self.look_up(Target::End)?.1.sequence,
            PeekFrom::Newest => {
                Sequence(self.look_up(Target::End)?.1.sequence - Sequence(wanted.limit as u64))
            }
        };
        let outline = self.act(|machine, _| machine.outline(wanted.channel, from, wanted.limit));
        let outline = outline.ok_or(Refusal::NotLeader)??;
        let (start, end) = self.look_up(Target::Sequence(outline.stretch.start))?;
        let page = spawn_blocking(move || self.read_page(&wanted, &outline, start, end)).await;
        page.ok().flatten().ok_or(Refusal::NotLeader)
    }

    /// `None` if the log could not be read.
    fn read_page(
        &self,
        wanted: &Peek,
        outline: &Outline,
        start: Offset,
        end: Position,
    ) -> Option<Page> {
        let stretch = outline.stretch.start..outline.stretch.end.min(end.sequence);
        // Those who follow a topic mostly ask at its end, which takes no reading.
        let start = if stretch.is_empty() { end.offset } else { start };
        let first = self.scan(start..end.offset, |batch, message| match message.sequence {
            sequence if sequence < stretch.start => ControlFlow::Continue(()),
            sequence => ControlFlow::Break(Position { sequence, offset: batch.header.offset }),
        })?;
        let first = first.unwrap_or(end);
        let mut sheet = Sheet { wanted, outline, messages: VecDeque::new(), bytes: 0 };
        let mut stopped_at = self.add_strays(&mut sheet, first.sequence)?;
        if stopped_at.is_none() {
            stopped_at =
                self.scan(first.offset..end.offset, |_, message| match message.sequence {
                    sequence if sequence < stretch.start => ControlFlow::Continue(()),
                    sequence if sequence >= stretch.end || sheet.is_full() => {
                        ControlFlow::Break(sequence)
                    }
                    _ => {
                        if outline.includes(message) {
                            sheet.add(message);
                        }
                        ControlFlow::Continue(())
                    }
                })?;
        }
        let (messages, next) = (sheet.messages.into(), stopped_at.unwrap_or(end.sequence));
        Some(Page { messages, next, more: next < end.sequence })
    }

    /// Adds the unfinished messages from before the stretch. Returns where a full sheet stopped it.
    fn add_strays(&self, sheet: &mut Sheet<'_>, before: Sequence) -> Option<Option<Sequence>> {
        let outline = sheet.outline;
        let mut strays = outline.unfinished.range(..before).peekable();
        while let Some(&(&first, unfinished)) = strays.peek() {
            let offset = unfinished.batch;
            let run = self.reader(offset)?.read(1).ok()??;
            let holds_messages =
                |it: &Batch<'_>| matches!(it.header.kind, Kind::Messages | Kind::Moved);
            for message in run.batches().take(1).filter(holds_messages).flat_map(|it| it.messages())
            {
                if strays.next_if(|(sequence, _)| **sequence == message.sequence).is_some() {
                    sheet.add(&message);
                    if sheet.is_full() {
                        return Some(Some(message.sequence + 1));
                    }
                }
            }
            // Damage may have taken it.
            strays.next_if(|(sequence, _)| **sequence == first);
        }
        Some(None)
    }
}

/// A page that is being filled.
struct Sheet<'a> {
    wanted: &'a Peek,
    outline: &'a Outline,
    messages: VecDeque<Peeked>,
    bytes: usize,
}

impl Sheet<'_> {
    /// For the newest messages, the oldest make room instead.
    fn is_full(&self) -> bool {
        self.wanted.from != PeekFrom::Newest
            && (self.messages.len() >= self.wanted.limit || self.bytes >= self.wanted.bytes)
    }

    fn add(&mut self, message: &Message<'_>) {
        while self.bytes >= self.wanted.bytes
            && let Some(oldest) = self.messages.pop_front()
        {
            self.bytes -= oldest.content.size();
        }
        let standing = self.wanted.channel.map(|_| self.outline.unfinished.get(&message.sequence));
        let max_body = self.wanted.max_body.unwrap_or(usize::MAX);
        let peeked = Peeked {
            sequence: message.sequence.0,
            timestamp: message.timestamp.0,
            attempts: standing.map(|it| it.map_or(0, |it| it.attempts)),
            body_bytes: Some(message.content.body.len()).filter(|bytes| *bytes > max_body),
            content: Portable::of(
                &message.content,
                standing.flatten().map_or(message.due(), |it| it.due),
                max_body,
            ),
        };
        self.bytes += peeked.content.size();
        self.messages.push_back(peeked);
    }
}

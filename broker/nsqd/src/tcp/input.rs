//! What a client has sent and no command has taken yet, within the broker's bound on such bytes.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};

use crate::capacity::{ALLOWANCE, Claim, Pool, Stalled};

pub(super) struct Input {
    pub bytes: BytesMut,
    /// The size of the buffer, which `bytes` forgets as it advances.
    allocated: usize,
    /// What has become publishes that await their answers.
    unanswered: usize,
    /// The most that the command at the start can take. It only counts past the allowance.
    pub command_bytes: usize,
    claim: Claim,
}

impl Input {
    pub fn new(pool: &Arc<Pool>) -> Self {
        let claim = Claim::new(pool);
        Self { bytes: BytesMut::new(), allocated: 0, unanswered: 0, command_bytes: 0, claim }
    }

    /// Commands have taken `count` bytes, and publishes of `unanswered` bytes are under way.
    #[inline]
    pub fn consume(&mut self, count: usize, unanswered: usize) {
        self.bytes.advance(count);
        let command_done = unanswered < self.unanswered || (count > 0 && unanswered == 0);
        self.claim.proven |= unanswered < self.unanswered;
        self.unanswered = unanswered;
        self.account();
        if command_done {
            self.claim.end_turn();
        }
    }

    fn account(&mut self) {
        let length = self.bytes.len();
        self.allocated = self.allocated.max(self.bytes.capacity());
        // A buffer with less in it does not outlast the task's turn.
        let spare = if length > ALLOWANCE { self.allocated - length } else { 0 };
        self.claim.hold(length + self.unanswered, spare);
    }

    /// How much may be read now. With publishes under way it relies on their answers to wake it.
    #[inline]
    pub fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<Result<usize, Stalled>> {
        if self.bytes.len() >= ALLOWANCE && self.unanswered == 0 {
            self.claim.reserve(self.command_bytes);
        }
        loop {
            match self.claim.room() {
                0 if self.unanswered > 0 => return Poll::Pending,
                0 => ready!(self.claim.poll_turn(context, self.command_bytes))?,
                room => {
                    self.claim.leave_queue();
                    return Poll::Ready(Ok(room));
                }
            }
            if self.claim.has_turn() {
                self.reallocate(self.command_bytes + ALLOWANCE);
            }
        }
    }

    pub fn received(&mut self, count: usize) {
        self.claim.moved(count);
        self.account();
    }

    /// Call when there was room and the client sent nothing.
    pub fn poll_stall(&mut self, context: &mut Context<'_>) -> Poll<Stalled> {
        self.account();
        match self.unanswered {
            0 => self.claim.poll_stall(context),
            _ => Poll::Pending,
        }
    }

    /// Whether the client's silence is our doing.
    pub fn is_held_back(&self) -> bool {
        self.claim.is_queued()
    }

    /// Nothing will be read for now.
    pub fn pause(&mut self) {
        self.claim.leave_queue();
    }

    /// Gives up a buffer of more than `worth_keeping` bytes that is nearly empty.
    #[inline]
    pub fn shed(&mut self, worth_keeping: usize) {
        if self.allocated > worth_keeping && self.bytes.len() <= ALLOWANCE && !self.is_filling() {
            self.reallocate(0);
        }
    }

    fn is_filling(&self) -> bool {
        self.claim.has_turn() && self.unanswered == 0
    }

    fn reallocate(&mut self, capacity: usize) {
        let mut fresh = BytesMut::with_capacity(capacity.max(self.bytes.len()));
        fresh.extend_from_slice(&self.bytes);
        (self.bytes, self.allocated) = (fresh, 0);
        self.account();
    }
}

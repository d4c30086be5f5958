//! A bound on the bytes that all connections hold in one direction.
//!
//! Each connection has an allowance, so small messages never wait and are never counted. Bytes
//! beyond it are counted after the fact, once for each read or write, until the pool is crowded.
//! Then a connection that needs more queues for a turn, which covers one whole message. Holders of
//! turns wait only for their clients, so the queue moves, and a client that holds it up is dropped.
//! Clients that have shown that they work have a queue of their own.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{AcquireError, OwnedSemaphorePermit, Semaphore},
    time::{Instant, Sleep, sleep},
};

pub const ALLOWANCE: usize = 16 << 10;

/// Time is counted in ticks, so that a pause of our own is not blamed on a client.
const TICK: Duration = Duration::from_millis(250);
/// A connection that has queued for this long is starving.
const STARVING_TICKS: u32 = 4;
/// How long a client may take to move an allowance, while another starves or the pool is crowded.
const STALL_TICKS_IF_STARVING: u32 = 8;
const STALL_TICKS_IF_CROWDED: u32 = 120;

pub struct Pool {
    /// Held beyond allowances and turns.
    counted: AtomicUsize,
    crowded_at: usize,
    /// For unproven clients, and for proven ones. Each has `turn_bytes`.
    turns: [Arc<Semaphore>; 2],
    turn_bytes: u32,
    starving: AtomicUsize,
}

impl Pool {
    pub fn new(bytes: u64) -> Arc<Self> {
        let turn_bytes = u32::try_from(bytes / 6).unwrap_or(u32::MAX);
        Arc::new(Self {
            counted: AtomicUsize::new(0),
            crowded_at: (bytes - 2 * u64::from(turn_bytes)) as usize,
            turns: [(); 2].map(|()| Arc::new(Semaphore::new(turn_bytes as usize))),
            turn_bytes,
            starving: AtomicUsize::new(0),
        })
    }

    fn is_crowded(&self) -> bool {
        self.counted.load(Relaxed) >= self.crowded_at
    }
}

#[derive(Debug, thiserror::Error)]
#[error("this client is too slow for the memory that it holds, which others are waiting for")]
pub struct Stalled;

impl From<Stalled> for io::Error {
    fn from(stalled: Stalled) -> Self {
        Self::new(io::ErrorKind::TimedOut, stalled)
    }
}

/// One connection's part of a pool.
pub struct Claim {
    pool: Arc<Pool>,
    /// The client has sent a whole request, or has answered a message.
    pub proven: bool,
    held: usize,
    spare: usize,
    counted: usize,
    /// Its size may exceed the permit's, if one message is larger than all turns together. One that
    /// was taken without queueing has no permit, and is counted instead.
    turn: Option<(usize, Option<OwnedSemaphorePermit>)>,
    place: Option<Place>,
    moved: usize,
    stalled_ticks: u32,
    timer: Option<Pin<Box<Sleep>>>,
}

/// A place in the queue for turns.
struct Place {
    pool: Arc<Pool>,
    bytes: usize,
    permit: BoxFuture<'static, Result<OwnedSemaphorePermit, AcquireError>>,
    ticks: u32,
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.ticks >= STARVING_TICKS {
            self.pool.starving.fetch_sub(1, Relaxed);
        }
    }
}

impl Claim {
    pub fn new(pool: &Arc<Pool>) -> Self {
        let (held, spare, counted, turn, place, moved, stalled_ticks, timer) = Default::default();
        let (pool, proven) = (pool.clone(), false);
        Self { pool, proven, held, spare, counted, turn, place, moved, stalled_ticks, timer }
    }

    /// The connection now holds these bytes, in buffers that have `spare` more.
    #[inline]
    pub fn hold(&mut self, bytes: usize, spare: usize) {
        (self.held, self.spare) = (bytes, spare);
        let reserved = if let Some((bytes, None)) = self.turn { bytes } else { 0 };
        let counted = reserved + (bytes + spare).saturating_sub(self.covered());
        if counted != self.counted {
            self.pool.counted.fetch_add(counted.wrapping_sub(self.counted), Relaxed);
            self.counted = counted;
        }
    }

    fn covered(&self) -> usize {
        ALLOWANCE + self.turn.as_ref().map_or(0, |(bytes, _)| *bytes)
    }

    /// The most that it may hold just now, if there is a most.
    #[inline]
    pub fn limit(&self) -> Option<usize> {
        self.pool.is_crowded().then(|| self.covered())
    }

    /// How much more it may take just now.
    #[inline]
    pub fn room(&self) -> usize {
        self.limit().map_or(usize::MAX, |limit| limit.saturating_sub(self.held))
    }

    /// Takes a turn of `bytes` at once, unless the pool is crowded. Otherwise the pool could fill
    /// with parts of messages, whose senders would all be queueing and none could be dropped.
    pub fn reserve(&mut self, bytes: usize) {
        if !self.has_turn() && !self.pool.is_crowded() {
            (self.turn, self.place, self.stalled_ticks) = (Some((bytes, None)), None, 0);
            self.hold(self.held, self.spare);
        }
    }

    pub fn has_turn(&self) -> bool {
        self.turn.is_some()
    }

    pub fn is_queued(&self) -> bool {
        self.place.is_some()
    }

    /// Gives up a turn, or a place in the queue for one.
    #[inline]
    pub fn end_turn(&mut self) {
        self.place = None;
        if self.turn.take().is_some() {
            self.hold(self.held, self.spare);
        }
    }

    /// A place that is not polled would take its turn and never use it.
    #[inline]
    pub fn leave_queue(&mut self) {
        self.place = None;
    }

    /// Waits for a turn of `bytes`, from the queue or because the pool is no longer crowded.
    pub fn poll_turn(
        &mut self,
        context: &mut Context<'_>,
        bytes: usize,
    ) -> Poll<Result<(), Stalled>> {
        if self.has_turn() {
            // The message is longer than it said. Queueing with a turn in hand could deadlock.
            return self.poll_stall(context).map(Err);
        }
        let ticked = self.tick(context);
        let (pool, queue) = (&self.pool, usize::from(self.proven));
        let place = self.place.get_or_insert_with(|| {
            let permits = bytes.min(pool.turn_bytes as usize) as u32;
            let permit = pool.turns[queue].clone().acquire_many_owned(permits).boxed();
            Place { pool: pool.clone(), bytes, permit, ticks: 0 }
        });
        place.ticks += u32::from(ticked);
        if ticked && place.ticks == STARVING_TICKS {
            pool.starving.fetch_add(1, Relaxed);
        }
        let permit = match place.permit.poll_unpin(context) {
            Poll::Ready(permit) => Some(permit.expect("it is never closed")),
            Poll::Pending if pool.is_crowded() => return Poll::Pending,
            Poll::Pending => None,
        };
        (self.turn, self.place, self.stalled_ticks) = (Some((place.bytes, permit)), None, 0);
        self.hold(self.held, self.spare);
        Poll::Ready(Ok(()))
    }

    /// The client has sent or taken these bytes.
    #[inline]
    pub fn moved(&mut self, bytes: usize) {
        self.moved += bytes;
        if self.moved >= ALLOWANCE {
            (self.moved, self.stalled_ticks) = (0, 0);
        }
    }

    /// Call while only the client can free what is held. It is ready once the client must go.
    #[inline]
    pub fn poll_stall(&mut self, context: &mut Context<'_>) -> Poll<Stalled> {
        if self.counted == 0 && !self.has_turn() {
            self.stalled_ticks = 0;
        } else if self.tick(context) {
            self.stalled_ticks = self.stalled_ticks.saturating_add(1);
            let starving = self.pool.starving.load(Relaxed) > 0;
            if (starving && self.stalled_ticks > STALL_TICKS_IF_STARVING)
                || (self.pool.is_crowded() && self.stalled_ticks > STALL_TICKS_IF_CROWDED)
            {
                return Poll::Ready(Stalled);
            }
        }
        Poll::Pending
    }

    /// Whether a tick has passed. Either way the task is woken for the next.
    fn tick(&mut self, context: &mut Context<'_>) -> bool {
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(TICK)));
        let mut ticked = false;
        while timer.poll_unpin(context).is_ready() {
            timer.as_mut().reset(Instant::now() + TICK);
            ticked = true;
        }
        ticked
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.end_turn();
        self.hold(0, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    const MIB: usize = 1 << 20;

    fn turn(claim: &mut Claim, bytes: usize) -> impl Future<Output = Result<(), Stalled>> {
        poll_fn(move |context| claim.poll_turn(context, bytes))
    }

    #[tokio::test]
    async fn a_crowded_pool_leaves_allowances_and_gives_turns_in_order() {
        let pool = Pool::new(3 * MIB as u64);
        let [mut hog, mut first, mut second] = [(); 3].map(|()| Claim::new(&pool));
        assert_eq!(first.room(), usize::MAX);
        // One byte more, which its own turn will cover, so the pool stays crowded.
        hog.hold(2 * MIB + 1, ALLOWANCE);
        assert_eq!((hog.room(), first.room()), (0, ALLOWANCE));

        turn(&mut first, 5 * MIB).await.unwrap();
        assert_eq!(first.room(), ALLOWANCE + 5 * MIB);
        hog.proven = true;
        assert!(turn(&mut hog, 1).now_or_never().is_some());
        assert!(turn(&mut second, 1).now_or_never().is_none());
        first.end_turn();
        turn(&mut second, 1).await.unwrap();

        drop(hog);
        let mut early = Claim::new(&pool);
        early.reserve(2 * MIB);
        assert_eq!((early.room(), first.room()), (ALLOWANCE + 2 * MIB, ALLOWANCE));
        drop(early);
        assert_eq!((pool.counted.load(Relaxed), first.room()), (0, usize::MAX));
    }

    #[tokio::test]
    async fn a_stalled_holder_must_go_once_another_starves() {
        let pool = Pool::new(3 * MIB as u64);
        let [mut hog, mut holder, mut waiter] = [(); 3].map(|()| Claim::new(&pool));
        hog.hold(3 * MIB, 0);
        turn(&mut holder, MIB).await.unwrap();
        let evict = async move { poll_fn(|context| holder.poll_stall(context)).await };
        let (Stalled, granted) = tokio::join!(evict, turn(&mut waiter, MIB));
        assert!(granted.is_ok() && waiter.has_turn());
        assert_eq!(pool.starving.load(Relaxed), 0);
    }
}

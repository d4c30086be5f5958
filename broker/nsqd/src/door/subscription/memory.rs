//! How many bytes a consumer may pull.
//!
//! A leader passes a pull's budget by at most one message, and keeps back one that is larger than
//! the pull allows. So the most that a pull can bring is known before it is sent.

/// How much is asked for at once, and how much may wait for the socket when more is asked for.
const ROUND_BYTES: usize = 256 << 10;
/// The least that is worth splitting a round for.
const LEAST_PULL_BYTES: usize = 16 << 10;
/// While memory is ample, messages up to this never need a second pull.
const USUAL_MESSAGE_BYTES: usize = 64 << 10;
/// The most that one consumer's pulls may bring, unless one message is larger.
const PROMISED_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub struct PullMemory {
    /// The most for the output and the pulls under way together. `None` while memory is ample.
    pub limit: Option<usize>,
    /// The most that the pulls under way can bring.
    pub promised: usize,
    /// The size of the message that the last pull left behind, or 0.
    pub(super) kept_back: usize,
    largest_seen: usize,
}

/// The bytes for each pull of one round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Round {
    pub pulls: u32,
    pub bytes: usize,
    pub largest_message: usize,
}

impl PullMemory {
    /// For up to `pulls` pulls, with `unsent` bytes of output. `None` if not even one fits.
    #[inline]
    pub(super) fn round(&self, pulls: u32, unsent: usize) -> Option<Round> {
        if pulls == 0 || unsent >= ROUND_BYTES {
            return None;
        }
        let (free, largest_message) = match self.limit {
            None => {
                let largest = self.largest_seen.max(USUAL_MESSAGE_BYTES);
                (PROMISED_BYTES.max(2 * largest).checked_sub(self.promised)?, largest)
            }
            Some(limit) => {
                let free = limit.checked_sub(unsent + self.promised)?;
                (free, self.kept_back.max(free / 2))
            }
        };
        let fitting = (free / (largest_message + LEAST_PULL_BYTES)).max(1);
        let pulls = fitting.min(ROUND_BYTES / LEAST_PULL_BYTES).min(pulls as usize);
        let bytes = (free / pulls).checked_sub(largest_message)?.min(ROUND_BYTES / pulls);
        (bytes > 0).then_some(Round { pulls: pulls as u32, bytes, largest_message })
    }

    /// A pull has been answered, and a message of `kept_back` bytes was too large for it.
    pub(super) fn answered(&mut self, kept_back: usize) {
        self.kept_back = kept_back;
        if kept_back > self.largest_seen {
            self.largest_seen = kept_back + kept_back / 8;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_never_brings_more_than_the_limit() {
        for limit in [0, 1, 100, 16 << 10, 1 << 20, 3 << 20] {
            for (kept_back, unsent) in [(0, 0), (0, 9000), (12_000, 0), (1 << 20, 0)] {
                let memory = PullMemory { limit: Some(limit), kept_back, ..PullMemory::default() };
                match memory.round(40, unsent) {
                    Some(Round { pulls, bytes, largest_message }) => {
                        assert!(unsent + pulls as usize * (bytes + largest_message) <= limit);
                        assert!(largest_message >= kept_back);
                    }
                    None => assert!(unsent + kept_back >= limit),
                }
            }
        }
    }
}

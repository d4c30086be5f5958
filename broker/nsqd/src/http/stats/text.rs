//! `/stats` for people.

use std::fmt::{self, Display, Formatter};

use super::{ChannelStats, ClientStats, Report, TopicStats};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "nsqd v{}\n\nHealth: {}\n", self.version, self.health)?;
        writeln!(f, "Topics:{}", if self.topics.is_empty() { " None" } else { "" })?;
        self.topics.iter().try_for_each(|topic| write!(f, "{topic}"))
    }
}

impl Display for TopicStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { topic_name, depth, backend_depth, message_count, .. } = self;
        writeln!(
            f,
            "   [{topic_name:15}] depth: {depth:<5} be-depth: {backend_depth:<5} msgs: {message_count}"
        )?;
        self.channels.iter().try_for_each(|channel| write!(f, "{channel}"))
    }
}

impl Display for ChannelStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let counts = &self.counts;
        writeln!(
            f,
            "      [{:25}] depth: {:<5} be-depth: {:<5} inflt: {:<4} def: {:<4} re-q: {:<5} timeout: {:<5} msgs: {}",
            self.channel_name,
            counts.depth,
            counts.backend_depth,
            counts.in_flight_count,
            counts.deferred_count,
            counts.requeue_count,
            counts.timeout_count,
            counts.message_count,
        )?;
        self.clients.iter().try_for_each(|client| write!(f, "{client}"))
    }
}

impl Display for ClientStats {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "        [{} {:21} {}] state: {} inflt: {:<4} rdy: {:<4} fin: {:<8} re-q: {:<8} msgs: {}",
            self.version,
            self.remote_address,
            self.user_agent.escape_debug(),
            self.state,
            self.in_flight_count,
            self.ready_count,
            self.finish_count,
            self.requeue_count,
            self.message_count,
        )
    }
}

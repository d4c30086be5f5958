//! The front door's refusals in each family's error codes.

use nsq_cluster::StoreError;
use nsq_protocol::{ErrorCode, Family, ProtocolError, PublishVerb, TopicName};

use crate::door::Refused;

pub(super) struct Fault {
    pub error: ProtocolError,
    /// The connection closes after it.
    pub fatal: bool,
}

impl Fault {
    pub fn passing(error: ProtocolError) -> Self {
        Self { error, fatal: false }
    }
}

impl From<ProtocolError> for Fault {
    fn from(error: ProtocolError) -> Self {
        Self { error, fatal: true }
    }
}

pub(super) fn misplaced(verb: &str, remark: &str) -> ProtocolError {
    ErrorCode::Invalid.because(format_args!("cannot {verb} in current state{remark}"))
}

/// Stock producers misread later replies unless the connection closes. The fork's carry on.
pub(super) fn publish_fault(refused: &Refused, verb: PublishVerb, family: Family) -> Fault {
    let code = code_for(refused, family).unwrap_or(verb.failure_code());
    Fault {
        error: code.because(format_args!("{} failed: {refused}", verb.as_str())),
        fatal: family == Family::Stock || code == ErrorCode::BadPartition,
    }
}

pub(super) fn writes_disabled(topic: &TopicName, verb: PublishVerb, family: Family) -> Fault {
    let fatal = family == Family::Stock;
    let code = if fatal { verb.failure_code() } else { ErrorCode::NotWritable };
    let why =
        format_args!("{} failed: /disable/write has stopped publishes to {topic}", verb.as_str());
    Fault { error: code.because(why), fatal }
}

pub(super) fn subscribe_fault(refused: &Refused, family: Family) -> Fault {
    let code = code_for(refused, family).unwrap_or(ErrorCode::SubFailed);
    let fatal = code != ErrorCode::BadPartition;
    Fault { error: code.because(format_args!("SUB failed: {refused}")), fatal }
}

/// `None` if the verb's own code for a failure will do.
fn code_for(refused: &Refused, family: Family) -> Option<ErrorCode> {
    Some(match refused {
        Refused::PartitionNeeded(_) => ErrorCode::BadPartition,
        _ if family == Family::Stock => return None,
        Refused::NoSuchTopic(_) | Refused::NoSuchPartition(..) => ErrorCode::TopicNotExist,
        Refused::NoSuchChannel(_) => ErrorCode::ChannelNotRegistered,
        Refused::NotLeader(..) => ErrorCode::NotLeader,
        Refused::Unavailable(_) | Refused::Store(StoreError::Unavailable(_)) => {
            ErrorCode::NotWritable
        }
        _ => return None,
    })
}

//! A point in time, in the ways that people type one.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{Timestamp, civil::DateTime};

pub const FORMS: &str = "-15m or \"15m ago\", RFC 3339 such as 2027-01-04T15:30:00+01:00, Unix \
                         seconds, start, or end";
/// A smaller number is more likely a date or a count of minutes than a time before 2001.
const LEAST_SECONDS: i64 = 1_000_000_000;
/// For clocks that differ.
const LEEWAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    At(Timestamp),
    End,
}

impl Moment {
    pub const START: Self = Self::At(Timestamp::UNIX_EPOCH);

    fn parse(text: &str, now: Timestamp) -> Result<Self, String> {
        let text = text.trim();
        let time = match text.to_ascii_lowercase().as_str() {
            "start" | "oldest" | "earliest" | "beginning" | "0" => return Ok(Self::START),
            "end" | "newest" | "latest" | "now" => return Ok(Self::End),
            _ => time(text, now)?,
        };
        // A channel that was moved there would skip all that it has.
        if time > now + LEEWAY {
            return Err(format!("{time} is in the future; for the end, write end"));
        }
        Ok(Self::At(time.max(Timestamp::UNIX_EPOCH)))
    }
}

fn time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let digits = text.strip_prefix('@').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    if let (Ok(seconds), Ok(_)) = (whole.parse::<i64>(), fraction.parse::<u64>()) {
        return match seconds {
            ..LEAST_SECONDS => Err(format!("{text} needs a unit, as in -15m; or write {FORMS}")),
            _ if seconds > 100 * LEAST_SECONDS => Err("a Unix time is in whole seconds".into()),
            _ => Timestamp::from_second(seconds).map_err(|error| error.to_string()),
        };
    }
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    if let Ok(local) = text.parse::<DateTime>() {
        return Err(format!("it names no time zone; write {local}Z for UTC, or {local}+01:00"));
    }
    let span = text.strip_prefix('-').or(text.strip_suffix("ago")).unwrap_or(text);
    if span.ends_with('M') {
        return Err("M may be minutes or months; write m, or d for days".into());
    }
    let span = humantime::parse_duration(span.trim()).map_err(|_| format!("write {FORMS}"))?;
    Ok(now.checked_sub(span).unwrap_or(Timestamp::UNIX_EPOCH))
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, Timestamp::now())
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::At(time) if time == Timestamp::UNIX_EPOCH => {
                f.write_str("the oldest retained message")
            }
            Self::At(time) => write!(f, "{time:.0}"),
            Self::End => f.write_str("the end"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, String> {
        Moment::parse(text, "2027-01-04T15:30:00Z".parse().unwrap()).map(|it| it.to_string())
    }

    #[test]
    fn one_time_can_be_typed_in_many_ways() {
        let spellings = [
            "-15m",
            "15m",
            "15 minutes ago",
            "-900s",
            "2027-01-04T15:15:00Z",
            "2027-01-04t16:15:00+01:00",
            "2027-01-04 10:15:00.250-05:00",
            "1799075700",
            "@1799075700",
            "1799075700.5",
        ];
        for text in spellings {
            assert_eq!(parse(text).as_deref(), Ok("2027-01-04T15:15:00Z"), "{text}");
        }
        assert_eq!(parse("-1h30m").unwrap(), "2027-01-04T14:00:00Z");
        assert_eq!(parse("-9000years"), parse("start"));
        assert_eq!(parse("NOW").unwrap(), "the end");
    }

    #[test]
    fn what_could_mean_two_things_is_refused_with_the_fix() {
        let cases = [
            ("2027-01-04 15:15", "2027-01-04T15:15:00Z"),
            ("2027-01-04", "time zone"),
            ("1799075700000", "whole seconds"),
            ("20270104", "unit"),
            ("-15", "unit"),
            ("-15M", "months"),
            ("2028-01-01T00:00:00Z", "future"),
            ("01/02/2027", "RFC 3339"),
            ("", "RFC 3339"),
        ];
        for (text, advice) in cases {
            assert!(parse(text).unwrap_err().contains(advice), "{text}: {:?}", parse(text));
        }
    }
}

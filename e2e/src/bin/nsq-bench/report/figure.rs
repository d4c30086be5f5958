use std::{fmt, time::Duration};

#[derive(Clone, Copy)]
pub enum Figure {
    /// Messages a second.
    Rate(f64),
    ByteRate(f64),
    Time(Duration),
    Bytes(u64),
    /// Of something that costs.
    Percent(f64),
    /// Of something that costs.
    Count(u64),
}

impl Figure {
    /// Higher is better, so that a ratio above 1 is always a win.
    pub(super) fn merit(self) -> f64 {
        match self {
            Self::Rate(rate) | Self::ByteRate(rate) => rate,
            Self::Time(time) => time.as_secs_f64().recip(),
            Self::Bytes(count) | Self::Count(count) => (count as f64).recip(),
            Self::Percent(share) => share.recip(),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Rate(rate) if rate >= 1e6 => write!(f, "{:.2}M", rate / 1e6),
            Self::Rate(rate) if rate >= 1e5 => write!(f, "{:.0}k", rate / 1e3),
            Self::Rate(rate) if rate >= 1e3 => write!(f, "{:.1}k", rate / 1e3),
            Self::Rate(rate) => write!(f, "{rate:.0}"),
            Self::ByteRate(rate) => write!(f, "{:.0} MB/s", rate / 1e6),
            Self::Time(time) => match time.as_secs_f64() * 1e6 {
                micros @ ..10.0 => write!(f, "{micros:.2} µs"),
                micros @ ..1e3 => write!(f, "{micros:.0} µs"),
                micros @ ..1e6 => write!(f, "{:.1} ms", micros / 1e3),
                micros => write!(f, "{:.2} s", micros / 1e6),
            },
            Self::Bytes(size) => match size as f64 / 1024.0 {
                kib @ ..1024.0 => write!(f, "{kib:.1} KiB"),
                kib => write!(f, "{:.1} MiB", kib / 1024.0),
            },
            Self::Percent(share) => write!(f, "{share:.1}%"),
            Self::Count(count) => write!(f, "{count}"),
        }
    }
}

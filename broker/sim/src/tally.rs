use std::ops::AddAssign;

macro_rules! tally {
    ($($field:ident,)*) => {
        /// What happened in some runs. It shows that the faults reach what they are meant to.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Tally {
            $(pub $field: u64,)*
        }

        impl Tally {
            pub fn counts(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($field), self.$field),)*]
            }
        }

        impl AddAssign for Tally {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }
    };
}

tally! {
    events,
    acknowledged,
    delivered,
    elections,
    salvages,
    late_swaps,
    moves,
    ring_writes,
    power_cuts,
    blackouts,
    failed_syncs,
    flipped_bits,
    lost_files,
    wiped_disks,
    renewed_copies,
    logs_with_gaps,
    trimmed_logs,
}

//! What neither NSQ has, and the faults that a log must survive.

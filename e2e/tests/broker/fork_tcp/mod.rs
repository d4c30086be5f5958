//! The TCP dialect of the youzan fork, in raw bytes.

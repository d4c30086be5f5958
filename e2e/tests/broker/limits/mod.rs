//! What a broker does when clients want more than it has.

mod counts;
mod descriptors;
mod memory;

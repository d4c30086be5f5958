//! The fork's HTTP APIs, and the routes that neither NSQ has.

mod channels;
mod examples;
mod lookup;
mod placement;
mod publishing;
mod settings;
mod stats;

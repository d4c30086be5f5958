use std::time::Duration;

/// What a server allows its clients.
#[derive(Clone, Debug)]
pub struct Limits {
    pub max_msg_size: usize,
    /// For MPUB, IDENTIFY and AUTH.
    pub max_body_size: usize,
    pub max_rdy_count: u32,
    pub msg_timeout: Duration,
    pub max_msg_timeout: Duration,
    pub max_req_timeout: Duration,
    pub max_heartbeat_interval: Duration,
    /// 0 for no limit.
    pub max_channel_consumers: u32,
    pub max_output_buffer_size: u32,
    pub max_output_buffer_timeout: Duration,
    pub snappy: bool,
    pub deflate: bool,
    pub max_deflate_level: u32,
}

#[cfg(test)]
pub(crate) const SMALL: Limits = Limits {
    max_msg_size: 10,
    max_body_size: 40,
    max_rdy_count: 2500,
    msg_timeout: Duration::from_secs(60),
    max_msg_timeout: Duration::from_secs(900),
    max_req_timeout: Duration::from_secs(3600),
    max_heartbeat_interval: Duration::from_secs(60),
    max_channel_consumers: 0,
    max_output_buffer_size: 65536,
    max_output_buffer_timeout: Duration::from_secs(30),
    snappy: true,
    deflate: true,
    max_deflate_level: 6,
};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use nsq_e2e::batch;

use super::{Frame, Publishing, Request, TOPIC, Wire};

/// nsqd's `/pub` and `/mpub`, on connections that are kept open.
pub struct NsqHttp;

impl Publishing for NsqHttp {
    fn request(&self, _connection: usize, body: &[u8], count: usize) -> Request {
        let (route, content) = match count {
            1 => ("pub?", body.to_vec()),
            _ => ("mpub?binary=true&", batch(&vec![body; count])),
        };
        let length = content.len();
        let head = format!(
            "POST /{route}topic={TOPIC} HTTP/1.1\r\nHost: nsqd\r\nContent-Length: {length}\r\n\r\n"
        );
        Request::ending_in([head.into_bytes(), content].concat(), count, body.len(), body.len())
    }

    fn is_acknowledgement(&self, reply: &[u8]) -> bool {
        reply == b"OK"
    }
}

impl Wire for NsqHttp {
    fn pong(&self) -> &'static [u8] {
        b""
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Frame<'a>, usize)>> {
        let Some(blank) = memmem::find(input, b"\r\n\r\n") else { return Ok(None) };
        let head = str::from_utf8(&input[..blank])?;
        ensure!(head.starts_with("HTTP/1.1 200"), "the server said {}", input.escape_ascii());
        let mut headers = head.lines().filter_map(|line| line.split_once(": "));
        let length = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
        let start = blank + 4;
        let end = start + length.context("a response has no length")?.1.parse::<usize>()?;
        Ok(input.get(start..end).map(|body| (Frame::Reply(body), end)))
    }
}

use anyhow::{Result, bail};
use nsq_e2e::{batch, with_body};

use super::{CHANNEL, CONSUMER_WINDOW, Frame, Request, TOPIC, Wire};

/// The protocol of stock NSQ clients.
pub struct Nsq;

impl Wire for Nsq {
    fn request(&self, _connection: usize, body: &[u8], count: usize) -> Request {
        let bytes = match count {
            1 => with_body(&format!("PUB {TOPIC}"), body),
            _ => with_body(&format!("MPUB {TOPIC}"), batch(&vec![body; count])),
        };
        // Either way the request ends in its bodies, each behind a length.
        let (last, stride) = (bytes.len() - body.len(), size_of::<u32>() + body.len());
        Request { bodies: (0..count).rev().map(|back| last - back * stride).collect(), bytes }
    }

    fn is_acknowledgement(&self, reply: &[u8]) -> bool {
        reply == b"OK"
    }

    fn subscribe(&self) -> Vec<u8> {
        format!("SUB {TOPIC} {CHANNEL}\nRDY {CONSUMER_WINDOW}\n").into()
    }

    fn finish(&self, receipt: &[u8], output: &mut Vec<u8>) {
        output.extend_from_slice(b"FIN ");
        output.extend_from_slice(receipt);
        output.push(b'\n');
    }

    fn pong(&self) -> &'static [u8] {
        b"NOP\n"
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Result<Option<(Frame<'a>, usize)>> {
        let Some((size, rest)) = input.split_first_chunk() else { return Ok(None) };
        let Some(bytes) = rest.get(..u32::from_be_bytes(*size) as usize) else { return Ok(None) };
        let frame = match bytes {
            [0, 0, 0, 2, message @ ..] if message.len() >= 26 => {
                Frame::Message { receipt: &message[10..26], body: &message[26..] }
            }
            b"\0\0\0\0_heartbeat_" => Frame::Ping,
            [0, 0, 0, 0, reply @ ..] => Frame::Reply(reply),
            _ => bail!("the server said {}", bytes.escape_ascii()),
        };
        Ok(Some((frame, size.len() + bytes.len())))
    }
}

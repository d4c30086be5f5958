//! Input that is a file or a pipe, and its lines, however an editor has ended them.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use crate::failure::{Failure, Kind, Result};

const BUFFER_BYTES: usize = 256 << 10;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub struct Input {
    pub name: String,
    reader: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    /// Of the last line that was read, from 1.
    pub number: u64,
    most_bytes: u64,
}

impl Input {
    /// `-` is standard input. No line, or whole, may be over `most_bytes`.
    pub fn open(path: &Path, most_bytes: u64) -> Result<Self> {
        if path == "-" {
            return Ok(Self::new("standard input".into(), Box::new(io::stdin()), most_bytes));
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| unreadable(&name, error))?;
        Ok(Self::new(name, Box::new(file), most_bytes))
    }

    fn new(name: String, source: Box<dyn Read + Send>, most_bytes: u64) -> Self {
        let reader = BufReader::with_capacity(BUFFER_BYTES, source);
        Self { name, reader, line: Vec::new(), number: 0, most_bytes }
    }

    /// Whether reading another line may have to wait.
    pub fn may_wait(&self) -> bool {
        !self.reader.buffer().contains(&b'\n')
    }

    /// The next line, without its ending. It may be empty.
    pub fn line(&mut self) -> Result<Option<&[u8]>> {
        self.line.clear();
        let read = (&mut self.reader).take(self.most_bytes + 1).read_until(b'\n', &mut self.line);
        self.number += 1;
        if self.checked(read)? == 0 {
            return Ok(None);
        }
        let mut line = &self.line[..];
        if self.number == 1 {
            if UTF16_MARKS.iter().any(|mark| line.starts_with(mark)) {
                let why = format_args!("{} is in UTF-16, so its lines cannot be found", self.name);
                return Err(Kind::Failed.because(why).hint("save it as UTF-8"));
            }
            line = line.strip_prefix(UTF8_MARK).unwrap_or(line);
        }
        line = line.strip_suffix(b"\n").unwrap_or(line);
        Ok(Some(line.strip_suffix(b"\r").unwrap_or(line)))
    }

    /// All of it, unchanged.
    pub fn whole(mut self) -> Result<Vec<u8>> {
        let read = (&mut self.reader).take(self.most_bytes + 1).read_to_end(&mut self.line);
        self.checked(read).map(|_| self.line)
    }

    fn checked(&self, read: io::Result<usize>) -> Result<usize> {
        match read.map_err(|error| unreadable(&self.name, error))? {
            bytes if bytes as u64 > self.most_bytes => {
                let why = format_args!("a message in it is over {} MiB", self.most_bytes >> 20);
                Err(unreadable(&self.name, why))
            }
            bytes => Ok(bytes),
        }
    }
}

fn unreadable(name: &str, error: impl std::fmt::Display) -> Failure {
    Failure::io(format_args!("cannot read {name}"), error)
}

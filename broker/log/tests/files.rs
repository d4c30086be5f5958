//! The log on a real file system.

use std::{fs, path::PathBuf, time::Duration};

use nsq_log::*;
use tempfile::TempDir;

struct Fixture {
    directory: TempDir,
    log: Log,
    next: Sequence,
}

impl Fixture {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let log = Inspection::of(directory.path(), None).unwrap().open().unwrap();
        Self { directory, log, next: Sequence(1) }
    }

    fn header(&self, count: usize, starts_segment: bool) -> Header {
        Header {
            offset: self.log.end(),
            epoch: Epoch(1),
            first_sequence: self.next,
            count: count as u32,
            timestamp: Timestamp(self.next.0),
            kind: Kind::Messages,
            starts_segment,
            has_delays: false,
            has_unique_keys: false,
        }
    }

    fn append(&mut self, bodies: &[&str], starts_segment: bool) -> Offset {
        let (mut payload, mut bytes) = (Vec::new(), Vec::new());
        for body in bodies {
            Content { body: body.as_bytes(), ..Content::default() }.put(&mut payload);
        }
        let header = self.header(bodies.len(), starts_segment);
        header.put(&payload, &mut bytes);
        self.log.append(&Run::fresh(header.offset, bytes)).unwrap();
        self.next = header.next_sequence();
        header.offset
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> =
            fs::read_dir(&self.directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    /// Returns where damage was found.
    fn reopen(&mut self, suspect: Option<Offset>) -> Option<Offset> {
        let inspection = Inspection::of(self.directory.path(), suspect).unwrap();
        let damaged_at = inspection.damaged_at();
        self.log = inspection.open().unwrap();
        damaged_at
    }

    fn read(&self) -> Result<String, LogError> {
        let mut bodies = Vec::new();
        for segment in self.log.segments() {
            let mut reader = self.log.reader(segment.start)?.unwrap();
            while let Some(run) = reader.read(64)? {
                let messages = run.batches().flat_map(|batch| batch.messages());
                bodies.extend(
                    messages.map(|message| String::from_utf8(message.content.body.into()).unwrap()),
                );
            }
        }
        Ok(bodies.join(" "))
    }
}

#[test]
fn a_write_cut_short_at_any_byte_is_dropped_whole() {
    for starts_segment in [false, true] {
        let mut fixture = Fixture::new();
        fixture.append(&["a", "b"], true);
        fixture.log.sync().unwrap();
        let before =
            if starts_segment { 0 } else { fs::metadata(&fixture.files()[0]).unwrap().len() };
        fixture.append(&["c", "d", "e"], starts_segment);
        let path = fixture.files().pop().unwrap();
        let whole = fs::read(&path).unwrap();
        for cut in before as usize..whole.len() {
            fs::write(&path, &whole[..cut]).unwrap();
            assert_eq!(fixture.reopen(None), None);
            assert_eq!(fixture.read().unwrap(), "a b", "cut at {cut}");
        }
        fixture.append(&["f"], false);
        fixture.reopen(None);
        assert_eq!(fixture.read().unwrap(), "a b f");
    }
}

#[test]
fn a_flipped_bit_costs_only_its_own_batch_and_is_reported() {
    let mut fixture = Fixture::new();
    fixture.append(&["a"], true);
    let middle = fixture.append(&["b"], false);
    let last = fixture.append(&["c"], false);
    let path = fixture.files().remove(0);
    let whole = fs::read(&path).unwrap();
    for byte in middle.0..last.0 {
        let mut flipped = whole.clone();
        flipped[16 + byte as usize] ^= 0x10;
        fs::write(&path, flipped).unwrap();
        assert!(
            matches!(fixture.read(), Err(LogError::Damaged { offset, .. }) if offset == middle)
        );
        assert_eq!(fixture.reopen(None), Some(middle));
        assert_eq!(fixture.read().unwrap(), "a c");
        assert_eq!(fixture.reopen(None), None);
    }
}

#[test]
fn damage_in_a_sealed_segment_is_found_on_reading_and_bridged() {
    let mut fixture = Fixture::new();
    fixture.append(&["a"], true);
    let damaged = fixture.append(&["b"], false);
    fixture.append(&["c"], true);
    fixture.log.sync().unwrap();
    let path = fixture.files().remove(0);
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_eq!(fixture.reopen(None), None);
    assert!(fixture.read().is_err());
    assert_eq!(fixture.reopen(Some(damaged)), Some(damaged));
    assert_eq!(fixture.read().unwrap(), "a c");
}

#[test]
fn a_missing_file_is_reported_and_the_rest_is_kept() {
    for (missing, rest) in [(1, "a c"), (2, "a b")] {
        let mut fixture = Fixture::new();
        let starts = ["a", "b", "c"].map(|body| fixture.append(&[body], true));
        fixture.log.sync().unwrap();
        fs::remove_file(&fixture.files()[missing]).unwrap();
        assert_eq!(fixture.reopen(None), Some(starts[missing]));
        assert_eq!(fixture.read().unwrap(), rest);
    }
}

#[test]
fn a_log_can_be_cut_back_into_a_sealed_segment_and_trimmed() {
    let mut fixture = Fixture::new();
    fixture.append(&["a"], true);
    let second = fixture.append(&["b"], true);
    let cut = fixture.append(&["c"], false);
    fixture.append(&["d"], true);
    let stale = fixture.log.begin_sync().unwrap();
    fixture.log.cut(cut).unwrap();
    fixture.append(&["e"], false);
    fixture.log.finish_sync(stale.run().unwrap()).unwrap();
    assert_eq!(fixture.log.synced(), cut);
    fixture.log.trim(second).unwrap().run().unwrap();
    assert!(fixture.log.trim(fixture.log.end()).is_none());
    assert_eq!(fixture.reopen(None), None);
    assert_eq!(fixture.read().unwrap(), "b e");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut fixture = Fixture::new();
    fixture.append(&["a"], true);
    let path = fixture.files().remove(0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = 2;
    let checksum = crc_fast::crc32_iscsi(&bytes[..12]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, &bytes).unwrap();
    let error = Inspection::of(fixture.directory.path(), None).unwrap_err();
    assert!(matches!(error, LogError::NewerFormat { version: 2, .. }));
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

#[test]
fn a_moved_message_keeps_all_its_fields() {
    let content = Content {
        delay: Duration::from_secs(5),
        trace_id: Some(9),
        unique_key: Some(&[7; 16]),
        header: Some(b"{}"),
        body: b"body",
    };
    let message = Message {
        sequence: Sequence(77),
        timestamp: Timestamp(3),
        offset: Offset(52),
        stored_bytes: 60,
        content,
    };
    let (mut payload, mut bytes) = (Vec::new(), Vec::new());
    message.put_moved(&mut payload);
    Header { kind: Kind::Moved, ..Fixture::new().header(0, false) }.put(&payload, &mut bytes);
    let run = Run::checked(Offset(0), bytes.into());
    assert_eq!(run.batches().flat_map(|batch| batch.messages()).collect::<Vec<_>>(), [message]);
    assert_eq!(message.due(), Some(Timestamp(5_000_000_003)));
}

//! The ring on a real file system. A power cut is played by putting files back as they were synced.

use std::{fs, path::PathBuf};

use nsq_log::*;
use tempfile::TempDir;

const KEY: RingKey = RingKey { directory: 7, cuts: 0 };
const PAGE: usize = 4096;

struct Fixture {
    root: TempDir,
    log: Log,
    ring: Ring,
    holds: Vec<Hold>,
    synced_files: Vec<(PathBuf, Vec<u8>)>,
}

impl Fixture {
    /// A log whose first message, `a`, is synced, and a ring of so many pages.
    fn new(pages: usize) -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("log")).unwrap();
        let log = Inspection::of(&root.path().join("log"), None).unwrap().open().unwrap();
        let ring = Ring::create(&root.path().join("ring"), (pages * PAGE) as u64).unwrap();
        let mut fixture = Self { root, log, ring, holds: Vec::new(), synced_files: Vec::new() };
        fixture.append('a', 1, true);
        fixture.sync();
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn sync(&mut self) {
        self.log.sync().unwrap();
        self.holds.clear();
        let paths = fs::read_dir(self.path("log")).unwrap().map(|entry| entry.unwrap().path());
        self.synced_files = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    }

    /// Returns whether the ring took it.
    fn append(&mut self, letter: char, length: usize, starts_segment: bool) -> bool {
        let (mut payload, mut bytes) = (Vec::new(), Vec::new());
        Content { body: &vec![letter as u8; length], ..Content::default() }.put(&mut payload);
        let header = Header {
            offset: self.log.end(),
            epoch: Epoch(1),
            first_sequence: Sequence(letter as u64),
            count: 1,
            timestamp: Timestamp(1),
            kind: Kind::Messages,
            starts_segment,
            has_delays: false,
            has_unique_keys: false,
        };
        header.put(&payload, &mut bytes);
        let run = Run::fresh(header.offset, bytes);
        self.log.append(&run).unwrap();
        let hold = self.ring.write([(KEY, &run)].into_iter()).unwrap();
        hold.map(|hold| self.holds.push(hold)).is_some()
    }

    /// The first letter of each message, and whether the ring was found damaged.
    fn after_power_cut(&self, key: RingKey) -> (String, bool) {
        let directory = self.path("log");
        fs::remove_dir_all(&directory).unwrap();
        fs::create_dir(&directory).unwrap();
        self.synced_files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        let contents = RingContents::read(&self.path("ring")).unwrap();
        contents.restore(key, &directory).unwrap();
        let (log, mut letters) =
            (Inspection::of(&directory, None).unwrap().open().unwrap(), String::new());
        for segment in log.segments() {
            let mut reader = log.reader(segment.start).unwrap().unwrap();
            while let Some(run) = reader.read(SCAN_BYTES).unwrap() {
                let messages = run.batches().flat_map(|batch| batch.messages());
                letters.extend(messages.map(|message| message.content.body[0] as char));
            }
        }
        (letters, contents.damaged)
    }
}

#[test]
fn what_the_ring_took_comes_back_with_its_files_and_only_under_its_key() {
    let mut fixture = Fixture::new(64);
    for (letter, length, starts_segment) in [('b', 9, false), ('c', 9000, true), ('d', 1, false)] {
        assert!(fixture.append(letter, length, starts_segment));
    }
    assert_eq!(fixture.after_power_cut(KEY), ("abcd".into(), false));
    assert_eq!(fixture.after_power_cut(RingKey { cuts: 1, ..KEY }), ("a".into(), false));
}

#[test]
fn a_full_ring_refuses_until_it_is_let_go_and_then_wraps() {
    let mut fixture = Fixture::new(8);
    let taken = ['b', 'c', 'd'].map(|letter| fixture.append(letter, 2 * PAGE, false));
    assert_eq!(taken, [true, true, false]);
    fixture.sync();
    assert!(!fixture.ring.is_held());
    assert!(fixture.append('e', 2 * PAGE, false) && fixture.append('f', 2 * PAGE, false));
    assert_eq!(fs::metadata(fixture.path("ring")).unwrap().len(), 8 * PAGE as u64);
    assert_eq!(fixture.after_power_cut(KEY), ("abcdef".into(), false));
}

#[test]
fn trimmed_segments_do_not_come_back() {
    let mut fixture = Fixture::new(64);
    fixture.append('b', 1, true);
    let kept = fixture.log.end();
    fixture.append('c', 1, true);
    fixture.sync();
    fixture.log.trim(kept).unwrap().run().unwrap();
    fixture.sync();
    fixture.append('d', 1, false);
    assert_eq!(fixture.after_power_cut(KEY), ("cd".into(), false));
}

#[test]
fn a_torn_last_write_is_dropped_but_any_other_loss_is_damage() {
    let mut fixture = Fixture::new(64);
    fixture.append('b', 1, false);
    fixture.append('c', 2 * PAGE, false);
    let whole = fs::read(fixture.path("ring")).unwrap();
    let outcome = |change: &dyn Fn(&mut [u8])| {
        let mut bytes = whole.clone();
        change(&mut bytes);
        fs::write(fixture.path("ring"), bytes).unwrap();
        fixture.after_power_cut(KEY)
    };
    for page in 2..5 {
        assert_eq!(outcome(&|bytes| bytes[page * PAGE..][..PAGE].fill(0)), ("ab".into(), false));
        assert_eq!(outcome(&|bytes| bytes[page * PAGE + 9] ^= 1), ("ab".into(), true));
    }
    assert_eq!(outcome(&|bytes| bytes[PAGE..][..PAGE].fill(0)), ("ac".into(), true));
}

#[test]
fn a_newer_ring_is_refused() {
    let fixture = Fixture::new(64);
    let mut bytes = fs::read(fixture.path("ring")).unwrap();
    bytes[4] = 2;
    let checksum = crc_fast::crc32_iscsi(&bytes[4..PAGE]);
    bytes[..4].copy_from_slice(&checksum.to_le_bytes());
    fs::write(fixture.path("ring"), bytes).unwrap();
    let error = RingContents::read(&fixture.path("ring")).unwrap_err();
    assert!(matches!(error, LogError::NewerFormat { version: 2, .. }));
}

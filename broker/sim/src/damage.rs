//! Flipped bits and missing files. With replicas they cost nothing. A lone broker loses the
//! messages that were hit, and must serve the rest.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use nsq_cluster::PartitionId;
use nsq_log::{Offset, Run, fs};
use rand::{RngExt, seq::IndexedRandom};

use crate::{
    oracle::{Id, id_of},
    world::{World, note},
};

const PREAMBLE_BYTES: usize = 16;

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log" || extension == "open")
        && path.parent().is_some_and(|directory| directory.extension().is_none())
}

impl World {
    pub fn flip_bit(&mut self, broker: usize) {
        let mut files = self.brokers[broker].disk.files();
        let with_ring = self.brokers.len() > 1;
        files.retain(|(path, size)| {
            *size > 0 && (is_segment(path) || (with_ring && path.ends_with("ring")))
        });
        let Some((path, size)) = files.choose(&mut self.random) else { return };
        let (position, bit) = (self.random.random_range(0..*size), self.random.random_range(0..8));
        if self.may_lose(broker) || self.may_lose_alone(path, position..position + 1) {
            note!(self, "byte {position} of {} is spoilt", path.display());
            self.tally.flipped_bits += 1;
            self.brokers[broker].disk.flip(path, position, bit);
        }
    }

    pub fn lose_file(&mut self, broker: usize) {
        let mut files = self.brokers[broker].disk.files();
        files.retain(|(path, _)| is_segment(path));
        let Some((path, size)) = files.choose(&mut self.random) else { return };
        // While a segment is still being completed, nothing shows that another had followed it.
        let is_open = |(other, _): &&(PathBuf, usize)| {
            other.parent() == path.parent() && other.extension().unwrap() == "open"
        };
        if files.iter().filter(is_open).count() == 1
            && (self.may_lose(broker) || self.may_lose_alone(path, 0..*size))
        {
            note!(self, "{} is removed", path.display());
            self.tally.lost_files += 1;
            self.kill(broker, None);
            self.brokers[broker].disk.lose(path);
            self.brokers[broker].vouched.clear();
        }
    }

    /// Once in a run, stops a lone broker and forgives it the batches that touch `bytes` of a file.
    fn may_lose_alone(&mut self, path: &Path, bytes: Range<usize>) -> bool {
        // While it is down, some of a file's messages may be in the ring alone.
        if self.brokers.len() > 1
            || self.life(0).is_none()
            || self.tally.flipped_bits + self.tally.lost_files > 0
        {
            return false;
        }
        let name = |path: &Path| Some(path.file_stem()?.to_str()?.to_owned());
        let directory = name(path.parent().unwrap()).unwrap();
        let (topic, index) = directory.split_once('-').unwrap();
        let id = PartitionId { topic: topic.parse().unwrap(), index: index.parse().unwrap() };
        let start = Offset(name(path).unwrap().parse().unwrap());
        self.brokers[0].disk.mount();
        let file = fs::read(path).unwrap();
        let run =
            Run::checked(start, file.get(PREAMBLE_BYTES..).unwrap_or_default().to_vec().into());
        let is_whole = PREAMBLE_BYTES + run.bytes().len() == file.len();
        if !is_whole {
            return false;
        }
        let position = |offset| PREAMBLE_BYTES + (offset - start) as usize;
        let hit = run.batches().filter(|it| {
            position(it.header.offset) < bytes.end && position(it.end()) > bytes.start
        });
        let lost: Vec<Id> =
            hit.flat_map(|it| it.messages()).map(|it| id_of(it.content.body)).collect();
        self.oracle.forgive(id, &lost);
        // Without its only file, a log starts again from the first number.
        let siblings =
            fs::list(path.parent().unwrap()).unwrap().into_iter().filter(|it| is_segment(it));
        let goes_on = siblings.count() > 1 || bytes.len() < file.len();
        self.oracle.forgive_tail(id, |message| goes_on && !lost.contains(&message));
        self.kill(0, None);
        self.brokers[0].vouched.clear();
        true
    }
}

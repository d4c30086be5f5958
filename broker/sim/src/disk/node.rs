//! Files and directories that know what they show, and what a power cut would leave of them.

use std::{collections::BTreeMap, ffi::OsString};

use rand::{RngExt, rngs::SmallRng, seq::IndexedRandom};

/// What a disk writes whole. The first is for the simulation's batches, which are very small.
const SECTOR_BYTES: [usize; 3] = [64, 512, 4096];

/// What a power cut does to changes that were not synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    All,
    /// Each file and directory keeps some of its first changes. The last write may be cut short.
    Tails,
    /// Any sector of a write and any change to a directory may be missing.
    Scattered,
}

#[derive(Debug)]
pub enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(position, bytes) => write(file, *position, bytes),
            Self::Resize(size) => file.resize(*size, 0),
        }
    }
}

fn write(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    if !bytes.is_empty() {
        let end = position + bytes.len();
        file.resize(file.len().max(end), 0);
        file[position..end].copy_from_slice(bytes);
    }
}

#[derive(Debug, Default)]
pub struct File {
    pub shown: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    /// The first byte that the medium has spoilt, until it is cut off.
    pub spoilt_at: Option<usize>,
}

impl File {
    pub fn change(&mut self, change: Change) {
        change.apply(&mut self.shown);
        self.spoilt_at.take_if(|at| *at >= self.shown.len());
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }

    /// As Linux does: the writes that failed are still shown, and no later sync tries them again.
    pub fn fail_sync(&mut self, random: &mut SmallRng) {
        self.unsynced.retain(|change| matches!(change, Change::Resize(_)) || random.random());
    }

    /// Forgets what is only shown, and neither durable nor waiting to be.
    pub fn evict(&mut self) {
        let size = self.shown.len();
        self.shown.clone_from(&self.durable);
        self.unsynced.iter().for_each(|change| change.apply(&mut self.shown));
        self.shown.resize(size, 0);
    }

    pub fn flip(&mut self, position: usize, bit: u8) {
        for bytes in [&mut self.shown, &mut self.durable] {
            bytes.get_mut(position).into_iter().for_each(|byte| *byte ^= 1 << bit);
        }
        self.spoilt_at = Some(self.spoilt_at.map_or(position, |at| at.min(position)));
    }

    pub fn cut_power(&mut self, loss: Loss, random: &mut SmallRng) {
        let changes = std::mem::take(&mut self.unsynced);
        let sector = *SECTOR_BYTES.choose(random).unwrap();
        match loss {
            Loss::All => {}
            Loss::Tails => {
                let (kept, lost) = changes.split_at(random.random_range(0..=changes.len()));
                kept.iter().for_each(|change| change.apply(&mut self.durable));
                if let Some(Change::Write(position, bytes)) = lost.first() {
                    let end = position + random.random_range(0..=bytes.len());
                    let torn = &bytes[..(end - end % sector).saturating_sub(*position)];
                    write(&mut self.durable, *position, torn);
                }
            }
            Loss::Scattered => {
                changes.iter().for_each(|change| self.scatter(change, sector, random))
            }
        }
        self.shown.clone_from(&self.durable);
    }

    fn scatter(&mut self, change: &Change, sector: usize, random: &mut SmallRng) {
        match change {
            Change::Write(position, bytes) => {
                let (head, rest) = bytes.split_at(bytes.len().min(sector - position % sector));
                let mut at = *position;
                for part in [head].into_iter().chain(rest.chunks(sector)) {
                    if random.random_bool(0.6) {
                        write(&mut self.durable, at, part);
                    }
                    at += part.len();
                }
            }
            Change::Resize(_) if random.random() => change.apply(&mut self.durable),
            Change::Resize(_) => {}
        }
    }
}

/// What one call did to a directory: each name now leads to a node, or to none.
pub type Links = Vec<(OsString, Option<usize>)>;

#[derive(Debug, Default)]
pub struct Directory {
    pub shown: BTreeMap<OsString, usize>,
    durable: BTreeMap<OsString, usize>,
    unsynced: Vec<Links>,
}

fn link(entries: &mut BTreeMap<OsString, usize>, links: &Links) {
    for (name, node) in links {
        match node {
            Some(node) => entries.insert(name.clone(), *node),
            None => entries.remove(name),
        };
    }
}

impl Directory {
    pub fn change(&mut self, links: Links) {
        link(&mut self.shown, &links);
        self.unsynced.push(links);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|links| link(&mut self.durable, &links));
    }

    pub fn cut_power(&mut self, loss: Loss, random: &mut SmallRng) {
        let mut lost: Vec<OsString> = Vec::new();
        for links in std::mem::take(&mut self.unsynced) {
            let may_last = match loss {
                Loss::All => false,
                Loss::Tails => lost.is_empty(),
                // Changes to one name keep their order.
                Loss::Scattered => links.iter().all(|(name, _)| !lost.contains(name)),
            };
            match may_last && random.random_bool(0.6) {
                true => link(&mut self.durable, &links),
                false => lost.extend(links.into_iter().map(|(name, _)| name)),
            }
        }
        self.shown.clone_from(&self.durable);
    }
}

//! `copy.json`: what a replica's files can vouch for.
//!
//! The in-sync set names a copy by its id. Whenever the files may have lost something the id
//! changes, durably and before any repair, so they can never pass for the copy that was named.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use nsq_cluster::{CopyId, TopicName};
use nsq_log::{Offset, RingKey, fs, sync_directory};
use serde::{Deserialize, Serialize};

use super::{At, DataError, random_id, record};

const FILE_NAME: &str = "copy.json";

/// Differs after every restart of the machine. Where the kernel has none, every start counts as one.
static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .map_or_else(|_| format!("{:032x}", rand::random::<u128>()), |id| id.trim().to_owned())
});

fn boot_id() -> String {
    fs::on_mounted(|system| system.boot_id()).unwrap_or_else(|| BOOT_ID.clone())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct CopyRecord {
    /// For people who look at the files.
    topic: TopicName,
    id: CopyId,
    /// Set while data may be acknowledged before it is synced.
    unsynced_in_boot: Option<String>,
    damaged_at: Option<Offset>,
    /// Rises before bytes are dropped or repaired, so that the ring does not bring them back.
    #[serde(default)]
    cuts: u64,
}

#[derive(Debug)]
pub struct CopyFile {
    path: PathBuf,
    record: CopyRecord,
    /// It was made just now.
    pub is_new: bool,
}

impl CopyFile {
    /// `None` if the directory has no readable record.
    pub fn find(directory: &Path) -> Result<Option<Self>, DataError> {
        let path = directory.join(FILE_NAME);
        match record::read(&path) {
            Err(error @ DataError::Unreadable { .. }) => {
                tracing::error!(%error, "this copy starts anew");
                Ok(None)
            }
            found => Ok(found?.map(|record| Self { path, record, is_new: false })),
        }
    }

    /// Makes the directory if there is none.
    pub fn open(directory: &Path, topic: &TopicName) -> Result<Self, DataError> {
        let Some(mut file) = Self::find(directory)? else { return Self::create(directory, topic) };
        if file.record.unsynced_in_boot.as_ref().is_some_and(|boot| *boot != boot_id()) {
            tracing::warn!(%topic, "the machine restarted while this copy held unsynced messages");
            file.change(|record| {
                record.id.generation += 1;
                record.unsynced_in_boot = None;
            })?;
        }
        Ok(file)
    }

    fn create(directory: &Path, topic: &TopicName) -> Result<Self, DataError> {
        let id = CopyId { directory: random_id(), generation: 0 };
        let record = CopyRecord {
            topic: topic.clone(),
            id,
            unsynced_in_boot: None,
            damaged_at: None,
            cuts: 0,
        };
        let path = directory.join(FILE_NAME);
        fs::create_dir_all(directory).at(directory)?;
        sync_directory(&directory.join(".."))?;
        record::write(&path, &record)?;
        Ok(Self { path, record, is_new: true })
    }

    pub fn id(&self) -> CopyId {
        self.record.id
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().expect("a file is in a directory")
    }

    pub fn ring_key(&self) -> RingKey {
        RingKey { directory: self.record.id.directory, cuts: self.record.cuts }
    }

    /// Call only while the log holds no part of the ring.
    pub fn change_ring_key(&mut self) -> Result<(), DataError> {
        self.change(|record| record.cuts += 1)
    }

    pub fn damaged_at(&self) -> Option<Offset> {
        self.record.damaged_at
    }

    pub fn note_damage(&mut self, at: Offset) -> Result<(), DataError> {
        self.change(|record| {
            record.id.generation += 1;
            record.damaged_at = Some(record.damaged_at.map_or(at, |known| known.min(at)));
        })
    }

    pub fn forget_damage(&mut self) -> Result<(), DataError> {
        self.change(|record| record.damaged_at = None)
    }

    /// Call with `true` before acknowledging unsynced data, and with `false` only after a full sync.
    pub fn set_unsynced(&mut self, unsynced: bool) -> Result<(), DataError> {
        self.change(|record| record.unsynced_in_boot = unsynced.then(boot_id))
    }

    fn change(&mut self, change: impl FnOnce(&mut CopyRecord)) -> Result<(), DataError> {
        let mut changed = self.record.clone();
        change(&mut changed);
        if changed != self.record {
            record::write(&self.path, &changed)?;
            self.record = changed;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn open(directory: &Path) -> CopyFile {
        CopyFile::open(directory, &"orders".parse().unwrap()).unwrap()
    }

    fn reboot(directory: &Path) {
        let path = directory.join("copy.json");
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(&*BOOT_ID, "old")).unwrap();
    }

    #[test]
    fn only_a_reboot_with_unsynced_data_makes_another_copy_of_the_same_files() {
        let directory = tempfile::tempdir().unwrap();
        let first = open(directory.path()).id();
        reboot(directory.path());
        open(directory.path()).set_unsynced(true).unwrap();
        assert_eq!(open(directory.path()).id(), first);

        reboot(directory.path());
        assert_eq!(open(directory.path()).id(), CopyId { generation: 1, ..first });
        assert_eq!(open(directory.path()).id(), CopyId { generation: 1, ..first });
    }

    #[test]
    fn an_unreadable_record_vouches_for_nothing_and_a_newer_one_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let (first, path) = (open(directory.path()).id(), directory.path().join("copy.json"));
        fs::write(&path, "{\"format\":1,").unwrap();
        assert_ne!(open(directory.path()).id().directory, first.directory);

        fs::write(&path, "{\"format\":2}").unwrap();
        let refusal = CopyFile::open(directory.path(), &"orders".parse().unwrap()).unwrap_err();
        assert!(refusal.to_string().contains("format version 2"), "{refusal}");
        assert_eq!(fs::read_to_string(&path).unwrap(), "{\"format\":2}");
    }
}

//! The data directory.
//!
//! ```text
//! lock                          held by the running broker
//! identity.json                 the cluster and the node that the files belong to
//! metadata                      a lone broker's topics and channels
//! metadata-copy                 a clustered broker's copy of what etcd holds
//! ring                          the latest appends of all replicas, while the broker runs
//! partitions/<topic id>-<n>/    one replica: copy.json and its segment files
//! ```

mod ahead;
mod belonging;
mod cache;
mod copy;
mod error;
mod local_log;
mod record;
mod space;

use std::{
    fs::TryLockError,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use nsq_cluster::{BrokerId, PartitionId};
use nsq_log::{
    Offset, Ring, RingContents,
    fs::{self, File, Mode},
    sync_directory,
};
use serde::{Deserialize, Serialize};

pub use self::{
    ahead::RingJob,
    error::DataError,
    local_log::{Chore, Done, LocalLog},
    space::{DiskReport, Space},
};
use self::{copy::CopyFile, error::At};

/// A replica is renamed to this before it is removed, so that no crash leaves half of one.
const DELETED: &str = "deleted";

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Identity {
    cluster_uid: String,
    node_name: BrokerId,
}

#[derive(Debug)]
pub struct DataDirectory {
    root: PathBuf,
    pub ring: Arc<Path>,
    _lock: File,
}

impl DataDirectory {
    pub fn lock(root: &Path) -> Result<Self, DataError> {
        let partitions = root.join("partitions");
        // A first start may have made the directories and ended before it synced them.
        if fs::list(&partitions).is_err() || fs::read(&root.join("identity.json")).is_err() {
            fs::create_dir_all(&partitions).at(root)?;
            sync_directory(root)?;
            sync_directory(&root.join(".."))?;
        }
        let lock = File::open(&root.join("lock"), Mode::Replace).at(root)?;
        match lock.try_lock() {
            Ok(()) => {
                Ok(Self { root: root.to_owned(), ring: root.join("ring").into(), _lock: lock })
            }
            Err(TryLockError::WouldBlock) => Err(DataError::InUse(root.to_owned())),
            Err(TryLockError::Error(error)) => Err(error).at(root),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn metadata_file(&self) -> PathBuf {
        self.root.join("metadata")
    }

    /// Ties the files to one node of one cluster. Any other would misread what they promise.
    pub fn claim(&self, cluster_uid: &str, node_name: &BrokerId) -> Result<(), DataError> {
        let path = self.root.join("identity.json");
        let ours = Identity { cluster_uid: cluster_uid.into(), node_name: node_name.clone() };
        match record::read::<Identity>(&path)? {
            Some(found) if found == ours => Ok(()),
            Some(Identity { cluster_uid, node_name }) if !self.replicas()?.is_empty() => {
                let found = format!("node {node_name} of cluster {cluster_uid}");
                let ours = format!("node {} of cluster {}", ours.node_name, ours.cluster_uid);
                Err(DataError::Foreign { path: self.root.clone(), found, ours })
            }
            _ => record::write(&path, &ours),
        }
    }

    /// Gives the logs back what only the ring may have, and starts an empty one of this size.
    pub fn renew_ring(&self, bytes: u64) -> Result<Ring, DataError> {
        let contents = RingContents::read(&self.ring)?;
        if contents.damaged {
            tracing::error!(path = %self.ring.display(), "the ring is damaged, so any replica here may lack its latest messages");
        }
        for partition in if contents.is_empty() { Vec::new() } else { self.replicas()? } {
            let Some(mut copy) = CopyFile::find(&self.replica_path(partition))? else { continue };
            if contents.damaged || contents.would_hide_damage(copy.ring_key(), copy.directory())? {
                copy.note_damage(Offset(u64::MAX))?;
            }
            contents.restore(copy.ring_key(), copy.directory())?;
        }
        Ok(Ring::create(&self.ring, bytes)?)
    }

    pub fn replica_path(&self, partition: PartitionId) -> PathBuf {
        self.root.join("partitions").join(partition.to_string())
    }

    /// The replicas on disk. Finishes deletions that a crash interrupted.
    pub fn replicas(&self) -> Result<Vec<PartitionId>, DataError> {
        let partitions = self.root.join("partitions");
        let mut found = Vec::new();
        for path in fs::list(&partitions).at(&partitions)? {
            if path.extension().is_some_and(|extension| extension == DELETED) {
                fs::remove_dir_all(&path).at(&path)?;
            }
            found.extend(partition_at(&path));
        }
        Ok(found)
    }

    pub fn delete_replica(&self, partition: PartitionId) -> Result<(), DataError> {
        let path = self.replica_path(partition);
        let deleted = path.with_extension(format!("{:x}.{DELETED}", random_id()));
        match fs::rename(&path, &deleted) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            renamed => renamed.at(&path)?,
        }
        sync_directory(&self.root.join("partitions"))?;
        fs::remove_dir_all(&deleted).at(&deleted)
    }
}

fn random_id() -> u64 {
    fs::on_mounted(|system| system.random_id()).unwrap_or_else(rand::random)
}

fn partition_at(path: &Path) -> Option<PartitionId> {
    let (topic, index) = path.file_name()?.to_str()?.split_once('-')?;
    Some(PartitionId { topic: topic.parse().ok()?, index: index.parse().ok()? })
}

//! Which cluster the files belong to, for a broker whose etcd may have lost its data.

use std::path::PathBuf;

use super::{DataDirectory, DataError, Identity, record};

impl DataDirectory {
    pub fn metadata_copy_file(&self) -> PathBuf {
        self.root.join("metadata-copy")
    }

    /// `None` if there are no replicas.
    pub fn cluster_of_replicas(&self) -> Result<Option<String>, DataError> {
        let identity = record::read::<Identity>(&self.root.join("identity.json"))?;
        let has_replicas = !self.replicas()?.is_empty();
        Ok(identity.filter(|_| has_replicas).map(|identity| identity.cluster_uid))
    }

    /// A recovery has made the files' cluster part of this one.
    pub fn pass_to(&self, cluster_uid: &str) -> Result<(), DataError> {
        let path = self.root.join("identity.json");
        let Some(old) = record::read::<Identity>(&path)? else { return Ok(()) };
        record::write(&path, &Identity { cluster_uid: cluster_uid.into(), ..old })
    }
}

//! The thread that writes the ring. All that comes during one sync shares the next.

use std::sync::{Arc, Weak, mpsc};

use foldhash::HashMap;
use nsq_cluster::PartitionId;
use nsq_log::{Hold, Ring};
use parking_lot::RwLock;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Host;
use crate::{data::RingJob, meters::METERS};

struct Request {
    host: Arc<Host>,
    job: RingJob,
    /// A life waits for its jobs.
    _life: TaskTrackerToken,
}

#[derive(Default)]
pub(super) struct RingWriter(RwLock<Option<mpsc::Sender<Request>>>);

impl RingWriter {
    /// The thread gives the ring back when it is stopped.
    pub fn start(&self, ring: Ring) -> JoinHandle<Ring> {
        let (sender, requests) = mpsc::channel();
        *self.0.write() = Some(sender);
        spawn_blocking(move || keep_writing(ring, &requests))
    }

    pub fn submit(&self, host: &Arc<Host>, job: RingJob) {
        let request = Request { host: host.clone(), job, _life: host.disk_threads.token() };
        let sent = self.0.read().as_ref().and_then(|requests| requests.send(request).ok());
        sent.expect("the ring outlives the replicas");
    }

    pub fn stop(&self) {
        *self.0.write() = None;
    }
}

fn keep_writing(mut ring: Ring, requests: &mpsc::Receiver<Request>) -> Ring {
    let (mut group, mut stretch) = (Vec::new(), Stretch::default());
    while let Ok(first) = requests.recv() {
        let mut bytes = 0;
        for request in std::iter::once(first).chain(requests.try_iter()) {
            bytes += request.job.runs.iter().map(|run| run.bytes().len()).sum::<usize>();
            group.push(request);
            if bytes >= ring.write_bytes() {
                break;
            }
        }
        let runs = group.iter().flat_map(|it| it.job.runs.iter().map(|run| (it.job.key, run)));
        let hold = METERS.time_sync(|| ring.write(runs)).unwrap_or_else(|error| {
            tracing::error!(%error, "from now on each partition syncs its own file");
            None
        });
        for Request { host, .. } in &group {
            host.finish_ring_job(hold.clone());
        }
        stretch.note(hold, &group);
        group.clear();
    }
    ring
}

/// Who has written to the latest stretch. When it ends they sync their own files, which frees it.
#[derive(Default)]
struct Stretch {
    hold: Option<Hold>,
    writers: HashMap<PartitionId, Weak<Host>>,
}

impl Stretch {
    fn note(&mut self, hold: Option<Hold>, group: &[Request]) {
        if hold != self.hold {
            self.hold = hold;
            let writers = self.writers.drain().filter_map(|(_, host)| host.upgrade());
            writers.for_each(|host| host.sync_soon());
        }
        self.writers.extend(group.iter().map(|it| (it.host.id, Arc::downgrade(&it.host))));
    }
}

//! Following the partitions' states through another broker while etcd is out of reach.
//!
//! One request at a time is open on a link. It is answered when there is news, and the answer
//! prompts the next, so an outage that all brokers share causes no traffic.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use nsq_cluster::{Hearsay, Revision};

use super::{Link, frame::Body};

impl Link {
    pub(super) fn ask_for_states_if_cut_off(&self) {
        let store = &self.broker.store;
        if store.is_cut_off() && !self.awaits_states.swap(true, Relaxed) {
            self.send(Body::StatesWanted(store.view().revision.0));
        }
    }

    pub(super) async fn tell_states(self: Arc<Self>, after: Revision) {
        let news = self.closed.run_until_cancelled(self.broker.store.states_after(after)).await;
        news.into_iter().for_each(|hearsay| self.send(Body::States(hearsay)));
    }

    pub(super) fn states_received(&self, hearsay: Hearsay) {
        let up_to = hearsay.up_to();
        match self.broker.store.overhear(hearsay) {
            true => self.send(Body::StatesWanted(up_to.0)),
            false => self.awaits_states.store(false, Relaxed),
        }
    }
}

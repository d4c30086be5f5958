//! A broker's ring, written as nsqd's thread writes it: all that comes during one sync shares the next.

use nsq_data::RingJob;
use nsq_log::{Hold, Ring};

use crate::{
    broker::ProcessEvent,
    world::{Place, World},
};

pub struct RingWriter {
    ring: Ring,
    waiting: Vec<(Place, RingJob)>,
    /// Who has a part in the last write, and has not been told of its outcome.
    written: Option<(Vec<Place>, Option<Hold>)>,
    /// Who has written to the latest stretch.
    stretch: (Vec<Place>, Option<Hold>),
    busy: bool,
}

impl RingWriter {
    pub fn new(ring: Ring) -> Self {
        Self { ring, waiting: Vec::new(), written: None, stretch: Default::default(), busy: false }
    }

    pub fn into_ring(self) -> Ring {
        self.ring
    }

    fn write(&mut self, jobs: &[(Place, RingJob)]) -> Option<Hold> {
        let runs = jobs.iter().flat_map(|(_, job)| job.runs.iter().map(|run| (job.key, run)));
        self.ring.write(runs).ok().flatten()
    }

    /// The outcome of the job of a replica that is closing, if it has one.
    pub fn wait_for(&mut self, place: Place) -> Option<Option<Hold>> {
        if let Some(job) = self.waiting.extract_if(.., |(owner, _)| *owner == place).last() {
            return Some(self.write(&[job]));
        }
        self.written.clone().filter(|(places, _)| places.contains(&place)).map(|(_, hold)| hold)
    }
}

impl World {
    pub fn submit(&mut self, place: Place, job: RingJob) {
        let writer = &mut self.process(place.broker).ring;
        writer.waiting.push((place, job));
        if !std::mem::replace(&mut writer.busy, true) {
            self.step_ring_soon(place.broker);
        }
    }

    fn step_ring_soon(&mut self, broker: usize) {
        let delay = self.disk_latency(broker);
        self.tell(delay, broker, ProcessEvent::Ring);
    }

    pub fn step_ring(&mut self, broker: usize) {
        self.brokers[broker].disk.mount();
        let writer = &mut self.process(broker).ring;
        match writer.written.clone() {
            Some((places, hold)) => self.report_write(broker, places, hold),
            None if writer.waiting.is_empty() => {}
            None => {
                let jobs = std::mem::take(&mut writer.waiting);
                let hold = writer.write(&jobs);
                writer.written = Some((jobs.into_iter().map(|(place, _)| place).collect(), hold));
                self.tally.ring_writes += 1;
                self.die_if_halted(broker);
            }
        }
        if let Some(writer) = self.brokers[broker].process.as_mut().map(|it| &mut it.ring) {
            writer.busy = writer.written.is_some() || !writer.waiting.is_empty();
            if writer.busy {
                self.step_ring_soon(broker);
            }
        }
    }

    fn report_write(&mut self, broker: usize, places: Vec<Place>, hold: Option<Hold>) {
        let RingWriter { stretch: (writers, latest), written, .. } = &mut self.process(broker).ring;
        let ended = std::mem::replace(latest, hold.clone()) != hold;
        let hurried = if ended { std::mem::take(writers) } else { Vec::new() };
        writers.retain(|place| !places.contains(place));
        writers.extend(&places);
        *written = None;
        for place in places {
            self.act(place, |machine, _| machine.storage().finish_ring_job(hold.clone()));
        }
        for place in hurried {
            self.act(place, |machine, _| machine.storage().sync_soon());
        }
    }
}

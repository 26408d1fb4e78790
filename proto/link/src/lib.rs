//! The link between a coordinator and a worker. It outlives its streams: each frame arrives once and in order for as
//! long as both keep the lease.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hectare_model::{Call, Order, ProviderSetup, SetupId, Task, TaskId};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{CopyOrder, Frame, Load};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;

/// Tasks travel in an encoding that has no versions, so both ends must be built from the same types. Two builds may
/// have the same release number and differ in those, so a checksum of their source follows it.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("ENCODING_CHECKSUM"));

/// The times that both ends of a link keep to. They follow from the worker's lease, which the coordinator chooses and
/// tells the worker when it joins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    lease: Duration,
}

impl Timing {
    pub const DEFAULT_LEASE_SECONDS: u32 = 15;

    /// Zero, which is what a record from before the lease was a setting holds, stands for the default.
    pub fn from_lease_seconds(seconds: u32) -> Timing {
        let seconds = if seconds == 0 { Timing::DEFAULT_LEASE_SECONDS } else { seconds };
        Timing { lease: Duration::from_secs(seconds.into()) }
    }

    pub fn lease_seconds(self) -> u32 {
        self.lease.as_secs() as u32
    }

    /// After this long without a frame, a worker starts nothing new and asks its providers to stop.
    pub fn lease(self) -> Duration {
        self.lease
    }

    /// This long after its lease, a worker kills its providers. Only then may the coordinator give their work to another.
    pub fn grace(self) -> Duration {
        self.lease / 3
    }

    /// After this long without a frame, either end drops the stream.
    pub fn silence(self) -> Duration {
        self.lease * 2 / 5
    }

    /// Each end sends a frame this often.
    pub fn heartbeat(self) -> Duration {
        self.lease / 15
    }
}

impl Default for Timing {
    fn default() -> Timing {
        Timing::from_lease_seconds(Timing::DEFAULT_LEASE_SECONDS)
    }
}

/// After this long a worker gives up a copy of a state, or a look at one.
pub fn copy_time_limit(order: &CopyOrder) -> Duration {
    match &order.snapshot {
        // A second for every 100 kB, since the snapshot is compressed and the copy is not.
        Some(snapshot) => Duration::from_secs(30 + snapshot.file.len() as u64 / 100_000),
        None => Duration::from_secs(15),
    }
}

/// One end of a link.
#[derive(Default)]
pub struct LinkEnd {
    stream: Option<UnboundedSender<Frame>>,
    sent: u64,
    unacknowledged: VecDeque<Frame>,
    received: u64,
}

impl LinkEnd {
    pub fn send(&mut self, run: &str, body: Body) {
        self.sent += 1;
        let frame =
            Frame { sequence: self.sent, acknowledged: self.received, run: run.into(), body: Some(body), load: None };
        self.transmit(frame.clone());
        self.unacknowledged.push_back(frame);
    }

    pub fn beat(&self, load: Option<Load>) {
        self.transmit(Frame { acknowledged: self.received, load, ..Frame::default() });
    }

    /// Gives the frame's run and body, unless it is a heartbeat or has been seen before.
    pub fn accept(&mut self, frame: Frame) -> Option<(String, Body)> {
        let settled = self.unacknowledged.partition_point(|kept| kept.sequence <= frame.acknowledged);
        self.unacknowledged.drain(..settled);
        if frame.sequence != self.received + 1 {
            return None;
        }
        self.received += 1;
        Some((frame.run, frame.body?))
    }

    /// Goes on over a new stream, starting with all that the other end may have missed.
    pub fn attach(&mut self, stream: UnboundedSender<Frame>) {
        self.stream = Some(stream);
        self.unacknowledged.iter().for_each(|frame| self.transmit(frame.clone()));
    }

    pub fn detach(&mut self) {
        self.stream = None;
    }

    pub fn is_attached(&self) -> bool {
        self.stream.is_some()
    }

    /// How many frames the other end has not acknowledged.
    pub fn backlog(&self) -> usize {
        self.unacknowledged.len()
    }

    fn transmit(&self, frame: Frame) {
        // A broken stream shows on its reading side.
        if let Some(stream) = &self.stream {
            let _ = stream.send(frame);
        }
    }
}

/// An order as it travels, with each provider setup sent only once between releases.
#[derive(Serialize, Deserialize)]
pub enum PackedOrder {
    Tasks { setups: Vec<Arc<ProviderSetup>>, tasks: Vec<(TaskId, SetupId, Call)> },
    Stop,
    Release,
    Forget(Vec<TaskId>),
}

#[derive(Default)]
pub struct Packer(FxHashSet<SetupId>);

#[derive(Default)]
pub struct Unpacker(FxHashMap<SetupId, Arc<ProviderSetup>>);

impl Packer {
    pub fn pack(&mut self, order: Order) -> PackedOrder {
        match order {
            Order::Tasks(tasks) => PackedOrder::Tasks {
                setups: tasks.iter().map(|task| &task.setup).filter(|setup| self.0.insert(setup.id)).cloned().collect(),
                tasks: tasks.into_iter().map(|task| (task.id, task.setup.id, task.call)).collect(),
            },
            Order::Stop => PackedOrder::Stop,
            Order::Forget(tasks) => PackedOrder::Forget(tasks),
            Order::Release => {
                self.0.clear();
                PackedOrder::Release
            }
        }
    }
}

impl Unpacker {
    /// Gives none if a task names a setup that never came.
    pub fn unpack(&mut self, packed: PackedOrder) -> Option<Order> {
        match packed {
            PackedOrder::Tasks { setups, tasks } => {
                self.0.extend(setups.into_iter().map(|setup| (setup.id, setup)));
                let task = |(id, setup, call)| Some(Task { id, setup: self.0.get(&setup)?.clone(), call });
                tasks.into_iter().map(task).collect::<Option<_>>().map(Order::Tasks)
            }
            PackedOrder::Forget(tasks) => Some(Order::Forget(tasks)),
            PackedOrder::Stop => Some(Order::Stop),
            PackedOrder::Release => {
                self.0.clear();
                Some(Order::Release)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use hectare_model::ProviderRelease;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[test]
    fn frames_arrive_once_and_in_order_across_a_broken_stream() {
        let mut sender = LinkEnd::default();
        let mut receiver = LinkEnd::default();
        let (stream, mut first) = unbounded_channel();
        sender.attach(stream);
        ["a", "b"].into_iter().for_each(|run| sender.send(run, Body::Close(Default::default())));
        assert_eq!(receiver.accept(first.try_recv().unwrap()).unwrap().0, "a");
        sender.detach();
        sender.send("c", Body::Close(Default::default()));

        let (stream, mut second) = unbounded_channel();
        let (back, mut answers) = unbounded_channel();
        sender.attach(stream);
        let arrived = std::iter::from_fn(|| second.try_recv().ok()).filter_map(|frame| receiver.accept(frame));
        assert_eq!(arrived.map(|(run, _)| run).collect::<Vec<_>>(), ["b", "c"]);

        receiver.attach(back);
        receiver.beat(None);
        assert!(sender.accept(answers.try_recv().unwrap()).is_none());
        assert_eq!(sender.backlog(), 0);
    }

    #[test]
    fn a_record_without_a_lease_stands_for_the_times_of_the_release_that_wrote_it() {
        let timing = Timing::from_lease_seconds(0);
        let times = [timing.heartbeat(), timing.silence(), timing.lease(), timing.grace()];
        assert_eq!(times, [1, 6, 15, 5].map(Duration::from_secs));
    }

    #[test]
    fn a_setup_travels_once() {
        let setup = Arc::new(ProviderSetup { id: SetupId(1), release: ProviderRelease::builtin(), configured: None });
        let order = || Order::Tasks(vec![Task { id: TaskId(1), setup: setup.clone(), call: Call::Configure }]);
        let mut packer = Packer::default();
        let mut unpacker = Unpacker::default();
        assert!(unpacker.unpack(packer.pack(order())).is_some());
        assert!(Unpacker::default().unpack(packer.pack(order())).is_none());
        assert!(unpacker.unpack(packer.pack(order())).is_some());
    }
}

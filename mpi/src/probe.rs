//! The notes by which waiting ranks look for a deadlock, and the communicator that is kept for them.

use mpi::collective::SystemOperation;
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator as _, CommunicatorCollectives as _, Destination, MatchedReceiveVec, Source};
use mpi::{Rank, Tag};

/// Operations that MPI matches in their order: a communicator's id, what is done, the other rank in the world, a tag.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind([u64; 4]);

impl Kind {
    pub fn reduction(communicator: u64) -> Self {
        Self([communicator, 0, 0, 0])
    }

    pub fn send(communicator: u64, to: Rank, tag: Tag) -> Self {
        Self([communicator, 1, to as u64, tag as u64])
    }

    pub fn receive(communicator: u64, from: Rank, tag: Tag) -> Self {
        Self([communicator, 2, from as u64, tag as u64])
    }

    pub fn is_reduction(self) -> bool {
        self == Self::reduction(self.0[0])
    }
}

/// One operation of a rank, counted from 1 among those of its kind.
#[derive(Clone, Copy, PartialEq)]
pub struct Awaited {
    pub kind: Kind,
    pub number: u64,
}

/// Its ranks are those of the world.
pub struct Probe {
    pub origin: Rank,
    /// The number of the origin's wait, which may be over when the probe comes home.
    pub wait: u64,
    /// What the sender needs of the receiver.
    pub awaited: Awaited,
    pub hops: Rank,
    /// Whether a rank on the way had not started what was needed of it.
    pub is_blocked: bool,
    /// The origin's call.
    pub description: String,
    /// The first rank on the way that is in another call, and that call.
    pub other: Option<(Rank, String)>,
}

impl Probe {
    const NUMBERS: usize = 10;

    pub fn new(origin: Rank, wait: u64, awaited: Awaited, description: String) -> Self {
        Self { origin, wait, awaited, hops: 0, is_blocked: false, description, other: None }
    }

    /// What it found, once it has come home. The lower rank comes first, whichever of the two found it.
    pub fn story(&self) -> String {
        let own = (self.origin, self.description.clone());
        let Some(other) = self.other.clone() else {
            return format!("ranks wait for each other in {}, which some have called more often", own.1);
        };
        let ((a, of_a), (b, of_b)) = if own < other { (own, other) } else { (other, own) };
        format!("rank {a} has come to {of_a}, but rank {b} to {of_b}")
    }

    /// The numbers, and then a line for each call.
    fn to_bytes(&self) -> Vec<u8> {
        let Awaited { kind: Kind(kind), number } = self.awaited;
        let other = self.other.as_ref().map_or(0, |(rank, _)| *rank);
        let counts = [number, self.origin as u64, self.wait, self.hops as u64, self.is_blocked.into(), other as u64];
        let mut bytes: Vec<_> = kind.into_iter().chain(counts).flat_map(u64::to_le_bytes).collect();
        bytes.extend(self.description.bytes());
        bytes.extend(self.other.iter().flat_map(|(_, call)| "\n".bytes().chain(call.bytes())));
        bytes
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let (numbers, text) = bytes.split_at(Self::NUMBERS * size_of::<u64>());
        let numbers: [u64; Self::NUMBERS] = std::array::from_fn(|at| u64::from_le_bytes(numbers.as_chunks().0[at]));
        let [kind @ .., number, origin, wait, hops, is_blocked, other] = numbers;
        let text = String::from_utf8_lossy(text);
        let mut calls = text.lines().map(String::from);
        Self {
            origin: origin as Rank,
            wait,
            awaited: Awaited { kind: Kind(kind), number },
            hops: hops as Rank,
            is_blocked: is_blocked != 0,
            description: calls.next().unwrap_or_default(),
            other: calls.next().map(|call| (other as Rank, call)),
        }
    }
}

/// Carries probes between the ranks of the world, and never blocks until it closes.
pub struct Post {
    world: SimpleCommunicator,
    /// Each send that may be unfinished, with the bytes that it reads.
    sending: Vec<(Request<'static, [u8]>, Vec<u8>)>,
    /// To each rank.
    sent: Vec<u64>,
    received: u64,
}

impl Post {
    pub fn new(world: &SimpleCommunicator) -> Self {
        Self { world: world.duplicate(), sending: vec![], sent: vec![0; world.size() as usize], received: 0 }
    }

    pub fn rank(&self) -> Rank {
        self.world.rank()
    }

    pub fn size(&self) -> Rank {
        self.world.size()
    }

    /// The send may outlast the wait that made it, so no scope of `mpi`'s fits it.
    #[allow(unsafe_code)]
    pub fn send(&mut self, to: Rank, probe: &Probe) {
        let unfinished = |(request, bytes): (Request<'static, [u8]>, Vec<u8>)| Some((request.test().err()?, bytes));
        self.sending = self.sending.drain(..).filter_map(unfinished).collect();
        let bytes = probe.to_bytes();
        // SAFETY: the vector is kept unchanged beside the request until that has ended, and moving it moves no byte.
        let lasting = unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
        self.sending.push((self.world.process_at_rank(to).immediate_send(StaticScope, lasting), bytes));
        self.sent[to as usize] += 1;
    }

    pub fn receive(&mut self) -> Option<Probe> {
        let (bytes, _) = self.world.any_process().immediate_matched_probe()?.matched_receive_vec();
        self.received += 1;
        Some(Probe::from_bytes(&bytes))
    }

    /// MPI may end only when every message has been received. All ranks must call it.
    pub fn close(mut self) {
        let mut due = 0_u64;
        self.world.reduce_scatter_block_into(&self.sent[..], &mut due, SystemOperation::sum());
        while self.received < due {
            self.receive();
        }
        for (request, _bytes) in self.sending {
            request.wait_without_status();
        }
    }
}

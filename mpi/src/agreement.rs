//! Before data moves, ranks check that they make the same call. MPI itself would hang, or read the wrong bytes.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use gradstack::collective::Message;
use gradstack::{Error, ErrorKind, Result};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator as _, CommunicatorCollectives as _, Destination, MatchedReceiveVec, Root, Source};
use mpi::{Rank, Tag};

use crate::pattern::Neighbours;
use crate::session::{Ranks, error};
use crate::watch::{Need, Waiter};

/// The tags of a call that goes with a shift and against it. On two ranks, both pass between the same pair.
const TAGS: [Tag; 2] = [1, 2];

/// What a rank is about to do, as text: a line for the operation, and one for the type of each leaf.
#[derive(PartialEq, Hash)]
pub struct Call(String);

impl Call {
    pub fn new(operation: impl Into<String>) -> Self {
        Self(operation.into())
    }

    pub fn on(mut self, messages: &[Message]) -> Self {
        for message in messages {
            write!(self.0, "\n{}{:?}", message.dtype(), message.shape()).expect("a string takes any text");
        }
        self
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into())
    }

    fn fingerprint(&self) -> i64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish().cast_signed()
    }

    pub fn waiter<'a>(&'a self, ranks: &'a Ranks) -> Waiter<'a> {
        Waiter { ranks, operation: self.operation() }
    }

    fn operation(&self) -> &str {
        self.0.lines().next().unwrap_or_default()
    }

    fn leaves(&self) -> Vec<&str> {
        self.0.lines().skip(1).collect()
    }
}

/// Gives all ranks the same verdict, by one small all-reduce.
pub fn among_all(group: &Ranks, call: &Call) -> Result<()> {
    let (ranks, own, mut greatest) = (&group.handle, call.fingerprint(), [0_i64; 2]);
    // The greatest complement is that of the least.
    let both = [own, !own];
    mpi::request::scope(|scope| {
        let request = ranks.immediate_all_reduce_into(scope, &both, &mut greatest, SystemOperation::max());
        call.waiter(group).finish(request, &Need::of_reduction(group));
    });
    if greatest[0] == !greatest[1] {
        return Ok(());
    }
    let mut all = vec![0_i64; ranks.size() as usize];
    ranks.all_gather_into(&own, &mut all[..]);
    let odd = all.iter().position(|&other| other != all[0]).expect("the least is not the greatest") as Rank;
    Err(difference((0, &call_of(0, ranks, call)), (odd, &call_of(odd, ranks, call))))
}

/// Tells all ranks the call of one.
fn call_of(rank: Rank, ranks: &SimpleCommunicator, own: &Call) -> Call {
    let (root, mut bytes) = (ranks.process_at_rank(rank), own.0.clone().into_bytes());
    let mut length = bytes.len();
    root.broadcast_into(&mut length);
    bytes.resize(length, 0);
    root.broadcast_into(&mut bytes[..]);
    Call::from_bytes(&bytes)
}

/// Asks only the neighbours, so that a shift waits for no other rank.
///
/// It gives those that agree, beside the verdict. They may know of no fault, so their data must still move.
pub fn with_neighbours(group: &Ranks, neighbours: Neighbours, call: &Call) -> (Neighbours, Result<()>) {
    let (Neighbours { source, target }, mut verdict) = (neighbours, Ok(()));
    let (ranks, waiter) = (&group.handle, call.waiter(group));
    let agreeing = mpi::request::scope(|scope| {
        let tell = |rank, tag| {
            let request = ranks.process_at_rank(rank).immediate_send_with_tag(scope, call.0.as_bytes(), tag);
            (request, Need::of_send(group, rank, tag))
        };
        let sent = [target.map(|rank| tell(rank, TAGS[0])), source.map(|rank| tell(rank, TAGS[1]))];
        let mut agrees = |rank, tag| {
            let arrived = || ranks.process_at_rank(rank).immediate_matched_probe_with_tag(tag);
            let message = waiter.until(&Need::of_receive(group, rank, tag), arrived);
            let theirs = Call::from_bytes(&message.matched_receive_vec().0);
            if theirs != *call {
                verdict = Err(difference((ranks.rank(), call), (rank, &theirs)));
            }
            theirs == *call
        };
        let source = source.filter(|&rank| agrees(rank, TAGS[0]));
        let target = target.filter(|&rank| agrees(rank, TAGS[1]));
        for (request, need) in sent.into_iter().flatten() {
            waiter.finish(request, &need);
        }
        Neighbours { source, target }
    });
    (agreeing, verdict)
}

fn difference((a, of_a): (Rank, &Call), (b, of_b): (Rank, &Call)) -> Error {
    let (ours, theirs) = (of_a.operation(), of_b.operation());
    if ours != theirs {
        let message =
            format!("rank {a} has come to {ours}, but rank {b} to {theirs}; all ranks must make the same calls");
        return error(ErrorKind::Value, message);
    }
    let (ours, theirs) = (of_a.leaves(), of_b.leaves());
    let Some((at, (ours, theirs))) = ours.iter().zip(&theirs).enumerate().find(|(_, (ours, theirs))| ours != theirs)
    else {
        let counts = (ours.len(), theirs.len());
        return error(ErrorKind::Shape, format!("rank {a} has {} leaves, but rank {b} has {}", counts.0, counts.1));
    };
    let [our_shape, their_shape] = [ours, theirs].map(|ty| ty.trim_start_matches(char::is_alphanumeric));
    let kind = if our_shape == their_shape { ErrorKind::DType } else { ErrorKind::Shape };
    error(kind, format!("leaf {at} is {ours} on rank {a}, but {theirs} on rank {b}"))
}

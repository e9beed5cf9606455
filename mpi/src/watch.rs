//! Waiting for another rank, in a way that notices when ranks wait for each other in a circle.
//!
//! MPI never matches a message with a collective, nor anything across communicators, so comparing calls cannot find
//! such a mismatch. Instead a rank that has waited a while sends a probe to one rank that it waits for. If that is
//! waiting too, and has not started what is needed of it, it passes the probe on to one that *it* waits for. A probe
//! that comes home has proved a deadlock. A rank that is merely slow never passes one on. This is the edge chasing of
//! Chandy, Misra and Haas.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mpi::request::{Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator as _;
use mpi::{Rank, Tag};

use crate::probe::{Awaited, Kind, Post, Probe};
use crate::session::{Ranks, abort};

/// How long a rank waits before its first probe. Each later one takes twice as long as the last.
const PATIENCE: Duration = Duration::from_millis(250);
/// So that a short wait costs nothing but its polls.
const POLLS_PER_LOOK: usize = 64;

thread_local!(static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) });

struct Watch {
    post: Post,
    /// How many operations of each kind this rank has started.
    started: BTreeMap<Kind, u64>,
    /// How many waits have been long enough for a look at the probes.
    waits: u64,
}

/// What a rank must have started before an operation of this one can end.
pub struct Need {
    /// In the world.
    rank: Rank,
    awaited: Awaited,
}

pub fn start(world: &SimpleCommunicator) {
    WATCH.set(Some(Watch { post: Post::new(world), started: BTreeMap::new(), waits: 0 }));
}

/// All ranks must call it, when none waits any more.
pub fn end() {
    if let Some(watch) = WATCH.take() {
        watch.post.close();
    }
}

fn with_watch<T>(f: impl FnOnce(&mut Watch) -> T) -> T {
    WATCH.with_borrow_mut(|watch| f(watch.as_mut().expect("the watch lasts as long as the communicators")))
}

impl Need {
    /// For an all-reduce that this rank has just started. That needs every rank, but it is enough to ask the next,
    /// which asks its own next if it is in the same one.
    pub fn of_reduction(ranks: &Ranks) -> Self {
        let next = (ranks.handle.rank() + 1) % ranks.handle.size();
        Self::counting(ranks.in_world(next), Kind::reduction(ranks.id), Kind::reduction(ranks.id))
    }

    /// For a send that this rank has just started.
    pub fn of_send(ranks: &Ranks, to: Rank, tag: Tag) -> Self {
        let [own, other] = [ranks.handle.rank(), to].map(|rank| ranks.in_world(rank));
        Self::counting(other, Kind::send(ranks.id, other, tag), Kind::receive(ranks.id, own, tag))
    }

    /// For a receive that this rank has just started.
    pub fn of_receive(ranks: &Ranks, from: Rank, tag: Tag) -> Self {
        let [own, other] = [ranks.handle.rank(), from].map(|rank| ranks.in_world(rank));
        Self::counting(other, Kind::receive(ranks.id, other, tag), Kind::send(ranks.id, own, tag))
    }

    /// MPI matches in order, so this rank's n-th operation of its kind needs the other's n-th of theirs.
    fn counting(rank: Rank, own: Kind, theirs: Kind) -> Self {
        let number = with_watch(|watch| *watch.started.entry(own).and_modify(|count| *count += 1).or_insert(1));
        Self { rank, awaited: Awaited { kind: theirs, number } }
    }
}

/// A rank's place in its program, for the message that a deadlock gives.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub ranks: &'a Ranks,
    pub operation: &'a str,
}

impl Waiter<'_> {
    /// Polls until there is a result. In a deadlock it ends the job, since what MPI has started cannot be taken back.
    pub fn until<T>(self, need: &Need, mut poll: impl FnMut() -> Option<T>) -> T {
        let mut poll_awhile = || (0..POLLS_PER_LOOK).find_map(|_| poll());
        if let Some(result) = poll_awhile() {
            return result;
        }
        with_watch(|watch| watch.waits += 1);
        let (start, mut next_probe) = (Instant::now(), PATIENCE);
        loop {
            if let Some(result) = poll_awhile() {
                return result;
            }
            with_watch(|watch| {
                while let Some(probe) = watch.post.receive() {
                    self.follow(probe, need, watch);
                }
                if start.elapsed() >= next_probe {
                    next_probe *= 2;
                    let probe = Probe::new(watch.post.rank(), watch.waits, need.awaited, self.description());
                    watch.post.send(need.rank, &probe);
                }
            });
        }
    }

    pub fn finish<'a, D: ?Sized, S: Scope<'a>>(self, request: Request<'a, D, S>, need: &Need) {
        let mut pending = Some(request);
        self.until(need, || {
            pending = pending.take().and_then(|request| request.test().err());
            pending.is_none().then_some(())
        });
    }

    fn follow(self, mut probe: Probe, need: &Need, watch: &mut Watch) {
        let Awaited { kind, number } = probe.awaited;
        let has_started = watch.started.get(&kind).is_some_and(|&count| count >= number);
        let is_in_same_reduction = kind.is_reduction() && probe.awaited == need.awaited;
        if has_started && !is_in_same_reduction {
            return;
        }
        probe.is_blocked |= !has_started;
        let (rank, description) = (watch.post.rank(), self.description());
        if rank == probe.origin {
            if probe.is_blocked && probe.wait == watch.waits {
                eprintln!("{}; all ranks must make the same calls", probe.story());
                abort("would wait for ever", 101);
            }
            return;
        }
        if probe.other.is_none() && description != probe.description {
            probe.other = Some((rank, description));
        }
        // A probe can run into a circle that its origin is not part of.
        probe.hops += 1;
        if probe.hops < watch.post.size() {
            watch.post.send(need.rank, &Probe { awaited: need.awaited, ..probe });
        }
    }

    fn description(self) -> String {
        format!("{}{}", self.operation, self.ranks.qualifier())
    }
}

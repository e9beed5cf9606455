//! MPI's handles. They stay on the thread that started MPI, so all collectives of a rank have one order.

use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use gradstack::{Error, ErrorKind, Result};
use mpi::Rank;
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator as _, CommunicatorCollectives as _};

thread_local! {
    static HANDLES: RefCell<Vec<Ranks>> = const { RefCell::new(Vec::new()) };
    static MESSAGES: Cell<u64> = const { Cell::new(0) };
}

/// One of MPI's communicators.
pub struct Ranks {
    pub handle: SimpleCommunicator,
    /// The same on all members.
    pub id: u64,
    /// The id of the communicator that it was split from.
    parent: Option<u64>,
    /// By their ranks in the world.
    members: Vec<Rank>,
}

impl Ranks {
    pub fn in_world(&self, rank: Rank) -> Rank {
        self.members[rank as usize]
    }

    /// What a message adds to a call on this communicator, to tell it from one on another.
    pub fn qualifier(&self) -> String {
        const MAX_SHOWN: usize = 8;
        let (shown, rest) = self.members.split_at(self.members.len().min(MAX_SHOWN));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        self.parent.map_or_else(String::new, |_| format!(" on a split with the ranks {shown:?}{more}"))
    }
}

/// One of MPI's communicators, in a form that any thread and any graph may hold.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    handle: usize,
    pub rank: usize,
    pub size: usize,
}

impl Group {
    /// A duplicate, so that no message of the program's own can meet one of ours.
    pub fn of_all(world: &SimpleCommunicator) -> Self {
        Self::keep(Ranks { handle: world.duplicate(), id: 0, parent: None, members: (0..world.size()).collect() })
    }

    /// Keeps the communicator until `free_all`.
    fn keep(ranks: Ranks) -> Self {
        HANDLES.with_borrow_mut(|handles| {
            handles.push(ranks);
            Self::at(handles.len() - 1, handles)
        })
    }

    fn at(handle: usize, handles: &[Ranks]) -> Self {
        let communicator = &handles[handle].handle;
        Self { handle, rank: communicator.rank() as usize, size: communicator.size() as usize }
    }

    /// The ranks that give the same color. All ranks must have agreed to split.
    ///
    /// MPI has room for few communicators, so a part that has been made before is used again. Its members made it
    /// together, so they all have it or none does.
    pub fn part(self, color: i32) -> Self {
        let known_or_new = HANDLES.with_borrow(|handles| {
            let whole = &handles[self.handle];
            let mut colors = vec![0; self.size];
            whole.handle.all_gather_into(&color, &mut colors[..]);
            let members: Vec<_> =
                whole.members.iter().zip(colors).filter_map(|(&rank, own)| (own == color).then_some(rank)).collect();
            let (parent, mut hasher) = (Some(whole.id), DefaultHasher::new());
            (parent, &members).hash(&mut hasher);
            let known = handles.iter().position(|ranks| ranks.parent == parent && ranks.members == members);
            let new = whole.handle.split_by_color(known.map_or(Color::with_value(color), |_| Color::undefined()));
            known.map(|handle| Self::at(handle, handles)).ok_or_else(|| Ranks {
                handle: new.expect("a rank with a color has a part"),
                id: hasher.finish(),
                parent,
                members,
            })
        });
        known_or_new.unwrap_or_else(Self::keep)
    }

    pub fn with_handle<T>(self, f: impl FnOnce(&Ranks) -> Result<T>) -> Result<T> {
        HANDLES.with_borrow(|handles| match handles.get(self.handle) {
            Some(ranks) => f(ranks),
            None => Err(error(
                ErrorKind::Transform,
                "a collective must run inside `gradstack_mpi::run`, on the thread that called it".into(),
            )),
        })
    }
}

pub fn free_all() {
    drop(HANDLES.take());
}

pub fn count_message() {
    MESSAGES.set(MESSAGES.get() + 1);
}

pub fn messages() -> u64 {
    MESSAGES.get()
}

pub fn error(kind: ErrorKind, message: String) -> Error {
    Error::custom(message).with_kind(kind)
}

/// Ends all ranks. Ending MPI in the usual way would wait for them, while they wait for this one.
pub fn abort(what_happened: &str, status: i32) -> ! {
    let world = SimpleCommunicator::world();
    // The job must end even if nothing can be written.
    _ = std::io::stdout().flush();
    _ = writeln!(std::io::stderr(), "rank {} of {} {what_happened}, which ends the job", world.rank(), world.size());
    world.abort(status)
}

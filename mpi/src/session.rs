//! MPI's handles. They stay on the thread that started MPI, so all collectives of a rank have one order.

use std::cell::{Cell, RefCell};

use gradstack::{Error, ErrorKind, Result};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator as _;

thread_local! {
    static HANDLES: RefCell<Vec<SimpleCommunicator>> = const { RefCell::new(Vec::new()) };
    static MESSAGES: Cell<u64> = const { Cell::new(0) };
}

/// One of MPI's communicators, in a form that any thread and any graph may hold.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    handle: usize,
    pub rank: usize,
    pub size: usize,
}

impl Group {
    /// Keeps the communicator until `free_all`.
    pub fn new(communicator: SimpleCommunicator) -> Self {
        let (rank, size) = (communicator.rank() as usize, communicator.size() as usize);
        HANDLES.with_borrow_mut(|handles| {
            handles.push(communicator);
            Self { handle: handles.len() - 1, rank, size }
        })
    }

    pub fn with_handle<T>(self, f: impl FnOnce(&SimpleCommunicator) -> Result<T>) -> Result<T> {
        HANDLES.with_borrow(|handles| match handles.get(self.handle) {
            Some(communicator) => f(communicator),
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

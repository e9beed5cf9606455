//! One message: the call of MPI for each pattern.

use gradstack::Element;
use mpi::collective::SystemOperation;
use mpi::datatype::DynBufferMut;
use mpi::traits::{Communicator as _, CommunicatorCollectives as _, Destination, Equivalence, Root, Source};
use mpi::{Count, Rank, Tag};

use crate::maximum::maximum;
use crate::pattern::{Neighbours, Pattern};
use crate::session;
use crate::watch::{Need, Waiter};

const DATA: Tag = 0;

pub struct Transfer<'a> {
    pub waiter: Waiter<'a>,
    pub pattern: Pattern,
    pub neighbours: Neighbours,
}

impl Transfer<'_> {
    /// A rank that gets nothing leaves `received` as it is.
    pub fn run<T: Element + Equivalence + PartialOrd>(&self, sent: &[T], received: &mut [T]) {
        session::count_message();
        let (ranks, sum) = (&self.waiter.ranks.handle, SystemOperation::sum());
        let process = |rank: usize| ranks.process_at_rank(rank as Rank);
        match self.pattern {
            Pattern::AllSum => ranks.all_reduce_into(sent, received, sum),
            Pattern::AllMax => ranks.all_reduce_into(sent, received, &maximum::<T>()),
            Pattern::AllGather => ranks.all_gather_into(sent, received),
            Pattern::ReduceScatter => ranks.reduce_scatter_block_into(sent, received, sum),
            Pattern::Broadcast { root } if process(root).is_self() => self.broadcast_from_here(sent),
            Pattern::Broadcast { root } => process(root).broadcast_into(received),
            Pattern::SumTo { root } if process(root).is_self() => process(root).reduce_into_root(sent, received, sum),
            Pattern::SumTo { root } => process(root).reduce_into(sent, sum),
            Pattern::AllToAll => ranks.all_to_all_into(sent, received),
            Pattern::Shift { .. } | Pattern::Roll { .. } => self.pass_on(sent, received),
        }
    }

    /// The safe call wants a mutable buffer on the root too, which would cost a copy.
    #[allow(unsafe_code)]
    fn broadcast_from_here<T: Equivalence>(&self, sent: &[T]) {
        use mpi::datatype::DatatypeRef;
        use mpi::traits::{AsRaw, FromRaw};

        let (count, datatype) =
            (Count::try_from(sent.len()).expect("a message is cut to fit"), T::equivalent_datatype());
        // SAFETY: the buffer describes `sent`, which outlives it, and a broadcast only reads its root's buffer.
        let mut buffer = unsafe {
            DynBufferMut::from_raw(sent.as_ptr().cast_mut(), count, DatatypeRef::from_raw(datatype.as_raw()))
        };
        self.waiter.ranks.handle.this_process().broadcast_into(&mut buffer);
    }

    /// The send does not block, or a ring of ranks would all wait to be heard. A neighbour that has agreed may still
    /// be waiting for its other neighbour, so these waits can be part of a deadlock too.
    fn pass_on<T: Equivalence>(&self, sent: &[T], received: &mut [T]) {
        let (Neighbours { source, target }, ranks) = (self.neighbours, self.waiter.ranks);
        mpi::request::scope(|scope| {
            let sending = target.map(|rank| {
                let request = ranks.handle.process_at_rank(rank).immediate_send_with_tag(scope, sent, DATA);
                (request, Need::of_send(ranks, rank, DATA))
            });
            if let Some(rank) = source {
                let request = ranks.handle.process_at_rank(rank).immediate_receive_into_with_tag(scope, received, DATA);
                self.waiter.finish(request, &Need::of_receive(ranks, rank, DATA));
            }
            if let Some((request, need)) = sending {
                self.waiter.finish(request, &need);
            }
        });
    }
}

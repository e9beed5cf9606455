//! A pattern on a group of ranks, as gradstack's collective.

use gradstack::collective::{self, Collective, Message, Rule};
use gradstack::{DType, Element, ErrorKind, Result, Tensor};
use mpi::traits::Equivalence;

use crate::agreement::{self, Call};
use crate::pattern::{Neighbours, Pattern};
use crate::pieces::in_pieces;
use crate::session::{Group, error};
use crate::transfer::Transfer;

/// In bytes. It keeps each count well within MPI's `i32`, and bounds the room for packing.
pub const MAX_MESSAGE: usize = 1 << 28;

#[derive(Clone, Copy)]
pub struct Operation {
    pub pattern: Pattern,
    pub group: Group,
    pub largest_message: usize,
}

impl Collective for Operation {
    fn name(&self) -> &str {
        self.pattern.name()
    }

    fn blocks(&self) -> [Option<usize>; 2] {
        self.pattern.has_blocks().map(|has_blocks| has_blocks.then_some(self.group.size))
    }

    fn exchange(&self, messages: &mut [Message]) -> Result<()> {
        self.group.with_handle(|ranks| {
            let call = self.call(messages);
            let (neighbours, verdict) = match self.pattern.neighbours(self.group) {
                Some(neighbours) => agreement::with_neighbours(ranks, neighbours, &call),
                None => (Neighbours::default(), Ok(agreement::among_all(ranks, &call)?)),
            };
            self.send(&Transfer { waiter: call.waiter(ranks), pattern: self.pattern, neighbours }, messages)?;
            self.fill_unreceived(neighbours, messages);
            verdict
        })
    }

    fn rule(&self) -> Rule {
        let this = *self;
        match self.pattern.transpose() {
            Some(pattern) => Rule::linear(Self { pattern, ..this }),
            None => Rule::like(move |operands, maxima| this.mean_of_ties(operands, maxima)),
        }
    }
}

impl Operation {
    fn call(&self, messages: &[Message]) -> Call {
        let role = if messages.iter().any(Message::is_derivative) { " of derivatives" } else { "" };
        let limit = match self.largest_message {
            MAX_MESSAGE => String::new(),
            bytes => format!(" in messages of {bytes} bytes"),
        };
        Call::new(format!("{}{role}{limit}", self.pattern)).on(messages)
    }

    /// The leaves of one dtype travel together.
    fn send(&self, transfer: &Transfer, messages: &mut [Message]) -> Result<()> {
        let mut sent = vec![];
        while let Some(dtype) = messages.iter().map(Message::dtype).find(|dtype| !sent.contains(dtype)) {
            match dtype {
                DType::Bool => self.send_as::<bool>(transfer, messages),
                DType::I64 => self.send_as::<i64>(transfer, messages),
                DType::F32 => self.send_as::<f32>(transfer, messages),
                DType::F64 => self.send_as::<f64>(transfer, messages),
                _ => return Err(error(ErrorKind::DType, format!("cannot send {dtype}"))),
            }
            sent.push(dtype);
        }
        Ok(())
    }

    fn send_as<T: Element + Equivalence + PartialOrd>(&self, transfer: &Transfer, messages: &mut [Message]) {
        let leaves = messages.iter_mut().filter(|message| message.dtype() == T::DTYPE).map(Message::slices::<T>);
        let blocks = self.blocks().map(|blocks| blocks.unwrap_or(1));
        in_pieces(leaves.collect(), blocks, self.largest_message, |sent, received| transfer.run(sent, received));
    }

    /// Gives their results to the ranks to which MPI gives none.
    fn fill_unreceived(&self, neighbours: Neighbours, messages: &mut [Message]) {
        let fill = match self.pattern {
            Pattern::Broadcast { root } if root == self.group.rank => Message::keep,
            Pattern::SumTo { root } if root != self.group.rank => Message::clear,
            Pattern::Shift { .. } if neighbours.source.is_none() => Message::clear,
            _ => return,
        };
        messages.iter_mut().for_each(fill);
    }

    /// A maximum has the derivatives of the mean over the ranks that attain it. A NaN is the maximum.
    fn mean_of_ties(self, operands: &[Tensor], maxima: &[Tensor]) -> Vec<Tensor> {
        let own_part = |(x, maximum): (&Tensor, &Tensor)| {
            let attains = x.equal(maximum) | x.isnan();
            (attains.if_else(x, 0.0), attains.to_dtype(DType::I64))
        };
        let parts: Vec<_> = operands.iter().zip(maxima).map(own_part).collect();
        let totals = collective::apply(Self { pattern: Pattern::AllSum, ..self }, &parts);
        totals.iter().map(|(sum, count)| sum / count.to_dtype(sum.dtype())).collect()
    }
}

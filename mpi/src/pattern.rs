//! The ways in which data moves between ranks, and the transpose of each.

use std::fmt;

use mpi::Rank;

use crate::session::Group;

#[derive(Clone, Copy)]
pub enum Pattern {
    AllSum,
    AllMax,
    AllGather,
    ReduceScatter,
    Broadcast { root: usize },
    SumTo { root: usize },
    AllToAll,
    Shift { offset: isize },
    Roll { offset: isize },
}

/// The ranks from which a shift takes, and to which it gives.
#[derive(Clone, Copy, Default)]
pub struct Neighbours {
    pub source: Option<Rank>,
    pub target: Option<Rank>,
}

impl Pattern {
    pub fn name(self) -> &'static str {
        match self {
            Self::AllSum => "all_sum",
            Self::AllMax => "all_max",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::Broadcast { .. } => "broadcast",
            Self::SumTo { .. } => "sum_to",
            Self::AllToAll => "all_to_all",
            Self::Shift { .. } => "shift",
            Self::Roll { .. } => "roll",
        }
    }

    /// `None` for the one that is not linear.
    pub fn transpose(self) -> Option<Self> {
        Some(match self {
            Self::AllSum | Self::AllToAll => self,
            Self::AllMax => return None,
            Self::AllGather => Self::ReduceScatter,
            Self::ReduceScatter => Self::AllGather,
            Self::Broadcast { root } => Self::SumTo { root },
            Self::SumTo { root } => Self::Broadcast { root },
            Self::Shift { offset } => Self::Shift { offset: -offset },
            Self::Roll { offset } => Self::Roll { offset: -offset },
        })
    }

    /// Whether the operand, and whether the result, has a block for each rank.
    pub fn has_blocks(self) -> [bool; 2] {
        match self {
            Self::AllGather => [false, true],
            Self::ReduceScatter => [true, false],
            Self::AllToAll => [true, true],
            _ => [false, false],
        }
    }

    /// `None` if all ranks meet.
    pub fn neighbours(self, group: Group) -> Option<Neighbours> {
        let (rank, size) = (group.rank as isize, group.size as isize);
        let [source, target] = match self {
            Self::Shift { offset } => [rank - offset, rank + offset],
            Self::Roll { offset } => [rank - offset, rank + offset].map(|other| other.rem_euclid(size)),
            _ => return None,
        }
        .map(|other| (0..size).contains(&other).then_some(other as Rank));
        Some(Neighbours { source, target })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Broadcast { root } | Self::SumTo { root } => write!(f, "`{}` with root {root}", self.name()),
            Self::Shift { offset } | Self::Roll { offset } => write!(f, "`{}` by {offset}", self.name()),
            _ => write!(f, "`{}`", self.name()),
        }
    }
}

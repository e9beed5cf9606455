//! The register program as data: what one pass through a nest of loops does, at one point of them.

use super::function::Typed;
use crate::ir::{DType, Dims, Scalar};
use crate::program::{Access, Axis, Fold, Id};

/// The index of the instruction that gives a value.
pub type Reg = u32;

/// Each `place` is an index into the kernel's places, and belongs to one instruction.
///
/// A processor may put functions `F` and constants `C` of its own in the place of the typed ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Inst<F = Typed, C = Scalar> {
    Const(C),
    /// An index chooses the entry along the place's last axis. One that is out of range stops
    /// the kernel before it touches memory.
    Load {
        place: u32,
        index: Option<Reg>,
        dtype: DType,
    },
    /// Arguments that the function does not take repeat the first.
    Apply(F, [Reg; 3]),
    /// Writes the value, or folds it into what is there. Points with an index take their turns in order.
    Store {
        place: u32,
        index: Option<Reg>,
        value: Reg,
        fold: Option<Fold>,
    },
    /// Folds `value`, or its product with `factor`, along the reduced loops, and stores or adds the result.
    Reduce {
        fold: Fold,
        place: u32,
        value: Reg,
        factor: Option<Reg>,
        add: bool,
    },
    /// Stops the kernel unless the mask is true at every point.
    Require(Reg),
}

/// A register program whose memory has no layout yet. It has at least one loop.
#[derive(Clone)]
pub struct Kernel<F = Typed, C = Scalar> {
    pub insts: Vec<Inst<F, C>>,
    /// Views with an axis for each loop, and one more if they are indexed.
    pub places: Vec<Access>,
    pub sizes: Dims,
}

impl Inst {
    /// That of its value, if it gives one.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::Const(value) => Some(value.dtype()),
            Self::Load { dtype, .. } => Some(dtype),
            Self::Apply(typed, _) => Some(typed.result()),
            Self::Store { .. } | Self::Reduce { .. } | Self::Require(_) => None,
        }
    }
}

impl<F: Copy, C: Copy> Inst<F, C> {
    pub fn args_mut(&mut self) -> impl Iterator<Item = &mut Reg> {
        let (args, last): (&mut [Reg], _) = match self {
            Self::Const(_) => (&mut [], None),
            Self::Load { index, .. } => (&mut [], index.as_mut()),
            Self::Apply(_, args) => (args, None),
            Self::Require(value) => (std::slice::from_mut(value), None),
            Self::Store { value, index: last, .. } | Self::Reduce { value, factor: last, .. } => {
                (std::slice::from_mut(value), last.as_mut())
            }
        };
        args.iter_mut().chain(last)
    }

    pub fn for_each_arg(mut self, mut visit: impl FnMut(usize)) {
        for arg in self.args_mut() {
            visit(*arg as usize);
        }
    }

    pub fn place_mut(&mut self) -> Option<&mut u32> {
        match self {
            Self::Load { place, .. } | Self::Store { place, .. } | Self::Reduce { place, .. } => Some(place),
            Self::Const(_) | Self::Apply(..) | Self::Require(_) => None,
        }
    }

    pub fn place(mut self) -> Option<usize> {
        self.place_mut().map(|place| *place as usize)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Store { .. } | Self::Reduce { .. })
    }

    pub fn is_indexed(self) -> bool {
        matches!(self, Self::Load { index: Some(_), .. } | Self::Store { index: Some(_), .. })
    }

    pub fn gives_value(self) -> bool {
        matches!(self, Self::Const(_) | Self::Load { .. } | Self::Apply(..))
    }
}

impl<F: Copy, C: Copy> Kernel<F, C> {
    /// Keeps what the writes and checks depend on. `insts` may share places.
    pub fn new(mut insts: Vec<Inst<F, C>>, shared_places: &dyn Fn(usize) -> Access, mut sizes: Dims) -> Self {
        let mut is_live: Vec<bool> = insts.iter().map(|inst| !inst.gives_value() || inst.is_indexed()).collect();
        for (reg, inst) in insts.iter().enumerate().rev() {
            if is_live[reg] {
                inst.for_each_arg(|arg| is_live[arg] = true);
            }
        }
        let (mut places, mut renumbered, mut count) = (vec![], Vec::with_capacity(insts.len()), 0);
        insts.retain_mut(|inst| {
            let is_kept = is_live[renumbered.len()];
            renumbered.push(count);
            if is_kept {
                count += 1;
                for arg in inst.args_mut() {
                    *arg = renumbered[*arg as usize];
                }
                if let Some(place) = inst.place_mut() {
                    places.push(shared_places(*place as usize));
                    *place = places.len() as u32 - 1;
                }
            }
            is_kept
        });
        if sizes.is_empty() {
            sizes.push(1);
            for place in &mut places {
                place.axes.insert(0, Axis::broadcast(1));
            }
        }
        Self { insts, places, sizes }
    }

    /// Without the instructions and places that have come to be unused.
    pub fn pruned(self) -> Self {
        Self::new(self.insts, &|at| self.places[at].clone(), self.sizes)
    }

    /// The same kernel, for the entries `start..start + len` of one loop.
    pub fn narrow(&self, along: usize, start: usize, len: usize) -> Self {
        let mut part =
            Self { places: self.places.iter().map(|place| place.narrow(along, start, len)).collect(), ..self.clone() };
        part.sizes[along] = len;
        part
    }

    /// Each instruction that touches memory, with its place.
    pub fn accesses(&self) -> impl Iterator<Item = (Inst<F, C>, &Access)> + Clone {
        self.insts.iter().filter_map(|&inst| Some((inst, &self.places[inst.place()?])))
    }
}

impl Kernel {
    /// The same kernel, but that it does not write a node.
    pub fn without_writes_to(&self, node: Id) -> Self {
        let mut insts = self.insts.clone();
        for inst in &mut insts {
            if inst.writes() && inst.place().is_some_and(|at| self.places[at].node == node) {
                // Nothing reads this, so it is pruned. Until then it keeps the numbers of the registers.
                *inst = Inst::Const(Scalar::Bool(false));
            }
        }
        Self { insts, ..self.clone() }.pruned()
    }
}

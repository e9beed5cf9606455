//! The register program as data: what one pass through a nest of loops does, on as many lanes as a back end has.

use std::fmt;

use super::opcode::Opcode;
use crate::compile::program::{Access, Axis, Fold, Id};
use crate::error::{Result, ensure};
use crate::ir::{DType, Dims, Scalar};

/// The index of the instruction that gives a value.
pub type Reg = u32;

/// Each `place` is an index into the kernel's places, and belongs to one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    Const(u64),
    /// With an index, each lane chooses its entry along the place's last axis. One that is out of range stops
    /// the kernel before it touches memory.
    Load {
        place: u32,
        index: Option<Reg>,
    },
    /// Arguments that the opcode does not take repeat the first.
    Apply(Opcode, [Reg; 3]),
    /// Writes the value, or folds it into what is there. Lanes with an index take their turns in order.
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
    /// Stops the kernel unless the mask is true in every lane.
    Require(Reg),
}

/// A register program whose memory has no layout yet. It has at least one loop.
#[derive(Clone)]
pub struct Kernel {
    pub insts: Vec<Inst>,
    /// Views with an axis for each loop, and one more if they are indexed.
    pub places: Vec<Access>,
    pub sizes: Dims,
    /// Whether lanes have 64 bits, rather than 32.
    pub is_wide: bool,
}

/// The bits of a lane that holds this value.
pub fn lane_bits(value: Scalar, is_wide: bool) -> u64 {
    match value {
        Scalar::Bool(true) => true_bits(is_wide),
        Scalar::F32(_) | Scalar::F64(_) => value.cast(if is_wide { DType::F64 } else { DType::F32 }).to_bits(),
        _ => value.to_bits(),
    }
}

pub fn true_bits(is_wide: bool) -> u64 {
    if is_wide { u64::MAX } else { u32::MAX.into() }
}

pub fn identity_bits(fold: Fold, is_wide: bool) -> u64 {
    lane_bits(fold.identity(DType::F64), is_wide)
}

impl Inst {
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
        self.args_mut().for_each(|arg| visit(*arg as usize));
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

impl Kernel {
    /// Keeps what the writes and checks depend on. `insts` may share places.
    pub fn new(mut insts: Vec<Inst>, shared_places: &dyn Fn(usize) -> Access, mut sizes: Dims, is_wide: bool) -> Self {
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
                inst.args_mut().for_each(|arg| *arg = renumbered[*arg as usize]);
                if let Some(place) = inst.place_mut() {
                    places.push(shared_places(*place as usize));
                    *place = places.len() as u32 - 1;
                }
            }
            is_kept
        });
        if sizes.is_empty() {
            sizes.push(1);
            places.iter_mut().for_each(|place| place.axes.insert(0, Axis::broadcast(1)));
        }
        Self { insts, places, sizes, is_wide }
    }

    /// The same kernel, but that it does not write a node.
    pub fn without_writes_to(&self, node: Id) -> Self {
        let mut insts = self.insts.clone();
        let writes_node =
            |inst: &&mut Inst| inst.writes() && inst.place().is_some_and(|at| self.places[at].node == node);
        insts.iter_mut().filter(writes_node).for_each(|inst| *inst = Inst::Const(0));
        Self { insts, ..self.clone() }.pruned()
    }

    /// Without the instructions and places that have come to be unused.
    pub fn pruned(self) -> Self {
        Self::new(self.insts, &|at| self.places[at].clone(), self.sizes, self.is_wide)
    }

    /// The same kernel, for the entries `start..start + len` of one loop.
    pub fn narrow(&self, along: usize, start: usize, len: usize) -> Self {
        let mut part =
            Self { places: self.places.iter().map(|place| place.narrow(along, start, len)).collect(), ..self.clone() };
        part.sizes[along] = len;
        part
    }

    /// Each instruction that touches memory, with its place.
    pub fn accesses(&self) -> impl Iterator<Item = (Inst, &Access)> + Clone {
        self.insts.iter().filter_map(|&inst| Some((inst, &self.places[inst.place()?])))
    }

    pub fn verify(&self) -> Result<()> {
        for (reg, &inst) in self.insts.iter().enumerate() {
            let mut is_defined = true;
            inst.for_each_arg(|arg| is_defined &= arg < reg && self.insts[arg].gives_value());
            ensure!(is_defined, Value, "r{reg} reads a register that has no value yet");
        }
        for (inst, place) in self.accesses() {
            let has_loops = place.axes.len() == self.sizes.len() + usize::from(inst.is_indexed());
            ensure!(has_loops && place.shape().starts_with(&self.sizes), Value, "{place} does not follow the loops");
            ensure!(self.is_wide || !inst.is_indexed(), Value, "an index needs lanes of 64 bits");
        }
        let written: Vec<Id> = self.accesses().filter(|(inst, _)| inst.writes()).map(|(_, place)| place.node).collect();
        let mut read = self.accesses().filter(|(inst, _)| !inst.writes());
        ensure!(read.all(|(_, place)| !written.contains(&place.node)), Value, "it loads what it writes");
        Ok(())
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "loops {:?}, lanes of {} bits:", self.sizes, if self.is_wide { 64 } else { 32 })?;
        for (reg, &inst) in self.insts.iter().enumerate() {
            let place = inst.place().map_or(String::new(), |at| self.places[at].to_string());
            let and = |word: &str, reg: Option<Reg>| reg.map_or(String::new(), |reg| format!(" {word} r{reg}"));
            match inst {
                Inst::Const(bits) => writeln!(f, "    r{reg} = {bits:#x}"),
                Inst::Load { index, .. } => writeln!(f, "    r{reg} = {place}{}", and("at", index)),
                Inst::Apply(opcode, args) => {
                    let args: Vec<String> = args[..opcode.arity()].iter().map(|arg| format!("r{arg}")).collect();
                    writeln!(f, "    r{reg} = {opcode:?} {}", args.join(", "))
                }
                Inst::Store { index, value, fold, .. } => {
                    writeln!(f, "    {place}{} {}= r{value}", and("at", index), if fold.is_some() { "+" } else { "" })
                }
                Inst::Reduce { fold, value, factor, add, .. } => {
                    writeln!(
                        f,
                        "    {place} {}= {} of r{value}{}",
                        if add { "+" } else { "" },
                        fold.name(),
                        and("*", factor)
                    )
                }
                Inst::Require(mask) => writeln!(f, "    require r{mask}"),
            }?;
        }
        Ok(())
    }
}

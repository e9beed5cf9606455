//! A kernel with its loops in order and its addresses, as a schedule gets it.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::overlap::{Term, may_sum_to};
use crate::ir::{DType, Strides};
use crate::kernel::{BufferId, Inst, Kernel, Reg};
use crate::plan::Strided;
use crate::program::{Access, Fold, Id};

/// Where the elements of a node lie. Nodes that are updated in place share theirs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Home {
    pub dtype: DType,
    pub storage: Strided,
    /// Whether it holds 0, 1, 2 and so on, which a thread can tell from the address.
    pub is_positions: bool,
}

pub type Homes = IndexSet<Home, FxBuildHasher>;

/// A kernel whose loops are in order, the outermost first, and whose places are views of homes and not of nodes.
#[derive(Clone)]
pub struct Placed {
    pub kernel: Kernel,
    pub is_product: bool,
    /// A map with the same loops, which runs where the results of the reductions are complete.
    pub epilogue: Option<Kernel>,
    /// The homes of the results that only the epilogue reads.
    pub unstored: Vec<Id>,
}

pub struct Nest {
    /// Neighbouring threads take neighbouring entries of the last.
    pub loops: Vec<Loop>,
    /// What runs at each point. Its reductions only fold.
    pub body: Pass,
    /// What runs for each result of the reductions, which stores them.
    pub finish: Pass,
    pub is_product: bool,
}

#[derive(Clone, Copy)]
pub struct Loop {
    pub size: usize,
    pub is_reduced: bool,
}

#[derive(Default)]
pub struct Pass {
    pub insts: Vec<Inst>,
    pub places: Vec<Place>,
}

/// In elements.
#[derive(Clone, PartialEq)]
pub struct Place {
    pub origin: Origin,
    pub dtype: DType,
    pub offset: isize,
    pub strides: Strides,
    /// The size and the stride of the axis along which an index chooses.
    pub indexing: Option<(usize, isize)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Buffer(BufferId),
    Positions,
    /// The result of the reduction that is this instruction of the body.
    Total(Reg),
}

/// The elements that a load or store can touch: one term for each loop, and one for an index.
pub struct Touch {
    pub buffer: BufferId,
    pub dtype: DType,
    pub offset: i128,
    pub terms: Vec<Term>,
    pub is_write: bool,
    /// What a store folds its value in with.
    pub fold: Option<Fold>,
}

impl Touch {
    pub fn meets(&self, other: &Self) -> bool {
        let terms = self.terms.iter().copied().chain(other.terms.iter().map(|term| term.negated()));
        self.buffer == other.buffer && may_sum_to(terms, other.offset - self.offset)
    }

    /// The lowest offset and the highest.
    pub fn bounds(&self) -> (i128, i128) {
        let reaches = || self.terms.iter().map(|term| term.stride * term.high);
        let (down, up): (i128, i128) = (reaches().map(|by| by.min(0)).sum(), reaches().map(|by| by.max(0)).sum());
        (self.offset + down, self.offset + up)
    }
}

impl Pass {
    /// Appends a kernel's instructions. `locate` gives each of its places.
    fn append(&mut self, kernel: &Kernel, locate: impl Fn(&Access) -> Place) {
        let (first_reg, first_place) = (self.insts.len() as Reg, self.places.len() as u32);
        self.places.extend(kernel.places.iter().map(locate));
        for mut inst in kernel.insts.iter().copied() {
            inst.args_mut().for_each(|arg| *arg += first_reg);
            if let Some(place) = inst.place_mut() {
                *place += first_place;
            }
            self.insts.push(inst);
        }
    }

    fn store_total(&mut self, reg: Reg, target: Place, fold: Option<Fold>) {
        let (value, place) = (self.insts.len() as Reg, self.places.len() as u32);
        self.insts.push(Inst::Load { place, index: None, dtype: target.dtype });
        self.insts.push(Inst::Store { place: place + 1, index: None, value, fold });
        self.places.extend([Place { origin: Origin::Total(reg), ..target.clone() }, target]);
    }

    /// Each load and store, with the number of its place.
    pub fn accesses(&self) -> impl Iterator<Item = (Inst, usize, &Place)> {
        let in_memory = self.insts.iter().filter(|inst| !matches!(inst, Inst::Reduce { .. }));
        in_memory.filter_map(|&inst| inst.place().map(|at| (inst, at, &self.places[at])))
    }
}

impl Nest {
    pub fn new(Placed { kernel, is_product, epilogue, unstored }: &Placed, homes: &Homes) -> Self {
        let rank = kernel.sizes.len();
        let locate = |access: &Access| {
            let Home { dtype, ref storage, is_positions } = homes[access.node];
            let layout = storage.view(access).layout;
            let origin = if is_positions { Origin::Positions } else { Origin::Buffer(storage.buffer) };
            let (strides, indexing) = (layout.strides[..rank].into(), layout.dims().nth(rank));
            Place { origin, dtype, offset: layout.offset, strides, indexing }
        };
        let (mut body, mut finish) = (Pass::default(), Pass::default());
        let mut loops: Vec<Loop> = kernel.sizes.iter().map(|&size| Loop { size, is_reduced: false }).collect();
        let mut totals: IndexMap<&Access, Reg, FxBuildHasher> = IndexMap::default();
        body.append(kernel, locate);
        for (reg, &inst) in (0..).zip(&kernel.insts) {
            let Inst::Reduce { place, add, .. } = inst else { continue };
            let target = &kernel.places[place as usize];
            loops.iter_mut().zip(&target.axes).for_each(|(each, axis)| each.is_reduced |= !axis.moves());
            totals.insert(target, reg);
            if !unstored.contains(&target.node) {
                finish.store_total(reg, locate(target), add.then(|| Fold::addition(homes[target.node].dtype)));
            }
        }
        if let Some(epilogue) = epilogue {
            finish.append(epilogue, |access| match totals.get(access) {
                Some(&reg) => Place { origin: Origin::Total(reg), ..locate(access) },
                None => locate(access),
            });
        }
        let mut nest = Self { loops, body, finish, is_product: *is_product };
        nest.merge_loops();
        nest
    }

    /// Drops the loops of one entry, and makes one loop of two where every address allows it.
    fn merge_loops(&mut self) {
        let mut places: Vec<&mut Place> = self.body.places.iter_mut().chain(&mut self.finish.places).collect();
        for outer in (0..self.loops.len()).rev() {
            let Loop { size, is_reduced } = self.loops[outer];
            let is_continued = |&inner: &usize| {
                let length = self.loops[inner].size as isize;
                let is_in_step = |place: &&mut Place| place.strides[outer] == place.strides[inner] * length;
                self.loops[inner].is_reduced == is_reduced && places.iter().all(is_in_step)
            };
            match (outer + 1..self.loops.len()).find(is_continued) {
                Some(inner) => self.loops[inner].size *= size,
                None if size > 1 => continue,
                None => {}
            }
            self.loops.remove(outer);
            places.iter_mut().for_each(|place| _ = place.strides.remove(outer));
        }
    }

    pub fn count(&self, loops: &[usize]) -> usize {
        loops.iter().map(|&at| self.loops[at].size).product()
    }

    pub fn points(&self) -> usize {
        self.loops.iter().map(|each| each.size).product()
    }

    pub fn insts(&self) -> usize {
        self.body.insts.len() + self.finish.insts.len()
    }

    /// The instruction, the fold and the dtype of each reduction.
    pub fn reductions(&self) -> Vec<(Reg, Fold, DType)> {
        let reduction = |(reg, inst): (Reg, &Inst)| match *inst {
            Inst::Reduce { fold, place, .. } => Some((reg, fold, self.body.places[place as usize].dtype)),
            _ => None,
        };
        (0..).zip(&self.body.insts).filter_map(reduction).collect()
    }

    pub fn touches(&self) -> Vec<Touch> {
        let mut all = vec![];
        for (pass, is_finish) in [(&self.body, false), (&self.finish, true)] {
            for (inst, _, place) in pass.accesses() {
                let Origin::Buffer(buffer) = place.origin else { continue };
                let sizes = self.loops.iter().map(|each| if is_finish && each.is_reduced { 1 } else { each.size });
                let axes = sizes.zip(place.strides.iter().copied()).chain(place.indexing);
                let terms = axes.map(|(size, stride)| Term::new(size, stride)).collect();
                let (offset, fold) =
                    (place.offset as i128, if let Inst::Store { fold, .. } = inst { fold } else { None });
                all.push(Touch { buffer, dtype: place.dtype, offset, terms, is_write: inst.writes(), fold });
            }
        }
        all
    }
}

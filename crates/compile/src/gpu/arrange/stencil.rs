//! Fuses the stages of a stencil: a map that is read at shifted places is computed again at each, and never stored.
//!
//! A reader is cut into boxes, in each of which every load comes from one store. So the inside of a grid has no tests,
//! and the boxes at its edges share its launch.

use super::stage::{Context, Stage, cost};
use crate::coverage::Event;
use crate::gpu::nest::Placed;
use crate::ir::Scalar;
use crate::kernel::{BufferId, Inst, Kernel, Recorder, Reg};
use crate::program::{Access, Elementwise, Found, Id};

/// The most boxes that one reader may be cut into, and the most stages that may write and read one array.
const MAX_BOXES: usize = 27;
const MAX_STAGES: usize = 64;
/// The most that a point of a reader may cost, beyond which a thread would run out of registers.
const MAX_COST: usize = 1200;

/// Only these stages use the `locals`.
pub fn inline_stages(stages: &mut Vec<Stage>, locals: &[BufferId], context: &Context) {
    for &buffer in locals.iter().filter(|&&buffer| context.buffers[buffer].span.len() >= context.gpu.tuning.min_inlined)
    {
        let Some(replacements) = Inlining::of(stages, buffer, context).and_then(|inlining| inlining.replacements())
        else {
            continue;
        };
        Event::StageInlined.count();
        for (at, replacement) in replacements.into_iter().rev() {
            stages.splice(at..=at, replacement);
        }
    }
}

/// One instruction that writes to the array.
struct Store {
    stage: usize,
    inst: Inst,
}

struct Inlining<'a> {
    stages: &'a [Stage],
    context: &'a Context<'a>,
    home: Id,
    /// The latest first, as are their `places`.
    stores: Vec<Store>,
    places: Vec<Access>,
    readers: Vec<usize>,
}

/// Why a box cannot be rewritten as it is.
enum Miss {
    /// This loop passes into the place of another store at this entry.
    Cut(usize, usize),
    Never,
}

impl<'a> Inlining<'a> {
    /// Gives `None` unless only maps use the buffer, and each of their points has an element of its own.
    fn of(stages: &'a [Stage], buffer: BufferId, context: &'a Context) -> Option<Self> {
        let (mut home, mut stores, mut places, mut readers) = (None, vec![], vec![], vec![]);
        for (at, stage) in stages.iter().enumerate() {
            for (inst, place) in stage.accesses().filter(|(_, place)| context.owner(place) == buffer) {
                let is_repeated = place.axes.iter().any(|axis| axis.size > 1 && !axis.moves()) || place.overlaps();
                if *home.get_or_insert(place.node) != place.node || !stage.is_map() || inst.is_indexed() || is_repeated
                {
                    return None;
                }
                if inst.writes() {
                    stores.insert(0, Store { stage: at, inst });
                    places.insert(0, place.clone());
                } else if readers.last() != Some(&at) {
                    readers.push(at);
                }
            }
        }
        // A check has to run at each of its points, so its stage would stay.
        let checks = |inst: &Inst| inst.is_indexed() || matches!(inst, Inst::Require(_));
        let is_pure = |store: &Store| !stages[store.stage].placed.kernel.insts.iter().any(checks);
        let is_small = stores.len() + readers.len() <= MAX_STAGES;
        (is_small && stores.iter().all(is_pure)).then_some(Self {
            stages,
            context,
            home: home?,
            stores,
            places,
            readers,
        })
    }

    /// What takes the place of each reader and writer, in their order, if that costs less than the memory did.
    fn replacements(&self) -> Option<Vec<(usize, Vec<Stage>)>> {
        let mut all = vec![];
        for (at, stage) in self.stages.iter().enumerate() {
            let (reads, writes) = (self.readers.contains(&at), self.stores.iter().any(|store| store.stage == at));
            let kernels = match (reads, writes) {
                (false, false) => continue,
                (true, false) => self.boxes(at)?,
                (false, true) => vec![stage.placed.kernel.without_writes_to(self.home)],
                (true, true) => return None,
            };
            let mut notes = stage.notes.clone();
            for store in self.stores.iter().filter(|store| reads && store.stage < at) {
                notes
                    .splice(..0, self.stages[store.stage].notes.iter().copied().filter(|it| !stage.notes.contains(it)));
            }
            notes.sort_unstable();
            notes.dedup();
            let staged = |kernel| Stage { placed: Placed { kernel, ..stage.placed.clone() }, notes: notes.clone() };
            all.push((
                at,
                kernels.into_iter().filter(|kernel| !kernel.insts.is_empty()).map(staged).collect::<Vec<_>>(),
            ));
        }
        let work = |stage: &Stage| cost(&stage.placed.kernel) * stage.placed.kernel.sizes.iter().product::<usize>();
        let before: usize = all.iter().map(|&(at, _)| work(&self.stages[at])).sum();
        let after: usize = all.iter().flat_map(|(_, stages)| stages).map(work).sum();
        let elements = self.context.homes[self.home].storage.layout.count();
        (after <= before + elements * self.context.gpu.tuning.inlining_budget).then_some(all)
    }

    fn boxes(&self, reader: usize) -> Option<Vec<Kernel>> {
        let kernel = &self.stages[reader].placed.kernel;
        let (mut pending, mut boxes) = (vec![kernel.clone()], vec![]);
        while let Some(part) = pending.pop() {
            match self.rewritten(&part, reader) {
                Ok(rewritten) if cost(&rewritten) <= MAX_COST => boxes.push(rewritten),
                Err(Miss::Cut(along, entry)) if pending.len() + boxes.len() + 2 <= MAX_BOXES => {
                    pending
                        .extend([part.narrow(along, entry, part.sizes[along] - entry), part.narrow(along, 0, entry)]);
                }
                _ => return None,
            }
        }
        Some(boxes)
    }

    fn rewritten(&self, kernel: &Kernel, reader: usize) -> Result<Kernel, Miss> {
        let (mut recorder, mut regs) = (Recorder::default(), Vec::with_capacity(kernel.insts.len()));
        let earlier = self.stores.iter().take_while(|store| store.stage >= reader).count();
        for &inst in &kernel.insts {
            let place = inst.place().map(|at| kernel.places[at].clone());
            regs.push(match place {
                Some(place) if place.node == self.home => self.value_at(&place, earlier, reader, &mut recorder)?,
                _ => record(inst, place, &regs, &mut recorder),
            });
        }
        Ok(recorder.finish(kernel.sizes.clone()))
    }

    /// Records what the stores from number `first` on have left at a place.
    fn value_at(&self, place: &Access, first: usize, reader: usize, recorder: &mut Recorder) -> Result<Reg, Miss> {
        let (at, points) = match place.find_among(&self.places[first..]).ok_or(Miss::Never)? {
            Found::Within(at, points) => (first + at, points),
            Found::Across(along, entry) => return Err(Miss::Cut(along, entry)),
            Found::Outside => return Ok(recorder.number(Scalar::zero(self.context.homes[self.home].dtype))),
        };
        let Store { stage, inst: Inst::Store { value, fold, .. } } = self.stores[at] else {
            unreachable!("it is a map")
        };
        let writer = &self.stages[stage].placed.kernel;
        let mut is_needed = vec![false; value as usize + 1];
        is_needed[value as usize] = true;
        for reg in (0..is_needed.len()).rev() {
            if is_needed[reg] {
                writer.insts[reg].for_each_arg(|arg| is_needed[arg] = true);
            }
        }
        let mut regs = vec![0; is_needed.len()];
        for (reg, &inst) in writer.insts.iter().enumerate().filter(|&(reg, _)| is_needed.get(reg) == Some(&true)) {
            let operand = inst.place().map(|at| points.through(&writer.places[at]));
            if operand.as_ref().is_some_and(|operand| self.is_overwritten(operand, stage, reader)) {
                return Err(Miss::Never);
            }
            regs[reg] = record(inst, operand, &regs, recorder);
        }
        let Some(fold) = fold else { return Ok(regs[value as usize]) };
        let before = self.value_at(place, at + 1, reader, recorder)?;
        Ok(recorder.function(Elementwise::Binary(fold.binary()), &[before, regs[value as usize]]))
    }

    /// Whether an operand of a writer no longer has its value while the reader runs.
    fn is_overwritten(&self, operand: &Access, writer: usize, reader: usize) -> bool {
        let mut since = self.stages[writer..=reader].iter().flat_map(Stage::accesses);
        since.any(|(inst, place)| inst.writes() && self.context.owner(place) == self.context.owner(operand))
    }
}

/// Records an instruction of a map at another place. `regs` has what its arguments have become.
fn record(inst: Inst, place: Option<Access>, regs: &[Reg], recorder: &mut Recorder) -> Reg {
    let new = |reg: Reg| regs[reg as usize];
    match (inst, place) {
        (Inst::Const(value), _) => return recorder.number(value),
        (Inst::Apply(typed, args), _) => {
            return recorder.apply(typed.function, &args.map(new)[..typed.function.arity()]);
        }
        (Inst::Load { index, dtype, .. }, Some(place)) => return recorder.load(place, index.map(new), dtype),
        (Inst::Store { value, fold, .. }, Some(place)) => recorder.store(place, new(value), fold),
        (Inst::Require(mask), _) => recorder.require(new(mask)),
        _ => unreachable!("a map has no {inst:?}"),
    }
    0
}

//! Allocates registers to a block while emitting it. When none is free, the value that is needed last goes.

use super::block::{Action, Block, Item, Source, Value};
use super::isa::{Address, Isa, Operand, Overwritten, Span, Vector};
use crate::cpu::legalize::Opcode;
use crate::cpu::processor::SOON;
use crate::cpu::schedule::{Element, Indexing};

const NEVER: usize = usize::MAX;

/// For each argument of an item, the next item that reads it.
type LaterUses = [Option<(Value, usize)>; 3];

struct State {
    register: Option<Vector>,
    /// Where a copy is, or how to make one.
    source: Source,
    /// The next item that reads it.
    next_use: usize,
}

struct Allocator<'a> {
    isa: &'a mut dyn Isa,
    values: Vec<State>,
    holders: Vec<Option<Value>>,
    /// The first register that is not pinned.
    first: Vector,
    /// The registers that the present item reads, as bits.
    locked: u32,
    /// The present item's position.
    now: usize,
    later_uses: LaterUses,
    /// Spilled values lie in the workspace from `first_slot` to `end`.
    first_slot: usize,
    free_slots: Vec<usize>,
    end: usize,
}

/// Emits a block that leaves the first `pinned` registers to their values, and spills to the workspace
/// from `first_slot` on. Gives the end of what it uses there.
pub fn emit(isa: &mut dyn Isa, block: &Block, pinned: usize, first_slot: usize) -> usize {
    let state = |&source: &Source| State {
        register: if let Source::Pinned(register) = source { Some(register) } else { None },
        source,
        next_use: NEVER,
    };
    let mut values: Vec<State> = block.sources.iter().map(state).collect();
    let mut later_uses = vec![LaterUses::default(); block.items.len()];
    for (at, item) in block.items.iter().enumerate().rev() {
        for (&arg, later) in item.args.iter().zip(&mut later_uses[at]) {
            *later = Some((arg, values[arg].next_use));
        }
        for &arg in &item.args {
            values[arg].next_use = at;
        }
    }
    let holders = vec![None; isa.registers()];
    let mut allocator = Allocator {
        isa,
        values,
        holders,
        first: pinned,
        locked: 0,
        now: 0,
        later_uses: [None; 3],
        first_slot,
        free_slots: vec![],
        end: first_slot,
    };
    for (now, (item, later_uses)) in block.items.iter().zip(later_uses).enumerate() {
        (allocator.now, allocator.later_uses) = (now, later_uses);
        allocator.emit(item);
        allocator.release_args();
        allocator.free_spent_slots();
    }
    allocator.end
}

/// The span of a whole vector.
pub fn whole(isa: &dyn Isa, start: Address) -> Span {
    Span { start, stride: isa.lane_bytes() as isize, count: isa.lanes(), element: Element::Lane }
}

impl Allocator<'_> {
    fn emit(&mut self, &Item { action, ref args, result }: &Item) {
        match (action, &args[..]) {
            (Action::Apply(Opcode::MulAdd, _), &[a, b, c]) => self.mul_add(result, a, b, c),
            (Action::Apply(Opcode::Select, _), &[mask, then, otherwise]) => {
                let (mask, otherwise, then) = (self.register(mask), self.register(otherwise), self.operand(then));
                let to = self.define(result);
                self.isa.select(to, mask, then, otherwise);
            }
            (Action::Apply(opcode @ Opcode::SlowPath(..), count), &[x, is_rare, usual]) => {
                let (x, is_rare, to) = (self.register(x), self.register(is_rare), self.overwrite(usual, result));
                let past_call = self.isa.jump_unless_any(is_rare, count);
                self.isa.call(opcode.eager_kernel(), to, [x, to], count);
                self.isa.land(past_call);
            }
            (Action::Apply(opcode @ Opcode::Call(..), count), &[a, b]) => {
                let (args, to) = ([self.register(a), self.register(b)], self.define(result));
                self.isa.call(opcode.eager_kernel(), to, args, count);
            }
            (Action::Apply(opcode, _), &[x]) => {
                let (x, to) = (self.register(x), self.define(result));
                self.isa.unary(opcode, to, x);
            }
            (Action::Apply(opcode, _), &[a, b]) => {
                let (a, b) = if opcode.commutes() { self.memory_last(a, b) } else { (a, b) };
                let (a, b, to) = (self.register(a), self.operand(b), self.define(result));
                self.isa.binary(opcode, to, a, b);
            }
            (Action::SwapLanes(distance), &[x]) => {
                let (x, to) = (self.register(x), self.define(result));
                self.isa.swap_lanes(to, x, distance);
            }
            (Action::Gather(span, indices), &[index]) => {
                let (index, to) = (self.register(index), self.define(result));
                if indices.are_shared {
                    let span = self.chosen(span, index, indices.indexing);
                    self.isa.load(to, span);
                } else {
                    self.isa.gather(to, span, index, indices.indexing);
                }
            }
            (Action::Scatter(span, indices, fold), &[x, index]) => {
                let (x, index) = (self.register(x), self.register(index));
                if indices.are_shared {
                    let span = self.chosen(span, index, indices.indexing);
                    self.isa.store(span, x);
                } else {
                    self.isa.scatter(span, x, index, indices.indexing, fold);
                }
            }
            (Action::Copy, &[x]) => {
                let (x, to) = (self.operand(x), self.define(result));
                self.isa.copy(to, x);
            }
            (Action::Store(span), &[x]) => {
                let x = self.register(x);
                self.isa.store(span, x);
            }
            (Action::Require(count), &[mask]) => {
                let mask = self.register(mask);
                self.isa.require(mask, count);
            }
            _ => unreachable!("an item has as many arguments as its action takes"),
        }
    }

    /// The span of a stream, moved by an index that all lanes share.
    fn chosen(&mut self, span: Span, index: Vector, indexing: Indexing) -> Span {
        let Address::Stream(stream, offset) = span.start else { unreachable!("only streams are indexed") };
        self.isa.choose(stream, index, indexing);
        Span { start: Address::Chosen(offset), ..span }
    }

    /// Picks the form that overwrites an argument which is not needed again.
    fn mul_add(&mut self, result: Value, a: Value, b: Value, c: Value) {
        let (a, b) = if self.is_spent(b) { (b, a) } else { (a, b) };
        let has_spent_factor = self.is_spent(a) && self.isa.can_overwrite_factor();
        let (form, overwritten, (first, second)) = if result == c || self.is_spent(c) || !has_spent_factor {
            (Overwritten::Addend, c, self.memory_last(a, b))
        } else if self.memory_last(b, c).1 == c {
            (Overwritten::FactorThenAddend, a, (b, c))
        } else {
            (Overwritten::AddendThenFactor, a, (c, b))
        };
        if self.is_spent(overwritten) {
            self.register(overwritten);
        }
        let (first, second, to) = (self.register(first), self.operand(second), self.overwrite(overwritten, result));
        self.isa.mul_add(form, to, first, second);
    }

    fn later_use(&self, value: Value) -> usize {
        self.later_uses.iter().flatten().find(|(arg, _)| *arg == value).map_or(NEVER, |&(_, at)| at)
    }

    /// Whether it is in a register that is free after this item.
    fn is_spent(&self, value: Value) -> bool {
        self.values[value].register.is_some_and(|register| register >= self.first) && self.later_use(value) == NEVER
    }

    /// Puts second the one that is best read straight from memory.
    fn memory_last(&self, a: Value, b: Value) -> (Value, Value) {
        let rank = |value: Value| match self.values[value] {
            State { register: None, source: Source::Memory(_), .. } => self.later_use(value),
            _ => 0,
        };
        if rank(a) > rank(b) { (b, a) } else { (a, b) }
    }

    fn operand(&mut self, value: Value) -> Operand {
        match self.values[value] {
            State { register: None, source: Source::Memory(address), .. }
                if self.isa.has_memory_operands()
                    && (self.later_use(value) > self.now + SOON || self.free_register().is_none()) =>
            {
                Operand::Memory(address)
            }
            _ => Operand::Register(self.register(value)),
        }
    }

    /// Brings an argument into a register, and keeps it there for this item.
    fn register(&mut self, value: Value) -> Vector {
        let register = self.values[value].register.unwrap_or_else(|| {
            let register = self.vacate();
            self.fetch(register, value);
            self.assign(register, value)
        });
        self.locked |= 1 << register;
        register
    }

    fn fetch(&mut self, to: Vector, value: Value) {
        match (self.values[value].register, self.values[value].source) {
            (Some(register), _) => self.isa.copy(to, Operand::Register(register)),
            (None, Source::Memory(address)) => self.isa.copy(to, Operand::Memory(address)),
            (None, Source::Elements(span)) => self.isa.load(to, span),
            (None, Source::Computed | Source::Pinned(_)) => unreachable!("a living value is somewhere"),
        }
    }

    fn assign(&mut self, register: Vector, value: Value) -> Vector {
        (self.holders[register], self.values[value].register) = (Some(value), Some(register));
        register
    }

    /// The register for a result. It may be an argument's, so the instruction must read before it writes.
    fn define(&mut self, result: Value) -> Vector {
        self.values[result].register.unwrap_or_else(|| {
            self.release_args();
            let register = self.vacate();
            self.assign(register, result)
        })
    }

    /// The register for a result that starts out as a copy of `old`. It is no other argument's.
    fn overwrite(&mut self, old: Value, result: Value) -> Vector {
        let register = match (self.values[result].register, self.values[old].register) {
            (Some(pinned), _) => return pinned,
            (None, Some(register)) if self.is_spent(old) => {
                self.drop_register(old);
                register
            }
            _ => {
                let register = self.vacate();
                self.fetch(register, old);
                register
            }
        };
        self.assign(register, result)
    }

    fn drop_register(&mut self, value: Value) {
        if let Some(register) = self.values[value].register.take_if(|register| *register >= self.first) {
            self.holders[register] = None;
        }
    }

    fn release_args(&mut self) {
        self.locked = 0;
        for (arg, later) in self.later_uses.into_iter().flatten() {
            self.values[arg].next_use = later;
            if later == NEVER {
                self.drop_register(arg);
            }
        }
    }

    /// Only once the item is emitted, since it may read such a slot after a spill of its own.
    fn free_spent_slots(&mut self) {
        for (arg, later) in self.later_uses.into_iter().flatten() {
            if let (Source::Memory(Address::Workspace(slot)), NEVER) = (self.values[arg].source, later)
                && slot >= self.first_slot
            {
                self.values[arg].source = Source::Computed;
                self.free_slots.push(slot);
            }
        }
    }

    fn free_register(&self) -> Option<Vector> {
        (self.first..self.holders.len()).find(|&register| self.holders[register].is_none())
    }

    fn vacate(&mut self) -> Vector {
        if let Some(register) = self.free_register() {
            return register;
        }
        let has_copy = |source| match source {
            Source::Elements(span) => span.stride == 0 && span.element == Element::Lane,
            source => matches!(source, Source::Memory(_)),
        };
        // Dropping a value that has a copy costs no store, so it goes unless it is needed much sooner.
        let distance = |&(_, value): &(Vector, Value)| {
            let State { source, next_use, .. } = self.values[value];
            (next_use - self.now).saturating_mul(if has_copy(source) { 4 } else { 1 })
        };
        let unlocked = (self.first..self.holders.len()).filter(|register| self.locked >> register & 1 == 0);
        let victims = unlocked.filter_map(|register| Some((register, self.holders[register]?)));
        let (register, value) = victims.max_by_key(distance).expect("an item locks fewer registers than there are");
        if !has_copy(self.values[value].source) {
            let slot = self.free_slots.pop().unwrap_or(self.end);
            self.end = self.end.max(slot + self.isa.vector_bytes());
            let span = whole(self.isa, Address::Workspace(slot));
            self.isa.store(span, register);
            self.values[value].source = Source::Memory(Address::Workspace(slot));
        }
        self.drop_register(value);
        register
    }
}

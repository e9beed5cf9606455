//! One pass through a nest's instructions as statements. Loop k counts in `ik`, and reduction k folds into `ak`.

use std::fmt::Write;

use super::functions::{applied, c_type, joined, literal};
use super::writer::Writer;
use crate::gpu::nest::{Origin, Pass, Place};
use crate::gpu::schedule::Schedule;
use crate::kernel::{Inst, Reg};
use crate::program::Fold;

/// The places that a schedule keeps in variables of its own, each with the expression of that.
pub type Staged<'a> = &'a [(usize, String)];

impl Schedule<'_> {
    /// The type of its counts and offsets.
    pub fn index_type(&self) -> &'static str {
        if self.is_wide { "i64" } else { "int" }
    }

    /// Declares the counters of some loops from the number of one of their points. The divisors are constants, so this
    /// costs little.
    pub fn counters(&self, loops: &[usize], number: &str) -> String {
        let (unsigned, mut text) = (if self.is_wide { "u64" } else { "u32" }, String::new());
        for (position, &at) in loops.iter().enumerate() {
            let inner = self.nest.count(&loops[position + 1..]);
            let quotient = if inner > 1 { format!(" / {inner}") } else { String::new() };
            let wrapped = if position > 0 { format!(" % {}", self.nest.loops[at].size) } else { String::new() };
            _ = writeln!(text, "const {} i{at} = ({unsigned})({number}){quotient}{wrapped};", self.index_type());
        }
        text
    }

    /// Has one thread run through these loops.
    pub fn in_order(&self, loops: impl DoubleEndedIterator<Item = usize>, statements: String) -> String {
        loops.rfold(statements, |inner, at| {
            let (index, size) = (self.index_type(), self.nest.loops[at].size);
            format!("for ({index} i{at} = 0; i{at} < {size}; i{at}++) {{\n{inner}}}\n")
        })
    }
}

impl Writer<'_> {
    /// An element at the present point, and at the variable `index` along a further axis.
    pub fn element(&mut self, place: &Place, index: Option<&str>) -> String {
        let counters = place.strides.iter().enumerate().map(|(at, &stride)| (format!("i{at}"), stride));
        let indexed = index.zip(place.indexing).map(|(index, (_, stride))| (index.to_string(), stride));
        let term = |(counter, stride)| if stride == 1 { counter } else { format!("{counter} * {stride}") };
        let mut terms: Vec<String> = counters.chain(indexed).filter(|&(_, stride)| stride != 0).map(term).collect();
        terms.extend((place.offset != 0 || terms.is_empty()).then(|| place.offset.to_string()));
        match place.origin {
            Origin::Buffer(buffer) => format!("{}[{}]", self.name(buffer), terms.join(" + ")),
            Origin::Positions => format!("({})({})", c_type(place.dtype), terms.join(" + ")),
            Origin::Total(reg) => format!("a{reg}"),
        }
    }

    pub fn pass(&mut self, pass: &Pass, schedule: &Schedule, staged: Staged) -> String {
        let mut text = String::new();
        for (reg, &inst) in pass.insts.iter().enumerate() {
            let (place, mut element) = (inst.place().map(|at| &pass.places[at]), String::new());
            if let (Some(place), Inst::Load { index, .. } | Inst::Store { index, .. }) = (place, inst) {
                let index = index.map(|index| self.checked_index(index, place, format!("x{reg}"), schedule, &mut text));
                element = match staged.iter().find(|(at, _)| Some(*at) == inst.place()) {
                    Some((_, variable)) => variable.clone(),
                    None => self.element(place, index.as_deref()),
                };
            }
            let value = match (inst, place) {
                (Inst::Const(value), _) => literal(value),
                (Inst::Load { .. }, _) => element,
                (Inst::Apply(typed, args), _) => {
                    let args = args.map(|arg| format!("r{arg}"));
                    applied(typed, args.each_ref().map(String::as_str), &mut self.functions)
                }
                (Inst::Require(mask), _) => {
                    self.checks = true;
                    format!("failed |= !r{mask};")
                }
                (Inst::Store { value, fold, .. }, Some(place)) => self.store(place, &element, value, fold, schedule),
                (Inst::Reduce { value, factor: Some(factor), .. }, _) => {
                    format!("a{reg} = fma(r{value}, r{factor}, a{reg});")
                }
                (Inst::Reduce { fold, value, .. }, Some(place)) => {
                    let [total, term] = [format!("a{reg}"), format!("r{value}")];
                    format!("{total} = {};", joined(fold, place.dtype, [&total, &term], &mut self.functions))
                }
                (Inst::Store { .. } | Inst::Reduce { .. }, None) => unreachable!("these have a place"),
            };
            _ = match inst.dtype() {
                Some(dtype) => writeln!(text, "const {} r{reg} = {value};", c_type(dtype)),
                None => writeln!(text, "{value}"),
            };
        }
        text
    }

    /// An index that is out of range fails the run, and stands for entry 0 meanwhile.
    fn checked_index(
        &mut self,
        index: Reg,
        place: &Place,
        name: String,
        schedule: &Schedule,
        text: &mut String,
    ) -> String {
        let (is_inside, ty) =
            (format!("(u64)r{index} < {}", place.indexing.unwrap_or_default().0), schedule.index_type());
        self.checks = true;
        _ = writeln!(text, "failed |= !({is_inside});\nconst {ty} {name} = {is_inside} ? ({ty})r{index} : 0;");
        name
    }

    fn store(&mut self, place: &Place, element: &str, value: Reg, fold: Option<Fold>, schedule: &Schedule) -> String {
        let (Origin::Buffer(buffer), value) = (place.origin, format!("r{value}")) else {
            unreachable!("it is written")
        };
        self.written.insert(buffer);
        match fold {
            _ if schedule.roles.atomic.contains(&buffer) => {
                self.has_atomics = true;
                format!("ADD_{}({}, &{element}, {value})", c_type(place.dtype), self.space(buffer))
            }
            Some(fold) => format!("{element} = {};", joined(fold, place.dtype, [element, &value], &mut self.functions)),
            None => format!("{element} = {value};"),
        }
    }
}

//! Branches, loops and transforms inside a program, whose bodies are drawn in turn.

use gradstack::prelude::*;

use super::drawer::{Drawer, EXACT, ROUNDS, op};
use crate::data::{Tensors, count, half, indices, re, tame};
use crate::program::{Body, Flavour, Kind, Step, Wrap};
use crate::run::{Values, Way};

type Finish<'a> = &'a dyn Fn(&mut Drawer, &[usize], usize) -> Vec<usize>;
/// The text, the arguments and the kind of a step.
type Draft = (String, Vec<usize>, Kind);

impl Drawer {
    pub fn control(&mut self, x: usize) -> Option<usize> {
        (self.depth < if self.program.flavour == Flavour::Shards { 3 } else { 2 }).then_some(())?;
        let room = self.room;
        let (text, args, kind) = match self.rng.below(14) {
            0..3 => self.switch(x)?,
            3..7 => self.while_loop(x)?,
            7 | 8 => self.wrapped(x),
            9 => self.vmap(x)?,
            _ => self.scan(x)?,
        };
        let mut step = Step { text, args, outs: vec![], kind };
        let values: Values = self.program.samples.iter().cloned().map(Some).collect();
        let way = Way { is_plain: true, ..self.program.way() };
        let outs = catch(|| step.run(&values, &self.samples_of(&step.args), way)).ok()?;
        outs.iter().all(|out| count(out.shape()) <= (8 * room).max(300)).then_some(())?;
        step.outs = outs.into_iter().map(|out| self.value(out)).collect();
        let outs = self.rng.shuffled(step.outs.clone());
        self.steps.push(step);
        self.scope.extend(&outs[1..]);
        Some(outs[0])
    }

    fn switch(&mut self, x: usize) -> Option<Draft> {
        let (shape, room) = (self.shape_of(x), self.room);
        let like_x = |drawer: &mut Self, _: &[usize], y| vec![drawer.fitted(y, &shape)];
        let (knob, ways) = (self.knob(&[])?, self.rng.pick(&[2, 2, 2, 3, 5]));
        let bodies = (0..ways).map(|_| self.body(vec![], room, None, &like_x)).collect();
        Some(("switch".into(), vec![knob], Kind::Switch(bodies)))
    }

    fn while_loop(&mut self, x: usize) -> Option<Draft> {
        let (shape, room) = (self.shape_of(x), self.room);
        let most = self.rng.pick(&[1, 2, 3, 3, 5, 9, 17, 70]).min(self.patience.max(1));
        let (mut args, looks) = (vec![x], self.rng.one_in(4));
        for _ in 0..self.rng.pick(&[0, 0, 1, 2]) {
            args.push(self.partner(&shape)?);
        }
        let finish = |drawer: &mut Self, params: &[usize], y| {
            [vec![drawer.next_carry(params[0], y)], drawer.other_carries(params, &params[1..])].concat()
        };
        let body = self.body(self.samples_of(&args), room, Some(most), &finish);
        args.push(self.knob(&[])?);
        Some((format!("while_loop most={most} looks={looks}"), args, Kind::While(body, most, looks)))
    }

    fn wrapped(&mut self, x: usize) -> Draft {
        let all = [
            Wrap::Checkpoint,
            Wrap::Jit,
            Wrap::Jit,
            Wrap::CapturingJit,
            Wrap::Custom,
            Wrap::Callback,
            Wrap::Grad,
            Wrap::Jvp,
        ];
        let how = match self.rng.pick(&all[..if self.is_integer() { 6 } else { 8 }]) {
            Wrap::Jit | Wrap::CapturingJit if self.is_uncompiled => Wrap::Checkpoint,
            how => how,
        };
        let body = self.body(self.samples_of(&[x]), self.room, None, &|_, _, y| vec![y]);
        (format!("{how:?}"), vec![x], Kind::Wrapped(body, how))
    }

    fn vmap(&mut self, x: usize) -> Option<Draft> {
        let (shape, sample, room) = (self.shape_of(x), self.program.samples[x].clone(), self.room);
        let rows = *shape.first().filter(|&&rows| rows > 0 && rows <= self.patience)?;
        let (knobs, chunk) = (self.knob(&[rows])?, self.rng.one_in(4).then(|| 1 + rows / 3));
        self.patience = self.patience.div_ceil(rows) * rows;
        // Each row has a counter of its own, which stays below 3.
        let counters = op!(self, EXACT, [knobs] => indices(knobs, 3))?;
        let body = self.body(vec![sample.at(0)], (room / rows).max(4), Some(3), &|_, _, y| vec![y]);
        Some((format!("vmap chunk={chunk:?}"), vec![x, counters], Kind::Vmap(body, chunk)))
    }

    /// The first carry of a scan, and what it scans: the rows of `x` itself, or another value.
    fn scanned(&mut self, x: usize) -> Option<(usize, usize)> {
        let (shape, room) = (self.shape_of(x), self.room);
        if shape.first().is_some_and(|rows| (1..=self.patience).contains(rows)) && self.rng.one_in(5) {
            return Some((op!(self, EXACT, [x] => x.at(0))?, x));
        }
        let length = match self.program.flavour {
            Flavour::Loops if self.rng.one_in(3) => self.common_size(),
            _ => self.rng.pick(&[0, 1, 2, 2, 3, 3, 7, 9, 17, 64, 65]),
        };
        let length = length.min(self.patience.max(1));
        (length * count(&shape) <= (4 * room).max(140)).then_some(())?;
        let entry = if self.rng.one_in(2) && length * count(&shape) <= room { shape.clone() } else { vec![] };
        Some((x, self.operand(&[&[length], &entry[..]].concat())?))
    }

    fn scan(&mut self, x: usize) -> Option<Draft> {
        let (x, xs) = self.scanned(x)?;
        let (shape, scanned, room) = (self.shape_of(x), self.shape_of(xs), self.room);
        let (&length, entry) = scanned.split_first()?;
        let mut args = vec![x];
        for _ in 0..self.rng.below(3) {
            args.push(self.partner(&shape)?);
        }
        let finish = |drawer: &mut Self, params: &[usize], y| {
            let (&x, carries) = params.split_last().unwrap();
            let (other, z) = (drawer.recent(), drawer.fitted(y, &drawer.shape_of(carries[0])));
            let z = op!(drawer, EXACT, [z, x] => z + x).unwrap_or(z);
            let out = if count(&drawer.shape_of(other)) * length <= 4 * room { other } else { x };
            [vec![drawer.next_carry(carries[0], z)], drawer.other_carries(params, &carries[1..]), vec![out]].concat()
        };
        let first = self.rng.tensor(entry, self.program.dtype, false);
        let samples = [self.samples_of(&args), vec![first]].concat();
        let body = self.body(samples, (4 * room / length.max(4)).max(room.min(64)), Some(length), &finish);
        let is_reversed = self.rng.one_in(3);
        args.push(xs);
        Some((format!("scan length={length} reversed={is_reversed}"), args, Kind::Scan(body, is_reversed)))
    }

    fn samples_of(&self, ids: &[usize]) -> Tensors {
        ids.iter().map(|&id| self.program.samples[id].clone()).collect()
    }

    /// A body that takes values like these samples, and then a counter if it runs several `times`.
    /// `finish` makes its results from its parameters and its last value.
    fn body(&mut self, samples: Tensors, room: usize, times: Option<usize>, finish: Finish) -> Body {
        let mut params: Vec<usize> = samples.into_iter().map(|sample| self.value(sample)).collect();
        let outer =
            (std::mem::take(&mut self.steps), self.scope.clone(), self.room, self.counters.clone(), self.patience);
        self.scope.extend(params.iter().rev());
        let counter = times.map(|times| (self.value(Tensor::scalar(0_i64)), times));
        self.counters.extend(counter.filter(|&(_, times)| times > 0));
        (self.depth, self.room, self.patience) = (self.depth + 1, room, self.patience / times.unwrap_or(1).max(1));
        let steps = 1 + self.rng.below(4);
        self.grow(steps);
        self.room = outer.2;
        let results = finish(self, &params, *self.scope.last().unwrap());
        params.extend(counter.map(|(id, _)| id));
        (self.depth, self.scope, self.counters, self.patience) = (self.depth - 1, outer.1, outer.3, outer.4);
        Body { params, steps: std::mem::replace(&mut self.steps, outer.0), results }
    }

    /// The next state of a loop, which stays bounded.
    fn next_carry(&mut self, carry: usize, y: usize) -> usize {
        let y = self.fitted(y, &self.shape_of(carry));
        match self.rng.below(6) {
            _ if self.is_integer() => op!(self, EXACT, [carry, y] => carry * 3 + y),
            2 | 3 if self.program.flavour == Flavour::Loops => op!(self, ROUNDS, [carry, y] => carry * 0.5 + y * 0.125),
            0 => op!(self, ROUNDS, [y] => tame(y)),
            1 => op!(self, ROUNDS, [carry, y] => carry + tame(y) * 0.125),
            _ => op!(self, ROUNDS, [carry, y] => carry * 0.5 + tame(y) * 0.5),
        }
        .unwrap_or(carry)
    }

    /// The carries after the first. Half the time one is a parameter or an outer value as it stands, or a view of one.
    fn other_carries(&mut self, params: &[usize], carries: &[usize]) -> Vec<usize> {
        let next = |&carry: &usize| {
            let (source, param) = (self.recent(), self.rng.pick(params));
            let next = match self.rng.below(6) {
                0 => param,
                1 => op!(self, EXACT, [param] => param.flip(..)).unwrap_or(param),
                2 => self.operand(&self.shape_of(carry)).filter(|&id| id < params[0]).unwrap_or(carry),
                _ => self.next_carry(carry, source),
            };
            self.fitted(next, &self.shape_of(carry))
        };
        carries.iter().map(next).collect()
    }

    /// Branches that keep an error or an endless loop from the examples that would meet it.
    pub fn guarded(&mut self, x: usize) -> Option<usize> {
        let (k, shape) = (self.knob(&[])?, self.shape_of(x));
        match self.rng.below(5) {
            0 => {
                let n = *shape.first().filter(|&&n| n > 0)?;
                op!(self, EXACT, [x, k] => {
                    cond(&indices(k, 2 * n).lt(n), || x.take(0, &indices(k, 2 * n)), || -x.at(0))
                })
            }
            1 => op!(self, EXACT, [x, k] => {
                cond(&indices(k, 3).gt(0), || x * Tensor::scalar(7).remainder(indices(k, 3)), || -x)
            }),
            2 => op!(self, EXACT, [x, k] => {
                let end = indices(k, 6) - 2;
                let start = (Tensor::scalar(0), x.clone());
                let count_up = || while_loop(&start, |s| s.0.not_equal(&end), |s| (&s.0 + 1, tame(&s.1) - x)).1;
                cond(&end.ge(0), count_up, || -x)
            }),
            3 if !self.is_integer() => {
                let x = self.fitted(x, &[2, 2]);
                op!(self, ROUNDS, [x, k] => {
                    let a = (tame(x) * 0.4 + Tensor::eye(2, x.dtype())) * indices(k, 2);
                    cond(&indices(k, 2).gt(0), || a.solve(x), || -x)
                })
            }
            _ => op!(self, EXACT, [x] => cond(&half(x).all(), || x.log(), || x * x)),
        }
    }

    /// Short loops of other forms than a body gets: a `for_loop`, and one that counts down a float.
    pub fn short_loop(&mut self, x: usize) -> Option<usize> {
        let shape = self.shape_of(x);
        (!self.is_integer() && count(&shape) > 0).then_some(())?;
        let z = self.operand(&shape)?;
        match self.rng.below(2) {
            0 => op!(self, ROUNDS, [x, z] => for_loop(3, x, |i, y| tame(&(y * z)) + y.mean() * i)),
            _ => op!(self, ROUNDS, [x, z] => {
                let times = (re(&x.detach().reshape([-1]).at(0)) * 1.7 + 0.0123).abs().clamp(0.0, 3.5);
                while_loop(&(times, x.clone()), |s| s.0.gt(0.5), |s| (&s.0 - 1.0, tame(&(&s.1 * 0.5)) + z)).1
            }),
        }
    }
}

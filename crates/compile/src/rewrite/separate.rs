//! Proves that each part of a batch can run a program by itself.

use super::batch::{Batch, Numbering};
use crate::ir::{Binary, DType, Primitive, Scalar, Unary};
use crate::program::{Access, Callee, Elementwise, Fold, Id, Kind, Node, Program, Region, RegionKind, Role};

/// How a value, as one shard computes it, relates to that of the whole batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Nothing but zeros, which can stand for either of the next two.
    Zero,
    /// It is the same.
    Shared,
    /// The shards' values add up to it.
    Sum,
    /// It is the shard's own examples of it.
    Split,
    /// As `Split`, for the mask of a guard.
    Guard,
    /// Positions along the batch, which count within the shard.
    Counted,
    /// Such positions where a guard is true, of which the least is the donor's.
    Candidates,
    /// It depends on the shard, but only guards: whether any example is active, and which is the donor.
    Local,
}

use Part::{Candidates, Counted, Guard, Local, Shared, Split, Sum, Zero};

impl Part {
    /// The part of a value that may be either.
    fn or(self, other: Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self),
            (Zero, part) | (part, Zero) => Some(part),
            (Shared, Local) | (Local, Shared) => Some(Local),
            _ => None,
        }
    }

    fn has_examples(self) -> bool {
        matches!(self, Split | Guard | Counted | Candidates)
    }

    fn is_shared(self) -> bool {
        matches!(self, Zero | Shared)
    }

    fn is_summand(self) -> bool {
        matches!(self, Zero | Sum)
    }
}

pub fn is_zero(value: Scalar) -> bool {
    value.cast(DType::Bool) == Scalar::Bool(false)
}

/// What shards may do to their shares of a sum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shares {
    Added,
    /// They may be multiplied too, and can then overflow where their total would not.
    Scaled,
}

/// The part of each output, given those of the inputs, unless the examples mix.
pub fn separate(
    program: &Program,
    numbering: &Numbering,
    batch: Batch,
    shares: Shares,
    inputs: &[Part],
) -> Option<Vec<Part>> {
    let results = vec![vec![]; program.callees.len()];
    let mut walk = Walk { program, numbering, batch, shares, parts: vec![], results };
    for (id, node) in program.nodes.iter().enumerate() {
        // A shard gets a shorter batch in every node that has it. So that must be its own examples, and not a
        // dimension of the same length that an inner loop stacks or an eager kernel makes.
        let has_batch = batch.among(numbering.nodes[id], node.shape.len()).next().is_some();
        let part = walk.part(id, inputs).filter(|part| part.has_examples() == has_batch)?;
        walk.parts.push(part);
    }
    let output =
        |(output, &first): (&Access, &usize)| walk.part_of_view(walk.parts[output.node], first, output.axes.len());
    program.outputs.iter().zip(&numbering.outputs).map(output).collect()
}

/// Where the batch lies in the extent of a node.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Nowhere,
    InResult,
    Reduced,
}

struct Walk<'a> {
    program: &'a Program,
    numbering: &'a Numbering,
    batch: Batch<'a>,
    shares: Shares,
    parts: Vec<Part>,
    /// For each callee.
    results: Vec<Vec<Part>>,
}

impl Walk<'_> {
    /// The part of a view that leaves its program. One that repeats a value along the batch is split.
    fn part_of_view(&self, part: Part, first: usize, rank: usize) -> Option<Part> {
        match self.batch.among(first, rank).count() {
            0 => Some(part),
            1 if !matches!(part, Sum | Counted | Candidates) => Some(Split),
            _ => None,
        }
    }

    /// Where the batch lies in a node, unless it lies there twice, as in a matrix of all pairs of examples.
    fn position_of_batch(&self, id: Id) -> Option<Position> {
        let node = &self.program.nodes[id];
        let count_among = |rank| self.batch.among(self.numbering.nodes[id], rank).count();
        match (count_among(node.shape.len()), count_among(node.extent().len())) {
            (0, 0) => Some(Position::Nowhere),
            (0, 1) => Some(Position::Reduced),
            (1, 1) => Some(Position::InResult),
            // An update has the batch among its own dimensions, and again among its value's.
            (1, 2) if node.write().is_some() => Some(Position::InResult),
            _ => None,
        }
    }

    /// The part of a node, from those of its arguments.
    ///
    /// Let `x` be split and `w` shared. Then `x * w` is split, and its total over the batch is a sum. Twice that total is
    /// a sum too. Its square has no part, since the shards' squares do not add up to it, and nor has `x` less that
    /// total, for which each shard would need the others.
    fn part(&mut self, id: Id, inputs: &[Part]) -> Option<Part> {
        let node = &self.program.nodes[id];
        let args: Vec<Part> = node.args.iter().map(|arg| self.parts[arg.node]).collect();
        let position = self.position_of_batch(id)?;
        let (is_split, is_reduced) = (position == Position::InResult, position == Position::Reduced);
        match node.kind {
            // Nodes that compute nothing themselves.
            Kind::Input(at) => Some(inputs[at]),
            Kind::Scalar(value) => Some(if is_zero(value) { Zero } else { Shared }),
            Kind::Constant(_) => (!is_split).then_some(Shared),
            Kind::Positions => Some(if is_split { Counted } else { Shared }),
            Kind::Undef => Some(if is_split { Split } else { Zero }),
            Kind::Call(callee) => self.call(id, callee, &args).map(|()| Shared),
            Kind::Result(at) => {
                let Kind::Call(callee) = self.program.nodes[node.args[0].node].kind else { return None };
                self.results[callee].get(at).copied()
            }

            // The steps by which a guard finds its donor. Each shard may have another, and nothing else may count.
            Kind::Map(Elementwise::Active) if is_split => Some(Guard),
            Kind::Map(Elementwise::Select) if args[..2] == [Guard, Counted] => Some(Candidates),
            Kind::Reduce { .. } if is_reduced && matches!(args[..], [Guard | Candidates]) => Some(Local),
            Kind::Gather if self.picks_example(id) => (!is_split && args[1] == Local).then_some(Local),
            _ if args.contains(&Counted) || args.contains(&Candidates) => None,

            _ => match position {
                Position::InResult => (!args.contains(&Sum)).then_some(Split),
                Position::Reduced => adds_examples_up(node, &args).then_some(Sum),
                Position::Nowhere if args.contains(&Sum) => is_linear(node, &args, self.shares).then_some(Sum),
                Position::Nowhere => Some(if args.contains(&Local) { Local } else { Shared }),
            },
        }
    }

    /// Whether a gather chooses along the batch.
    fn picks_example(&self, id: Id) -> bool {
        let indexed = self.numbering.args[id][0] + self.program.nodes[id].shape.len();
        self.batch.among(indexed, 1).count() == 1
    }

    fn call(&mut self, id: Id, callee: usize, args: &[Part]) -> Option<()> {
        let views = self.program.nodes[id].args.iter().zip(&self.numbering.args[id]);
        let parts =
            views.clone().zip(args).map(|((arg, &first), &part)| self.part_of_view(part, first, arg.axes.len()));
        let args: Vec<Part> = parts.collect::<Option<_>>()?;
        self.results[callee] = match &self.program.callees[callee] {
            Callee::Effect { .. } => return None,
            Callee::Primitive(_, types) if args.iter().all(|part| part.is_shared()) => vec![Shared; types.len()],
            Callee::Primitive(Primitive::Linalg(_), types) if args.iter().all(|&part| part == Split) => {
                let is_in_matrix =
                    |(arg, &first): (&Access, &usize)| self.batch.among(first + arg.axes.len() - 2, 2).count() > 0;
                (!views.clone().any(is_in_matrix)).then(|| vec![Split; types.len()])?
            }
            Callee::Primitive(..) => return None,
            Callee::Region(region) => {
                let is_stepped = |((_, &first), &role): ((_, &usize), _)| {
                    role == Role::Stacked && self.batch.among(first, 1).count() > 0
                };
                if views.zip(&region.roles).any(is_stepped) {
                    return None;
                }
                self.region(region, &self.numbering.bodies[callee], args)?
            }
        };
        Some(())
    }

    fn region(&self, region: &Region, numberings: &[Numbering], mut args: Vec<Part>) -> Option<Vec<Part>> {
        loop {
            // What a shard's own condition decides is no longer the same in all shards.
            let is_local = region.is_conditional() && args[0] == Local;
            let decided = |part: Part| if is_local && part == Shared { Local } else { part };
            let (before, mut results) = (args.clone(), None::<Vec<Part>>);
            for (at, (body, numbering)) in region.bodies.iter().zip(numberings).enumerate() {
                let mut outputs: Vec<Part> =
                    separate(body, numbering, self.batch, self.shares, &args)?.into_iter().map(decided).collect();
                for (arg, output) in region.fed_by(at).into_iter().zip(&mut outputs) {
                    args[arg] = args[arg].or(*output)?;
                    *output = args[arg];
                }
                results = Some(match (&region.kind, results) {
                    (RegionKind::Cond, Some(others)) => {
                        outputs.iter().zip(others).map(|(a, b)| a.or(b)).collect::<Option<_>>()?
                    }
                    (RegionKind::Shards(_), _) => return None,
                    _ => outputs,
                });
            }
            if args == before {
                return results.filter(|_| !region.is_conditional() || args[0] != Sum);
            }
        }
    }
}

/// Whether a node that reduces the batch only adds its examples up.
fn adds_examples_up(node: &Node, args: &[Part]) -> bool {
    match &node.kind {
        Kind::Reduce { fold: Fold::Sum, .. } | Kind::Product => !args.contains(&Sum),
        Kind::Update(write) => write.add && args[0].is_summand() && !args[1..].contains(&Sum),
        _ => false,
    }
}

/// Whether a node is linear in those of its arguments that are sums, all together.
fn is_linear(node: &Node, args: &[Part], shares: Shares) -> bool {
    use Binary::{Add, Div, Mul, StrongDiv, StrongMul, StrongMulBoth, Sub};
    let all_add_up = |parts: &[Part]| parts.iter().all(|part| part.is_summand());
    let may_scale = shares == Shares::Scaled;
    let has_shared_factor = may_scale && args.iter().any(|part| part.is_shared());
    match node.kind {
        Kind::Map(Elementwise::Copy | Elementwise::CheckedValue | Elementwise::Unary(Unary::Neg)) => true,
        Kind::Map(Elementwise::Binary(Add | Sub)) => all_add_up(args),
        Kind::Map(Elementwise::Binary(Mul) | Elementwise::Unmasked(StrongMul | StrongMulBoth)) => has_shared_factor,
        Kind::Map(Elementwise::Binary(Div) | Elementwise::Unmasked(StrongDiv)) => may_scale && args[1].is_shared(),
        Kind::Gather => args[1].is_shared(),
        Kind::Map(Elementwise::Select) => args[0] != Sum && all_add_up(&args[1..]),
        Kind::Reduce { fold: Fold::Sum, .. } | Kind::Product => args.len() == 1 || has_shared_factor,
        Kind::Update(_) => all_add_up(&args[..2]) && args[2..].iter().all(|part| part.is_shared()),
        _ => false,
    }
}

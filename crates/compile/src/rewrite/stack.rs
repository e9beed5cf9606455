//! A scan that only adds a product to a carry stacks the factors instead, and one product follows it.
//!
//! The gradient of a recurrent network's weights is such a sum. Each step would read and write all of it for a few
//! terms, where one long product keeps its totals in registers.

use smallvec::smallvec;

use crate::coverage::Event;
use crate::ir::Binary;
use crate::program::{Access, Args, Callee, Elementwise, Fold, Id, Kind, Node, Program, Region, RegionKind, Role};
use crate::thresholds::Thresholds;

/// A carry to which each step adds products.
struct Total {
    /// Its position among the arguments, and among the results.
    arg: usize,
    result: usize,
    /// The two factors of each product, with the axes of the carry and then the summed ones.
    products: Vec<Args>,
}

/// The factors of a term that is a product, or a sum of products.
fn factors(body: &Program, term: &Access) -> Option<Args> {
    let node = &body.nodes[term.node];
    let is_times = |function| {
        matches!(function, Elementwise::TIMES | Elementwise::Unmasked(Binary::StrongMul | Binary::StrongMulBoth))
    };
    let multiplies = match node.kind {
        Kind::Product => true,
        Kind::Reduce { fold: Fold::Sum, times } | Kind::Map(times) => is_times(times) && node.args.len() == 2,
        _ => false,
    };
    // A known factor may be absent, which a plain product would not know.
    let is_data = |arg: &Access| !matches!(body.nodes[arg.node].kind, Kind::Scalar(_) | Kind::Constant(_));
    let is_plain = multiplies && node.args.iter().all(is_data) && term.is_permutation_of(&node.shape);
    is_plain.then(|| node.args.iter().map(|factor| term.through_product(factor)).collect())
}

impl Total {
    fn of(body: &Program, reads: &[usize], arg: usize, result: usize) -> Option<Self> {
        let (mut pending, mut products, mut has_carry) = (vec![body.outputs[result].clone()], vec![], false);
        while let Some(term) = pending.pop() {
            let node = &body.nodes[term.node];
            match node.kind {
                _ if reads[term.node] > 1 || !node.dtype.is_float() || !term.is_permutation_of(&node.shape) => {
                    return None;
                }
                Kind::Input(at) if at == arg && term == Access::whole(term.node, &node.shape) => has_carry = true,
                Kind::Map(Elementwise::Binary(Binary::Add)) => {
                    pending.extend(node.args.iter().map(|arg| term.through(arg)))
                }
                _ => products.push(factors(body, &term)?),
            }
        }
        (has_carry && !products.is_empty()).then_some(Self { arg, result, products })
    }

    /// Whether a step would stack less than it now reads and writes of the total, and all steps not too much.
    fn gains(&self, body: &Program, length: usize, thresholds: &Thresholds) -> bool {
        let total = &body.nodes[body.outputs[self.result].node];
        let stacked: usize = self.products.iter().flatten().map(Access::distinct_count).sum();
        let stacked_bytes = stacked.saturating_mul(length).saturating_mul(total.dtype.size_in_bytes());
        let are_outer = |factors: &Args| (0..total.shape.len()).all(|dim| !factors.iter().all(|x| x.axes[dim].moves()));
        total.count() > thresholds.max_entries
            && stacked <= total.count()
            && stacked_bytes <= thresholds.small_part.saturating_mul(total.bytes().max(thresholds.epoch_bytes))
            && self.products.iter().all(are_outer)
    }
}

pub fn stack_products(program: &mut Program, thresholds: &Thresholds) {
    let totals_of = |callee: &Callee| {
        let Callee::Region(region @ Region { kind: RegionKind::Scan { length, .. }, .. }) = callee else {
            return vec![];
        };
        let (body, reads) = (&region.bodies[0], region.bodies[0].read_counts());
        let totals = region.fed_by(0).into_iter().enumerate().filter_map(|(at, arg)| Total::of(body, &reads, arg, at));
        totals.filter(|total| total.gains(body, *length, thresholds)).collect()
    };
    let totals: Vec<Vec<Total>> = program.callees.iter().map(totals_of).collect();
    if totals.iter().all(Vec::is_empty) {
        return;
    }
    program.replace_nodes(|program, _, node| {
        if let Kind::Result(at) = node.kind
            && let Kind::Call(callee) = program.nodes[node.args[0].node].kind
            && let Some(total) = totals[callee].iter().find(|total| total.result == at)
        {
            Event::ProductsStacked.count();
            let call = node.args[0].node;
            return total.products.iter().fold(program.nodes[call].args[total.arg].clone(), |sum, factors| {
                let args =
                    factors.iter().map(|factor| stacked(program, call, callee, factor, node.shape.len())).collect();
                let product = program.push(Node { kind: Kind::Product, args, ..node.clone() });
                let plus = Kind::Map(Elementwise::Binary(Binary::Add));
                program.push(Node { kind: plus, args: smallvec![sum, product], ..node.clone() })
            });
        }
        program.push(node)
    });
    program.prune();
}

/// A view of the scan's body at all its steps, which become the first of the axes after `rank`.
fn stacked(program: &mut Program, call: Id, callee: usize, factor: &Access, rank: usize) -> Access {
    let Callee::Region(Region { kind: RegionKind::Scan { length, .. }, roles, bodies }) = &mut program.callees[callee]
    else {
        unreachable!("it is a scan")
    };
    let (body, length) = (&mut bodies[0], *length);
    let source = body.nodes[factor.node].clone();
    let (stack, view) = match source.kind {
        Kind::Input(at) if roles[at] == Role::Stacked => (program.nodes[call].args[at].clone(), factor.clone()),
        _ => {
            // A part of a node is stacked by itself, and windows as the node that they slide over.
            let (entry, view) = match factor.distinct_count() < source.count() {
                true => factor.as_view_of_distinct(),
                false => (Access::whole(factor.node, &source.shape), factor.clone()),
            };
            let shape = [&[length], &entry.shape()[..]].concat();
            let made = (call..program.nodes.len()).find(|&id| {
                let node = &program.nodes[id];
                matches!(node.kind, Kind::Result(at) if node.args[0].node == call && node.shape[..] == shape && body.outputs[at] == entry)
            });
            let result = made.map(|id| Access::whole(id, &shape)).ok_or_else(|| {
                body.outputs.push(entry);
                Node::new(
                    Kind::Result(body.outputs.len() - 1),
                    source.dtype,
                    &shape,
                    smallvec![Access::whole(call, &[])],
                )
            });
            (result.unwrap_or_else(|node| program.push(node)), view)
        }
    };
    let mut all = view.through(&stack.with_axes(stack.axes[1..].iter().copied()));
    all.axes.insert(rank, stack.axes[0]);
    all
}

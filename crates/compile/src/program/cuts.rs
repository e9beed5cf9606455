//! The ways to compute a part of a node from the same part of its arguments.

use smallvec::{SmallVec, smallvec};

use super::{Access, Callee, Elementwise, Fold, Id, Kind, Node, Program, squeezed};
use crate::ir::{Contraction, Primitive, Size, known};

/// One dimension of a node's work, along which its parts do not depend on each other.
#[derive(Clone)]
pub struct Cut {
    pub size: usize,
    /// The node's own dimension, or for a call that of its results' types. Without one, the parts have to be folded.
    pub dim: Option<usize>,
    /// The axis of each argument, if it has one. An update's place has that of its value.
    pub axes: SmallVec<[Option<usize>; 3]>,
}

impl Cut {
    /// The axis of an argument, unless all parts read the same of it.
    pub fn moving_axis(&self, node: &Node, arg: usize) -> Option<usize> {
        self.axes[arg].filter(|&axis| node.args[arg].axes[axis].moves())
    }

    /// Whether each part of the node reads only the same part of an argument whose source is cut like that.
    pub fn reads_same_part(&self, node: &Node, arg: usize, of_source: &Self) -> bool {
        let axis = of_source.dim.and_then(|dim| node.args[arg].aligned_axis(dim, self.size));
        matches!(node.kind, Kind::Result(_))
            || (of_source.size == self.size && axis.is_some() && axis == self.axes[arg])
    }
}

impl Program {
    /// A call and its results have their cuts in the same order.
    pub fn cuts(&self, id: Id) -> Vec<Cut> {
        let node = &self.nodes[id];
        let along = |(axis, &size): (usize, &usize)| Cut {
            size,
            dim: (axis < node.shape.len()).then_some(axis),
            axes: smallvec![Some(axis); node.args.len()],
        };
        match &node.kind {
            Kind::Reduce { fold: Fold::Product, .. } => node.shape.iter().enumerate().map(along).collect(),
            Kind::Map(_) | Kind::Gather | Kind::Reduce { .. } | Kind::Product => {
                node.extent().iter().enumerate().map(along).collect()
            }
            Kind::Update(write) => {
                let of_value = |(axis, &size): (usize, &usize)| {
                    // A product's summed axes are no part of its place.
                    let walk = *write.place.axes.get(axis)?;
                    let is_own = walk.moves() && write.place.aligned_axis(walk.dim, node.shape[walk.dim]) == Some(axis);
                    let dim = is_own.then_some(walk.dim);
                    let axes = [dim].into_iter().chain(node.args[1..].iter().map(|_| Some(axis))).collect();
                    (is_own || (write.add && !walk.moves())).then_some(Cut { size, dim, axes })
                };
                node.args[1].shape().iter().enumerate().filter_map(of_value).collect()
            }
            Kind::Call(callee) => match &self.callees[*callee] {
                Callee::Primitive(primitive, _) if !node.pinned => cuts_of_call(primitive, &node.args),
                _ => vec![],
            },
            &Kind::Result(at) => {
                let call = node.args[0].node;
                let Some(Callee::Primitive(_, types)) = self.callee(&self.nodes[call]) else { return vec![] };
                let shape = known(&types[at].shape).expect("sizes are static");
                let of_result = |cut: Cut| Cut {
                    dim: cut.dim.map(|dim| squeezed(&shape[..dim]).len()),
                    axes: smallvec![None],
                    ..cut
                };
                self.cuts(call).into_iter().map(of_result).collect()
            }
            _ => vec![],
        }
    }

    /// The callee of a call that has only `size` entries along a cut.
    pub fn narrowed_callee(&self, call: &Node, cut: &Cut, size: usize) -> Callee {
        let (Some(Callee::Primitive(primitive, types)), Some(dim)) = (self.callee(call), cut.dim) else {
            unreachable!("no other call has a cut")
        };
        let mut types = types.clone();
        types.iter_mut().for_each(|ty| ty.shape[dim] = Size::from(size));
        Callee::Primitive(primitive.clone(), types)
    }
}

fn cuts_of_call(primitive: &Primitive, args: &[Access]) -> Vec<Cut> {
    let Some(first) = args.first().filter(|_| args.iter().all(|arg| arg.count() > 0)) else { return vec![] };
    let in_all =
        |dim: usize| Cut { size: first.axes[dim].size, dim: Some(dim), axes: smallvec![Some(dim); args.len()] };
    let of_product = |Contraction { lhs, rhs, out }: &Contraction| {
        let of_label = |(dim, label): (usize, &u8)| {
            let axes: SmallVec<_> =
                [lhs, rhs].iter().map(|labels| labels.iter().position(|each| each == label)).collect();
            let size =
                axes.iter().zip(args).find_map(|(axis, arg): (&Option<usize>, _)| Some(arg.axes[(*axis)?].size))?;
            Some(Cut { size, dim: Some(dim), axes })
        };
        out.iter().enumerate().filter_map(of_label).collect()
    };
    let mut cuts: Vec<Cut> = match *primitive {
        Primitive::Fourier(_, along)
        | Primitive::Argsort { dim: along, .. }
        | Primitive::CumulativeArg { dim: along, .. }
        | Primitive::Cumulative(_, along)
        | Primitive::Recurrence(along)
        | Primitive::StrongRecurrence(along) => (0..first.axes.len()).filter(|&dim| dim != along).map(in_all).collect(),
        Primitive::Linalg(_) => (0..first.axes.len() - 2).map(in_all).collect(),
        Primitive::Contract(ref labels) | Primitive::StrongContract(ref labels, _) => of_product(labels),
        _ => vec![],
    };
    let fits = |cut: &Cut| {
        cut.axes.iter().zip(args).all(|(axis, arg)| axis.is_none_or(|axis| arg.axes[axis].size == cut.size))
    };
    cuts.retain(|cut| cut.size > 1 && fits(cut));
    cuts
}

impl Node {
    /// Whether computing less of it, or computing it twice, could change what is checked.
    pub fn is_check(&self) -> bool {
        self.pinned || matches!(self.kind, Kind::Map(Elementwise::Assume | Elementwise::CheckedValue))
    }
}

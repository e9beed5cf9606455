//! Takes out of a program the dimensions that have come to have one entry, as the batch of a lone example has.

use crate::ir::Scalar;
use crate::program::{Access, Callee, Elementwise, Fold, Kind, Node, Program, Source};

/// Without the axes of one entry, but for the last, if an index chooses along that.
fn squeezed(view: &Access, is_indexed: bool) -> Access {
    let (free, indexed) = view.axes.split_at(view.axes.len() - usize::from(is_indexed));
    view.with_axes(free.iter().filter(|axis| axis.size != 1).chain(indexed).copied())
}

pub fn squeeze(program: &mut Program) {
    program.callees.iter_mut().flat_map(Callee::bodies_mut).for_each(squeeze);
    program.replace_nodes(|program, _, node| {
        match (&node.kind, &node.args[..]) {
            (Kind::Gather, [source, _]) if !node.pinned && source.axes[node.shape.len()].size == 1 => {
                return source.with_axes(source.axes[..node.shape.len()].iter().copied());
            }
            (Kind::Map(Elementwise::Select), [_, then, otherwise]) if then == otherwise => return then.clone(),
            _ => {}
        }
        let mut new = Node {
            pinned: node.pinned,
            site: node.site,
            ..Node::new(node.kind.clone(), node.dtype, &node.shape, node.args.clone())
        };
        // An eager kernel has the types that it was given.
        if !matches!(program.callee(&node), Some(Callee::Primitive(..))) {
            for (at, arg) in new.args.iter_mut().enumerate() {
                *arg = squeezed(arg, at == 0 && node.kind == Kind::Gather);
            }
        }
        match &mut new.kind {
            Kind::Update(write) => {
                write.place =
                    squeezed(&write.place.through(&Access::whole(0, &node.shape)), write.source == Source::Indexed);
            }
            Kind::Positions if new.shape.is_empty() => new.kind = Kind::Scalar(Scalar::zero(node.dtype)),
            Kind::Product if new.args[0].axes.len() == new.shape.len() => {
                new.kind = Kind::Reduce { fold: Fold::Sum, times: Elementwise::TIMES };
            }
            _ => {}
        }
        Access::whole(program.push(new).node, &node.shape)
    });
    program.outputs.iter_mut().for_each(|output| *output = output.squeeze());
}

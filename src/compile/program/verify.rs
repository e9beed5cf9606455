//! What every program must satisfy.

use super::{Access, Callee, Elementwise, Flow, Kind, Node, Program, Source};
use crate::error::{Result, ensure};
use crate::ir::DType;

impl Program {
    pub fn verify(&self) -> Result<()> {
        for (id, node) in self.nodes.iter().enumerate() {
            self.verify_node(id, node).map_err(|error| error.within(format_args!("%{id}")))?;
        }
        self.outputs.iter().try_for_each(|output| self.verify_read(output, self.nodes.len()))?;
        self.callees.iter().flat_map(Callee::bodies).try_for_each(Self::verify)
    }

    fn verify_read(&self, access: &Access, reader: usize) -> Result<()> {
        ensure!(access.node < reader, Value, "it reads {access}, which does not come before it");
        ensure!(access.lies_in(&self.nodes[access.node].shape), Value, "{access} reaches outside its node");
        Ok(())
    }

    fn verify_node(&self, id: usize, node: &Node) -> Result<()> {
        node.args.iter().try_for_each(|arg| self.verify_read(arg, id))?;
        ensure!(!node.shape.contains(&1), Value, "it has a dimension of size 1");
        let extent = node.extent();
        let all_span = |args: &[Access], shape: &[usize]| args.iter().all(|arg| *arg.shape() == *shape);
        let keeps_dtype = |arg: &Access| self.dtype(arg) == node.dtype;
        let fits = match (&node.kind, &node.args[..]) {
            (Kind::Input(_) | Kind::Scalar(_) | Kind::Constant(_) | Kind::Positions | Kind::Blank, args) => {
                args.is_empty()
            }
            (Kind::Map(Elementwise::Compare(_) | Elementwise::IsAbsent | Elementwise::Cast(_)), args) => {
                all_span(args, &extent)
            }
            (Kind::Map(Elementwise::Select), args @ [mask, a, b]) => {
                all_span(args, &extent) && self.dtype(mask) == DType::Bool && keeps_dtype(a) && keeps_dtype(b)
            }
            (Kind::Map(_), args @ [first, ..]) => all_span(args, &extent) && keeps_dtype(first),
            (Kind::Reduce { .. } | Kind::Product, args @ ([_] | [_, _])) => {
                all_span(args, &extent) && extent.starts_with(&node.shape) && args.iter().all(keeps_dtype)
            }
            (Kind::Gather, [source, index]) => {
                let has_one_more = source.shape().split_last().is_some_and(|(_, own)| *own == *node.shape);
                has_one_more && index.shape() == node.shape && keeps_dtype(source) && self.dtype(index) == DType::I64
            }
            (Kind::Update(write), [base, rest @ ..]) => {
                let (of_value, of_place) = (&extent[node.shape.len()..], write.place.shape());
                let place_fits = match write.source {
                    Source::Value => *of_place == *of_value,
                    Source::Product => of_value.starts_with(&of_place),
                    Source::Indexed => of_place.split_last().is_some_and(|(_, own)| own == of_value),
                };
                let count = if write.source == Source::Value { 1 } else { 2 };
                let args_fit = base.shape() == node.shape && rest.len() == count && all_span(rest, of_value);
                place_fits && args_fit && write.place.lies_in(&node.shape) && keeps_dtype(base) && keeps_dtype(&rest[0])
            }
            (Kind::Pieces(pieces), args) => {
                let fits = |(place, arg): (&Access, &Access)| {
                    place.shape() == arg.shape() && place.lies_in(&node.shape) && keeps_dtype(arg)
                };
                pieces.places.len() == args.len() && pieces.places.iter().zip(args).all(fits)
            }
            (Kind::Call(_), args) => self.flow(node).is_none_or(|flow| self.carries_keep_their_types(flow, args)),
            (Kind::Result(_), [call]) => matches!(self.nodes[call.node].kind, Kind::Call(_)),
            _ => false,
        };
        ensure!(fits, Value, "the arguments do not fit a node of kind `{}`", node.name());
        Ok(())
    }

    fn carries_keep_their_types(&self, flow: &Flow, args: &[Access]) -> bool {
        let body_keeps = |(at, body): (usize, &Program)| {
            let mut carries = flow.fed_by(at).into_iter().map(|arg| &args[arg]).zip(&body.outputs);
            carries.all(|(first, next)| first.shape() == next.shape() && self.dtype(first) == body.dtype(next))
        };
        flow.roles.len() == args.len() && flow.bodies.iter().enumerate().all(body_keeps)
    }
}

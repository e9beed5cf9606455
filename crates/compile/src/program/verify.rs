//! What every program must satisfy.

use super::{
    Access, Callee, Elementwise, Join, Kind, Node, Program, Region, RegionKind, Role, Sharding, Source, squeezed,
};
use crate::error::{Result, ensure};
use crate::ir::{DType, Dims, known};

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
            (Kind::Input(_) | Kind::Scalar(_) | Kind::Constant(_) | Kind::Positions | Kind::Undef, args) => {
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
                let has_one_more = source.shape().split_last().is_some_and(|(_, leading)| *leading == *node.shape);
                has_one_more && index.shape() == node.shape && keeps_dtype(source) && self.dtype(index) == DType::I64
            }
            (Kind::Update(write), [base, rest @ ..]) => {
                let (of_value, of_place) = (&extent[node.shape.len()..], write.place.shape());
                let place_fits = match write.source {
                    Source::Value => *of_place == *of_value,
                    Source::Product => of_value.starts_with(&of_place),
                    Source::Indexed => of_place.split_last().is_some_and(|(_, leading)| leading == of_value),
                };
                let count = if write.source == Source::Value { 1 } else { 2 };
                let args_fit = base.shape() == node.shape && rest.len() == count && all_span(rest, of_value);
                place_fits && args_fit && write.place.lies_in(&node.shape) && keeps_dtype(base) && keeps_dtype(&rest[0])
            }
            (Kind::Concat(concat), args) => {
                let fits = |(place, arg): (&Access, &Access)| {
                    place.shape() == arg.shape() && place.lies_in(&node.shape) && keeps_dtype(arg)
                };
                concat.places.len() == args.len() && concat.places.iter().zip(args).all(fits)
            }
            (Kind::Call(_), args) => self.region(node).is_none_or(|region| {
                region.roles.len() == args.len()
                    && self.inputs_fit(region, args)
                    && self.carries_keep_their_types(region, args)
            }),
            (&Kind::Result(at), [call]) => self.result_fits(node, at, &self.nodes[call.node]),
            _ => false,
        };
        ensure!(fits, Value, "the arguments do not fit a node of kind `{}`", node.name());
        Ok(())
    }

    fn carries_keep_their_types(&self, region: &Region, args: &[Access]) -> bool {
        let body_keeps = |(at, body): (usize, &Program)| {
            let mut carries = region.fed_by(at).into_iter().map(|arg| &args[arg]).zip(&body.outputs);
            carries.all(|(first, next)| first.shape() == next.shape() && self.dtype(first) == body.dtype(next))
        };
        region.bodies.iter().enumerate().all(body_keeps)
    }

    /// Whether each input of a body has the type of what it sees of its argument.
    fn inputs_fit(&self, region: &Region, args: &[Access]) -> bool {
        let fits = |body: usize, input: &Node| {
            let Kind::Input(at) = input.kind else { return true };
            let Some(arg) = args.get(at) else { return false };
            let mut shape = arg.shape();
            let is_whole = match (region.roles[at], &region.kind) {
                (
                    Role::Stacked,
                    &RegionKind::Scan { length, .. } | &RegionKind::Shards(Sharding { count: length, .. }),
                ) => shape.remove(0) == length,
                (Role::Split(dim), RegionKind::Shards(sharding)) => {
                    let size = if body == 0 { sharding.size } else { sharding.last_size };
                    std::mem::replace(&mut shape[dim], size) == sharding.examples()
                }
                (role, _) => !matches!(role, Role::Stacked | Role::Split(_)),
            };
            is_whole && (self.dtype(arg), shape) == (input.dtype, input.shape.clone())
        };
        region.bodies.iter().enumerate().all(|(at, body)| body.nodes.iter().all(|node| fits(at, node)))
    }

    /// Whether a result has the type that its call gives at its position.
    fn result_fits(&self, result: &Node, at: usize, call: &Node) -> bool {
        let is_of = |dtype: DType, shape: &[usize]| (dtype, squeezed(shape)) == (result.dtype, result.shape.clone());
        match self.callee(call) {
            None => false,
            Some(Callee::Effect { .. }) => true,
            Some(Callee::Primitive(_, types)) => {
                types.get(at).is_some_and(|ty| known(&ty.shape).is_some_and(|shape| is_of(ty.dtype, shape)))
            }
            Some(Callee::Region(region)) => {
                (0..region.bodies.len()).filter(|&body| region.gives_results(body)).all(|body| {
                    let Some(output) = region.bodies[body].outputs.get(at) else { return false };
                    is_of(region.bodies[body].dtype(output), &shape_of_result(region, body, at, output.shape()))
                })
            }
        }
    }
}

/// What a region makes of the outputs that a body gives at this position.
fn shape_of_result(region: &Region, body: usize, at: usize, mut shape: Dims) -> Dims {
    match &region.kind {
        &RegionKind::Scan { length, .. } if region.is_stacked(at) => shape.insert(0, length),
        RegionKind::Shards(sharding) => match sharding.joins[at] {
            Join::Along(dim) if body == 0 => shape[dim] += sharding.examples() - sharding.size,
            Join::Along(dim) => shape[dim] += sharding.examples() - sharding.last_size,
            Join::Stacked => shape.insert(0, sharding.count),
            Join::Summed => {}
        },
        _ => {}
    }
    shape
}

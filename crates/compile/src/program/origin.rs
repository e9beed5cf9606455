//! Follows a large value back through the writes that made it, to the input in whose place all of them could be made.

use super::{Access, Kind, Program, Region, RegionKind, Source};

impl Program {
    /// The position of the input that a view is, but for writes to parts of it and reshapes.
    pub fn origin(&self, view: &Access) -> Option<usize> {
        let mut view = view;
        loop {
            let node = &self.nodes[view.node];
            if !view.splits_all_of(&node.shape) {
                return None;
            }
            view = match &node.kind {
                Kind::Input(at) => return Some(*at),
                Kind::Update(write) if self.nodes[node.args[0].node].kind == Kind::Undef => {
                    let merges = write.source == Source::Value && write.place.splits_all_of(&node.shape);
                    node.args.get(1).filter(|_| merges)?
                }
                Kind::Update(_) => &node.args[0],
                &Kind::Result(at) => {
                    let call = &self.nodes[node.args[0].node];
                    &call.args[self.region(call)?.origin(at)?]
                }
                _ => return None,
            };
        }
    }
}

impl Region {
    /// The argument that a result is, whichever bodies run, but for writes to parts of it.
    pub fn origin(&self, result: usize) -> Option<usize> {
        let of_body = |body: &Program| body.origin(&body.outputs[result]);
        match (&self.kind, &self.bodies[..]) {
            (RegionKind::Cond, [then, otherwise]) => of_body(then).filter(|&arg| of_body(otherwise) == Some(arg)),
            (RegionKind::Scan { .. } | RegionKind::While, [body]) => {
                self.fed_by(0).get(result).copied().filter(|&carry| of_body(body) == Some(carry))
            }
            _ => None,
        }
    }
}

//! Removes what no output depends on: nodes, and the results, carries and captures of branches and loops.

use super::{Axis, Callee, Id, Kind, Node, Program, Region, RegionKind, Role};
use crate::ir::DType;

/// For each entry, how many before it are kept.
fn renumbering(is_kept: &[bool]) -> Vec<usize> {
    is_kept.iter().scan(0, |count, &is_kept| Some(std::mem::replace(count, *count + usize::from(is_kept)))).collect()
}

fn retain<T>(list: &mut Vec<T>, is_kept: &[bool]) {
    let mut flags = is_kept.iter();
    list.retain(|_| flags.next() == Some(&true));
}

impl Node {
    /// Makes a gather or scatter that nothing reads a gather that reads only its index, and fails as it would.
    fn keep_only_its_check(&mut self) {
        let (along, index) = match self.write() {
            _ if !self.is_indexed() => return,
            Some(write) => (write.place.axes.last(), &self.args[2]),
            None => (self.args[0].axes.last(), &self.args[1]),
        };
        let index = index.without_repeats();
        let mut source = index.clone();
        source.axes.extend(along.map(|along| Axis::broadcast(along.size)));
        let examples = self.examples.filter(|_| self.kind == Kind::Gather && self.shape == index.shape());
        let check = Self::new(Kind::Gather, DType::I64, &index.shape(), [source, index].into());
        *self = Self { pinned: true, site: self.site, examples, ..check };
    }
}

impl Program {
    pub fn prune(&mut self) {
        let mut is_live = vec![false; self.nodes.len()];
        for output in &self.outputs {
            is_live[output.node] = true;
        }
        // For each callee, the living nodes that are its results.
        let mut results: Vec<Vec<(Id, usize)>> = vec![vec![]; self.callees.len()];
        for id in (0..self.nodes.len()).rev() {
            if self.nodes[id].pinned && !std::mem::replace(&mut is_live[id], true) {
                self.nodes[id].keep_only_its_check();
            }
            match self.nodes[id].kind {
                _ if !is_live[id] => continue,
                Kind::Result(at) => {
                    let Kind::Call(callee) = self.nodes[self.nodes[id].args[0].node].kind else { continue };
                    results[callee].push((id, at));
                }
                Kind::Call(callee) => self.prune_call(id, callee, &results[callee]),
                _ => {}
            }
            for arg in &self.nodes[id].args {
                is_live[arg.node] = true;
            }
        }
        self.retain_nodes(&is_live);
    }

    fn prune_call(&mut self, id: Id, callee: usize, results: &[(Id, usize)]) {
        let Callee::Region(region) = &mut self.callees[callee] else { return };
        let (kept_args, kept_results) = region.prune(&results.iter().map(|&(_, at)| at).collect::<Vec<_>>());
        let mut flags = kept_args.into_iter();
        self.nodes[id].args.retain(|_| flags.next() == Some(true));
        let positions = renumbering(&kept_results);
        for &(result, at) in results {
            self.nodes[result].kind = Kind::Result(positions[at]);
        }
    }

    fn retain_nodes(&mut self, is_live: &[bool]) {
        self.import_steps.clear();
        retain(&mut self.nodes, is_live);
        let ids = renumbering(is_live);
        let reads = self.nodes.iter_mut().flat_map(|node| &mut node.args).chain(&mut self.outputs);
        for access in reads {
            access.node = ids[access.node];
        }

        let mut callees: Vec<_> = std::mem::take(&mut self.callees).into_iter().map(Some).collect();
        for node in &mut self.nodes {
            if let Kind::Call(at) = &mut node.kind {
                self.callees.extend(callees[*at].take());
                *at = self.callees.len() - 1;
            }
        }
    }

    /// Raises the flags of the inputs that these outputs or a pinned node depend on.
    fn mark_inputs(&self, outputs: &[bool], inputs: &mut [bool]) {
        let mut is_live: Vec<bool> = self.nodes.iter().map(|node| node.pinned).collect();
        for (output, &wanted) in self.outputs.iter().zip(outputs) {
            is_live[output.node] |= wanted;
        }
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if is_live[id] {
                for arg in &node.args {
                    is_live[arg.node] = true;
                }
                if let Kind::Input(at) = node.kind {
                    inputs[at] = true;
                }
            }
        }
    }
}

impl Region {
    /// Keeps what the `wanted` results need. Tells which arguments and which results remain.
    fn prune(&mut self, wanted: &[usize]) -> (Vec<bool>, Vec<bool>) {
        let mut outputs: Vec<Vec<bool>> = self.bodies.iter().map(|body| vec![false; body.outputs.len()]).collect();
        for body in (0..self.bodies.len()).filter(|&body| self.gives_results(body)) {
            for &at in wanted {
                outputs[body][at] = true;
            }
        }
        let mut args = vec![false; self.roles.len()];
        if self.is_conditional() {
            args[0] = true;
        }
        // A carry that is read must be passed on, which may read others.
        loop {
            let before = args.clone();
            for (at, (body, outputs)) in self.bodies.iter().zip(&mut outputs).enumerate() {
                for (output, arg) in self.fed_by(at).into_iter().enumerate() {
                    args[arg] |= outputs[output];
                    outputs[output] = args[arg];
                }
                body.mark_inputs(outputs, &mut args);
            }
            if args == before {
                break;
            }
        }

        let positions = renumbering(&args);
        for (body, outputs) in self.bodies.iter_mut().zip(&outputs) {
            retain(&mut body.outputs, outputs);
            body.prune();
            for node in &mut body.nodes {
                if let Kind::Input(at) = &mut node.kind {
                    *at = positions[*at];
                }
            }
        }
        retain::<Role>(&mut self.roles, &args);
        let results = outputs.pop().expect("a region has a body");
        if let RegionKind::Shards(sharding) = &mut self.kind {
            retain(&mut sharding.joins, &results);
        }
        (args, results)
    }
}

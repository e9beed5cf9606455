//! Steps that call an eager kernel or a callback.

use super::body::{Planner, Scheduler};
use super::notes::note_of;
use crate::error::Result;
use crate::ir::Layout;
use crate::plan::{Action, HostCall, Note, Storage, Work};
use crate::program::{Callee, Id, Kind};

impl<S: Scheduler> Planner<'_, S> {
    pub fn call(&mut self, id: Id) -> Result<()> {
        let (program, note) = (self.program, note_of(self.program, &[id]));
        let Kind::Call(callee) = program.nodes[id].kind else { unreachable!("a group without a kernel is a call") };
        let (work, label) = match &program.callees[callee] {
            Callee::Region(region) => return self.region(id, callee, region, Note { label: region.name(), ..note }),
            Callee::Primitive(primitive, types) => {
                (Work::Primitive(primitive.clone(), types.clone()), format!("eager {} -> {types:?}", primitive.name()))
            }
            Callee::Effect { op, name } => (Work::Effect(*op), format!("effect {name}")),
        };
        let operands = program.nodes[id].args.iter().map(|arg| self.located(arg)).collect();
        let (mut results, mut bytes_written) = (vec![], 0);
        for (at, result) in self.results_of(id) {
            let node = &program.nodes[result];
            let storage = self.draft.buffer(node.dtype, Layout::row_major(&node.shape), Storage::Result);
            results.resize(results.len().max(at + 1), None);
            results[at] = Some(storage.buffer);
            bytes_written += node.bytes();
            self.keep(result, storage);
        }
        let call = HostCall { work, operands, results, site: program.nodes[id].site };
        self.step(Action::HostCall(Box::new(call)), Note { label, bytes_written, ..note });
        Ok(())
    }

    /// The position and the node of each result that is used.
    pub fn results_of(&self, call: Id) -> Vec<(usize, Id)> {
        let result = |&(id, _): &(Id, usize)| {
            if let Kind::Result(at) = self.program.nodes[id].kind { Some((at, id)) } else { None }
        };
        self.groups.readers[call].iter().filter_map(result).collect()
    }
}

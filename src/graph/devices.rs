//! What a graph says of devices by itself, whatever its inputs are.

use super::{Control, Graph};
use crate::ir::{DeviceId, Primitive};

impl Graph {
    /// The GPUs on which its constants lie or to which it moves data, in its bodies too.
    pub(crate) fn gpus(&self) -> Vec<DeviceId> {
        let mut found: Vec<DeviceId> = self.constants.iter().filter_map(|(_, value)| value.known_device()).collect();
        for node in &self.nodes {
            if let Some(&Primitive::ToDevice(device)) = node.op.primitive() {
                found.push(device);
            }
            found.extend(node.op.control().into_iter().flat_map(Control::bodies).flat_map(|(_, body)| body.gpus()));
        }
        found.retain(|&device| device != DeviceId::Cpu);
        found.dedup();
        found
    }

    /// For each output, whether the graph moves it, or all that it comes from, to the host.
    pub(crate) fn outputs_sent_to_host(&self, device: DeviceId) -> Vec<bool> {
        // What comes from no input and from no GPU follows whatever it meets.
        let mut places: Vec<Option<DeviceId>> = vec![None; self.types.len()];
        for &var in &self.inputs {
            places[var] = Some(device);
        }
        for (var, constant) in &self.constants {
            places[*var] = constant.known_device().filter(|&own| own == device);
        }
        for node in &self.nodes {
            let place = match node.op.primitive() {
                Some(&Primitive::ToDevice(wanted)) => Some(wanted),
                _ => node.operands.iter().filter_map(|&var| places[var]).max(),
            };
            for &var in &node.results {
                places[var] = place;
            }
        }
        self.outputs.iter().map(|&var| places[var] == Some(DeviceId::Cpu)).collect()
    }
}

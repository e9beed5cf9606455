//! Follows dimensions through a program and all its bodies, to find every place where a batch lies.

use crate::ir::{Dims, Primitive};
use crate::program::{Access, Callee, DisjointSets, Id, Kind, Node, Program, Region, Role};

/// The number of the first dimension of everything in one program that has dimensions.
pub struct Numbering {
    /// For each node, its extent.
    pub nodes: Vec<usize>,
    /// For each node, the axes of each argument.
    pub args: Vec<Dims>,
    pub outputs: Dims,
    /// For each callee.
    pub bodies: Vec<Vec<Numbering>>,
}

/// One class of dimensions.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub classes: &'a [usize],
    pub class: usize,
}

impl Batch<'_> {
    /// Which of the `rank` dimensions from number `first` on are the batch.
    pub fn among(self, first: usize, rank: usize) -> impl Iterator<Item = usize> {
        (0..rank).filter(move |dim| self.classes[first + dim] == self.class)
    }
}

/// The axes of an argument that are not those of the node's extent get numbers of their own.
fn has_own_axes(node: &Node, arg: usize) -> bool {
    matches!(node.kind, Kind::Call(_)) || (node.kind == Kind::Gather && arg == 0)
}

impl Numbering {
    pub fn of(program: &Program, sets: &mut DisjointSets) -> Self {
        let bodies =
            program.callees.iter().map(|callee| callee.bodies().iter().map(|body| Self::of(body, sets)).collect());
        let mut this = Self { nodes: vec![], args: vec![], outputs: Dims::new(), bodies: bodies.collect() };
        for (id, node) in program.nodes.iter().enumerate() {
            let first = sets.add(node.extent().len());
            let number = |(at, arg): (usize, &Access)| {
                let first_axis =
                    if has_own_axes(node, at) { sets.add(arg.axes.len()) } else { first + node.first_axis(at) };
                sets.relate(&program.nodes[arg.node].shape, this.nodes[arg.node], arg, first_axis);
                first_axis
            };
            let args = node.args.iter().enumerate().map(number).collect();
            this.nodes.push(first);
            this.args.push(args);
            this.relate_inside(program, id, sets);
        }
        for output in &program.outputs {
            let first_axis = sets.add(output.axes.len());
            sets.relate(&program.nodes[output.node].shape, this.nodes[output.node], output, first_axis);
            this.outputs.push(first_axis);
        }
        this
    }

    /// Relates the dimensions that belong to one node, or to a call and its bodies and results.
    fn relate_inside(&self, program: &Program, id: Id, sets: &mut DisjointSets) {
        let (node, first) = (&program.nodes[id], self.nodes[id]);
        match &node.kind {
            Kind::Gather => join(sets, first, self.args[id][0], node.shape.len()),
            Kind::Update(write) if node.is_indexed() => {
                let place = write.place.with_axes(write.place.axes[..node.args[1].axes.len()].iter().copied());
                sets.relate(&node.shape, first, &place, first + node.shape.len());
            }
            Kind::Update(write) => sets.relate(&node.shape, first, &write.place, first + node.shape.len()),
            &Kind::Call(callee) => match &program.callees[callee] {
                Callee::Region(region) => self.relate_bodies(region, node, &self.args[id], &self.bodies[callee], sets),
                Callee::Primitive(Primitive::Linalg(_), _) => {
                    let leading = node.args[0].axes.len() - 2;
                    for &arg in &self.args[id] {
                        join(sets, arg, self.args[id][0], leading);
                    }
                }
                _ => {}
            },
            &Kind::Result(at) => {
                let call = node.args[0].node;
                let Kind::Call(callee) = program.nodes[call].kind else { return };
                match &program.callees[callee] {
                    Callee::Region(region) => {
                        let skipped = usize::from(region.is_stacked(at));
                        for (_, body) in
                            self.bodies[callee].iter().enumerate().filter(|&(at, _)| region.gives_results(at))
                        {
                            join(sets, first + skipped, body.outputs[at], node.shape.len() - skipped);
                        }
                    }
                    Callee::Primitive(Primitive::Linalg(_), _) => {
                        let axes = &program.nodes[call].args[0].axes;
                        let leading = (0..axes.len() - 2).filter(|&axis| axes[axis].size != 1);
                        for (dim, axis) in leading.enumerate() {
                            sets.join(first + dim, self.args[call][0] + axis);
                        }
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn relate_bodies(&self, region: &Region, call: &Node, args: &[usize], bodies: &[Self], sets: &mut DisjointSets) {
        for (at, (body, numbering)) in region.bodies.iter().zip(bodies).enumerate() {
            for (node, &first) in body.nodes.iter().zip(&numbering.nodes) {
                if let Kind::Input(arg) = node.kind {
                    join(sets, first, args[arg] + usize::from(region.roles[arg] == Role::Stacked), node.shape.len());
                }
            }
            for (arg, &output) in region.fed_by(at).into_iter().zip(&numbering.outputs) {
                join(sets, args[arg], output, call.args[arg].axes.len());
            }
        }
    }
}

fn join(sets: &mut DisjointSets, a: usize, b: usize, count: usize) {
    for dim in 0..count {
        sets.join(a + dim, b + dim);
    }
}

//! Drawing the program of a seed: its flavour, its transforms, its sizes and its steps.

mod chains;
mod control;
mod drawer;
mod elementwise;
mod families;
mod indexing;
mod layout;
mod matrices;
mod reductions;
mod signals;

use gradstack::DType::*;

use crate::data::Rng;
use crate::options::{Options, Thresholds};
use crate::program::Flavour::{self, *};
use crate::program::{Body, Layer, Program};
use drawer::{Drawer, Lens};

const FLAVOURS: [Flavour; 25] = [
    General, General, General, Shards, Shards, Shards, Shards, Loops, Loops, Loops, Stencil, Stencil, Grids, Grids,
    Products, Products, Matrices, Small, Small, Small, Large, Chains, Chains, Chains, Chains,
];

/// How large a program's arrays and batches are.
#[derive(Clone, Copy, PartialEq)]
enum Scale {
    /// A few hundred elements, which is enough to pass shrunk thresholds.
    Miniature,
    Usual,
    Roomy,
}

pub fn draw(seed: u64, options: &Options) -> Program {
    let mut rng = Rng::of(seed, 0);
    let flavour = options.flavour.unwrap_or(rng.pick(&FLAVOURS));
    let dtype = rng.pick(&[F64, F64, F64, F64, F64, F32, F32, F32, C128, C128, C64, I64]);
    let is_hostile = (rng.one_in(3) || options.hostile) && !options.ordinary;
    let thresholds = thresholds(seed, options);
    let scale = scale(seed, flavour, thresholds.is_some(), options);
    let (layers, room) = layers(&mut rng, flavour, scale, options);

    let (samples, inputs, constants, main) = Default::default();
    let program = Program { seed, flavour, dtype, is_hostile, thresholds, samples, inputs, constants, main, layers };
    let (scope, counters, steps) = Default::default();
    let (is_uncompiled, is_miniature, lens) = (options.uncompiled, scale == Scale::Miniature, Lens::Own);
    let patience = if is_miniature {
        30
    } else if is_uncompiled {
        60
    } else {
        140
    };
    let mut drawer =
        Drawer { rng, program, scope, counters, steps, room, patience, depth: 0, lens, is_uncompiled, is_miniature };
    let shape = drawer.shape(match flavour {
        Large | Grids => room / 5,
        General | Products | Matrices | Stencil if scale == Scale::Roomy => room / 20,
        Chains => room / 8,
        Stencil if is_miniature => room / 5,
        Stencil => room.min(1000) / 2,
        Loops => 9,
        _ => 0,
    });
    drawer.scope = vec![drawer.fresh_of(&shape, dtype).unwrap()];
    let most = match flavour {
        Shards | Loops => 3,
        Large | Grids | Matrices | Chains => 5,
        Small | Stencil | Products => 8,
        General => drawer.rng.pick(&[6, 12, 12, 30]),
    };
    let steps = 1 + drawer.rng.below(most);
    drawer.grow(steps);
    let results = [*drawer.scope.last().unwrap()]
        .into_iter()
        .chain((0..drawer.rng.below(3)).map(|_| drawer.rng.pick(&drawer.scope)));
    drawer.program.main = Body { params: vec![], results: results.collect(), steps: drawer.steps };
    let pruned = drawer.program.clone().pruned();
    if pruned.inputs.is_empty() { drawer.program } else { pruned }
}

fn thresholds(seed: u64, options: &Options) -> Option<u64> {
    let mut rng = Rng::of(seed, 4);
    let (shrunk_by, is_shrunk) = (rng.next(), rng.one_in(2));
    match options.thresholds {
        Thresholds::Real => None,
        Thresholds::Shrunk => Some(shrunk_by),
        Thresholds::Mixed => is_shrunk.then_some(shrunk_by),
    }
}

fn scale(seed: u64, flavour: Flavour, is_shrunk: bool, options: &Options) -> Scale {
    let mut rng = Rng::of(seed, 2);
    let is_roomy = options.roomy || rng.one_in(10) && !is_shrunk;
    match flavour {
        _ if is_shrunk && !is_roomy && !rng.one_in(20) => Scale::Miniature,
        Large | Grids | Small => Scale::Usual,
        _ if is_roomy => Scale::Roomy,
        _ => Scale::Usual,
    }
}

/// The most elements that a value may have, in all examples of its batches together.
fn room(flavour: Flavour, scale: Scale) -> usize {
    match (flavour, scale) {
        (Small, _) => 400,
        (Large | Grids | Shards | Matrices | Chains, Scale::Miniature) => 1500,
        (_, Scale::Miniature) => 700,
        (Large | Grids, _) | (_, Scale::Roomy) => 200_000,
        (Shards | Products | Stencil | Chains, _) => 30_000,
        (General | Matrices | Loops, _) => 6000,
    }
}

/// The transforms, and the room that they leave for a value of one example.
fn layers(rng: &mut Rng, flavour: Flavour, scale: Scale, options: &Options) -> (Vec<(Layer, u64)>, usize) {
    let (mut layers, mut room) = (vec![], room(flavour, scale));
    let count = if flavour == Small { rng.pick(&[0, 0, 0, 1, 1]) } else { rng.pick(&[0, 1, 1, 1, 2, 2, 2, 3]) };
    let batch_at = (flavour == Shards).then(|| rng.below(count.max(1)));
    for at in 0..count.max(usize::from(flavour == Shards)) {
        let batch = rng.pick(match flavour {
            Shards if batch_at == Some(at) && scale == Scale::Miniature => &[3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65][..],
            Shards if batch_at == Some(at) => {
                &[7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 66, 129, 130, 255, 257, 513, 1025, 2050]
            }
            Large if scale == Scale::Miniature => &[2, 3, 9, 17, 65],
            Large => &[2, 3, 17, 257, 4099],
            Matrices => &[1, 3, 8, 9, 17, 63, 64, 65],
            Loops => &[2, 9, 17],
            Shards | Stencil | Grids | Small | Chains => &[1, 2, 3, 5, 9],
            _ => &[0, 1, 2, 3, 3, 7, 8, 9, 16, 17, 33],
        });
        let batch = if scale == Scale::Roomy && batch_at == Some(at) { 7 * batch + 1 } else { batch };
        let (layer, cost) = match rng.below(18) {
            _ if batch_at == Some(at) => (Layer::Vmap(batch), batch),
            0..7 => (Layer::Grad, 1),
            7..10 => (Layer::Jvp, 1),
            10..13 => (Layer::Vmap(batch), batch.max(1)),
            13 => (Layer::Jacobian, 24),
            14 => (Layer::Checkpoint, 1),
            15 => (Layer::Functionalize, 1),
            _ if options.uncompiled => (Layer::Grad, 1),
            _ => (Layer::Jit, 1),
        };
        if room / cost >= 12 {
            room /= cost;
            layers.push((layer, rng.next()));
        }
    }
    let room = room.min(match flavour {
        Shards => rng.pick(&[12, 40, 150]),
        Loops => 1100,
        Small => 24,
        _ => room,
    });
    (layers, room)
}

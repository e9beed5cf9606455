//! Time and memory by source line.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::{Mode, op_location};
use crate::error::Result;
use crate::tensor::{Aliasing, Op, Tensor, lock};

/// Adds up time and new bytes for each line of the user's program. Clones share one profile.
///
/// `Display` prints a table, slowest line first. A backward operation counts for its forward line.
///
/// ```
/// # use gradstack::{modes::{Profiler, with_mode}, prelude::*};
/// let profiler = Profiler::default();
/// with_mode(profiler.clone(), || grad(|x: &Tensor| x.exp().sum()).call(&tensor![1.0, 2.0]));
/// println!("{profiler}");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Profiler(Arc<Mutex<IndexMap<(&'static str, u32), Cost>>>);

#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    time: Duration,
    bytes: usize,
    operations: usize,
}

impl Mode for Profiler {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        let start = Instant::now();
        let results = op.apply(args)?;
        let (time, location, lines) = (start.elapsed(), op_location(), &mut lock(&self.0));
        let cost = lines.entry((location.file(), location.line())).or_default();
        cost.time += time;
        cost.operations += 1;
        if op.aliasing() == Aliasing::Fresh {
            cost.bytes += results.iter().map(Tensor::storage_size).sum::<usize>();
        }
        Ok(results)
    }
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lines = lock(&self.0).clone();
        lines.sort_by(|_, a, _, b| b.time.cmp(&a.time));
        write!(f, "{:>10} {:>12} {:>6}  line", "ms", "bytes", "ops")?;
        lines.iter().try_for_each(|((file, line), Cost { time, bytes, operations })| {
            write!(f, "\n{:>10.3} {bytes:>12} {operations:>6}  {file}:{line}", time.as_secs_f64() * 1e3)
        })
    }
}

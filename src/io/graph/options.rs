//! The options of saving and loading.

use std::fmt;
use std::sync::Arc;

use crate::error::{Result, ensure};
use crate::tensor::Op;

type Shared<T, R> = Option<Arc<dyn Fn(&T) -> R + Send + Sync>>;

/// Options for [`Graph::save_with`](crate::Graph::save_with), [`Graph::load_with`](crate::Graph::load_with)
/// and their kin.
///
/// ```
/// use gradstack::{Graph, io::GraphOptions, prelude::*};
///
/// let bytes = trace(Tensor::sin).call(&tensor![1.0]).to_bytes()?;
/// let no_sines = GraphOptions::default().allow_ops(|op| op.name() != "sin");
/// assert!(Graph::from_bytes_with(&bytes, &no_sines).is_err());
/// # Ok::<(), gradstack::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct GraphOptions {
    allow_ops: Shared<Op, bool>,
    keep_metadata: Shared<str, bool>,
    on_dropped_hook: Shared<str, ()>,
}

impl GraphOptions {
    /// Refuses to save or load a graph with an operation, at any depth, for which `allow` is false.
    /// By default all are allowed.
    pub fn allow_ops(self, allow: impl Fn(&Op) -> bool + Send + Sync + 'static) -> Self {
        Self { allow_ops: Some(Arc::new(allow)), ..self }
    }

    /// Chooses by key the metadata that nodes keep. The one key is `"location"`: the line of the program
    /// that made the node, which `{:#}` prints.
    ///
    /// By default saving keeps none, since paths are private and make equal graphs differ, and loading
    /// keeps what the file has.
    pub fn keep_metadata(self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { keep_metadata: Some(Arc::new(keep)), ..self }
    }

    /// Has saving drop hooks, so that the loaded graph is differentiated as if there had been none. `report`
    /// receives the path and origin of each.
    pub fn on_dropped_hook(self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_dropped_hook: Some(Arc::new(report)), ..self }
    }

    pub(super) fn admit(&self, op: &Op) -> Result<()> {
        let is_allowed = self.allow_ops.as_ref().is_none_or(|allow| allow(op));
        ensure!(is_allowed, Format, "the filter of `allow_ops` refuses `{}`", op.name());
        Ok(())
    }

    /// `None` unless the user has chosen.
    pub(super) fn keeps_locations(&self) -> Option<bool> {
        self.keep_metadata.as_ref().map(|keep| keep("location"))
    }

    pub(super) fn drops_hooks(&self) -> bool {
        self.on_dropped_hook.is_some()
    }

    pub(super) fn report_dropped_hook(&self, path: &str) {
        if let Some(report) = &self.on_dropped_hook {
            report(path);
        }
    }
}

impl fmt::Debug for GraphOptions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("GraphOptions").finish_non_exhaustive()
    }
}

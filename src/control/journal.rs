//! The readings of `while_loop`s. No tensor can hold them, since their number depends on the data.
//!
//! Each run of a loop has a list here, with an entry for each step. Callbacks write and read the lists, and name one
//! by an `i64`. So a list follows its loop through every transform, and under `vmap` each example has its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::error::{Result, error, lock};
use crate::function::callback;
use crate::ir::Type;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// It lives as long as the graphs that use it.
#[derive(Clone, Default)]
pub(super) struct Journal(Arc<Mutex<Lists>>);

#[derive(Default)]
struct Lists {
    by_number: HashMap<i64, List>,
    opened: i64,
}

struct List {
    /// The `THREAD` that opened it.
    thread: Weak<()>,
    entries: Vec<Vec<Tensor>>,
}

thread_local!(static THREAD: Arc<()> = Arc::default());

impl Journal {
    /// Frees the lists of runs that are over. If this is traced, all that uses the journal must go into the same
    /// graph: when a thread runs that again, it is done with what it wrote before.
    pub fn clear(&self) {
        self.call(&(), &(), |lists, ()| {
            let this = THREAD.with(Arc::downgrade);
            lists.by_number.retain(|_, list| list.thread.strong_count() > 0 && !list.thread.ptr_eq(&this));
            Ok(())
        });
    }

    /// An empty list, for a loop with these operands.
    pub fn open(&self, operands: &[Tensor]) -> Tensor {
        // Only their batches matter, and a scalar has those too.
        let batches: Vec<_> = operands.iter().map(|operand| operand.equal(operand).any()).collect();
        self.call(&batches, &Tensor::scalar(0_i64), |lists, _| {
            lists.opened += 1;
            lists.by_number.insert(lists.opened, List { thread: THREAD.with(Arc::downgrade), entries: vec![] });
            Ok(Tensor::scalar(lists.opened))
        })
    }

    pub fn push(&self, list: &Tensor, entry: Vec<Tensor>) {
        self.call(&(list.clone(), entry), &(), |lists, (list, entry)| {
            lists.entries(list)?.push(entry.clone());
            Ok(())
        });
    }

    pub fn length(&self, list: &Tensor) -> Tensor {
        self.call(list, list, |lists, list| Ok(Tensor::scalar(lists.entries(list)?.len() as i64)))
    }

    /// The entry at this position, which has these types.
    pub fn get(&self, list: &Tensor, position: &Tensor, types: Vec<Type>) -> Vec<Tensor> {
        if types.is_empty() {
            return vec![];
        }
        let like: Vec<_> = types.into_iter().map(Tensor::of_type).collect();
        self.call(&(list.clone(), position.clone()), &like, |lists, (list, position)| {
            let entry = lists.entries(list)?.get(position.item::<i64>() as usize).cloned();
            entry.ok_or_else(|| error!(Transform, "a while_loop took more steps when it ran again for its derivative"))
        })
    }

    fn call<X: Tree, Y: Tree>(&self, input: &X, like: &Y, f: fn(&mut Lists, &X) -> Result<Y>) -> Y {
        let lists = self.0.clone();
        callback(input, like, move |input| f(&mut lock(&lists), input))
    }
}

impl Lists {
    fn entries(&mut self, list: &Tensor) -> Result<&mut Vec<Vec<Tensor>>> {
        let list = self.by_number.get_mut(&list.item::<i64>()).ok_or_else(|| {
            error!(
                Transform,
                "what it gave in a while_loop is no longer kept for the derivative, since the traced function around \
                 that has run again; use a `for_loop`"
            )
        })?;
        Ok(&mut list.entries)
    }
}

//! Keeps freed memory for the next allocation of its size.
//!
//! The driver's own takes as long as dozens of launches. And with a pool the same calls get the same addresses, for
//! which their graphs are kept.

use std::collections::BTreeSet;

use super::driver::{Driver, Memory};
use crate::error::{ErrorKind, Result, error};

/// At most one part in this many of the device's memory lies idle.
const IDLE_SHARE: usize = 4;
const SMALLEST: usize = 512;

#[derive(Default)]
pub struct Pool {
    /// By size. Of one size, the lowest is always taken first.
    idle: BTreeSet<(usize, Memory)>,
    idle_bytes: usize,
    /// The bound on those, if the user has set one.
    pub limit: Option<usize>,
    /// Idle or not.
    pub reserved_bytes: usize,
}

impl Pool {
    /// The memory, and its size: up to an eighth more than was asked for, so that similar sizes share theirs.
    pub fn take(&mut self, bytes: usize, driver: &dyn Driver) -> Result<(usize, Memory)> {
        let limits = driver.limits();
        let step = (1 << bytes.max(1).ilog2() >> 3).max(SMALLEST);
        let size =
            bytes.max(1).checked_next_multiple_of(step).filter(|&size| size <= limits.max_allocation).unwrap_or(bytes);
        if let Some(&found) = self.idle.range((size, Memory(0))..=(size, Memory(u64::MAX))).next() {
            self.idle.remove(&found);
            self.idle_bytes -= size;
            return Ok(found);
        }
        if size > limits.max_allocation {
            return Err(error!(
                Memory,
                "cannot allocate {bytes} bytes, where the device allows {}", limits.max_allocation
            ));
        }
        // A driver that takes memory only when it is used would promise more than it has.
        let allocate = |reserved: usize| match size <= limits.memory_bytes.saturating_sub(reserved) {
            true => driver.allocate(size),
            false => Err(error!(Memory, "it has {} bytes", limits.memory_bytes)),
        };
        let memory = allocate(self.reserved_bytes).or_else(|error| {
            if error.kind() != ErrorKind::Memory {
                return Err(error);
            }
            self.trim(0, driver);
            let context = format!("cannot allocate {bytes} bytes on the device, beside {}", self.reserved_bytes);
            allocate(self.reserved_bytes).map_err(|error| error.within(context))
        })?;
        self.reserved_bytes += size;
        Ok((size, memory))
    }

    pub fn give_back(&mut self, size: usize, memory: Memory, driver: &dyn Driver) {
        let most = self.limit.unwrap_or(driver.limits().memory_bytes / IDLE_SHARE);
        if size > most {
            self.reserved_bytes -= size;
            return driver.free(memory);
        }
        self.trim(most - size, driver);
        self.idle.insert((size, memory));
        self.idle_bytes += size;
    }

    /// Frees the largest until at most so many bytes are idle.
    pub fn trim(&mut self, most: usize, driver: &dyn Driver) {
        while self.idle_bytes > most
            && let Some((size, memory)) = self.idle.pop_last()
        {
            (self.idle_bytes, self.reserved_bytes) = (self.idle_bytes - size, self.reserved_bytes - size);
            driver.free(memory);
        }
    }
}

//! What running an operation does, beyond giving its results.

bitflags::bitflags! {
    /// Each operation declares these, and one with bodies has all of theirs. A pure operation has none.
    ///
    /// Dead code, sharing, restarting and batching ask this, and nothing else.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Effects: u8 {
        /// It watches the gradients of its operands, as a hook does, and does nothing once all transforms are done.
        const OBSERVES = 1;
        /// It advances the thread's generator, which can be set back.
        const DRAWS = 1 << 1;
        /// It runs the user's code, as a callback does: exactly once, and in program order.
        const ORDERED = 1 << 2;
        /// Other processes run it too, and wait for this one. Whether it has a derivative must not depend on what one
        /// of them sees: each `grad` and `jvp` takes it, and its backward pass runs even with no cotangent.
        const COLLECTIVE = 1 << 3;
        /// It is a collective on tangents or cotangents. Each `vmap` takes it, and it needs their absent entries exact.
        const SENDS_DERIVATIVES = 1 << 4;
    }
}

impl Effects {
    /// What code that has not been traced may do. That it is collective must be declared.
    pub const UNKNOWN: Self = Self::OBSERVES.union(Self::DRAWS).union(Self::ORDERED);

    /// The error for a collective that only some examples of a batch reach.
    pub const WHY_NOT_BY_EXAMPLE: &str = "a collective is in a branch or loop whose condition differs by example, \
        so processes could disagree on whether it runs; move it out, or use one condition for the whole batch";

    pub fn is_collective(self) -> bool {
        self.contains(Self::COLLECTIVE)
    }

    /// Whether it must run where it stands, even if nothing reads its results.
    pub fn must_run(self) -> bool {
        self.intersects(Self::DRAWS | Self::ORDERED)
    }

    /// Whether a run that has come past it can be given up and started again.
    pub fn can_be_repeated(self) -> bool {
        !self.contains(Self::ORDERED)
    }
}

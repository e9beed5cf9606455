//! What running an operation does, beyond giving its results.

bitflags::bitflags! {
    /// Each operation declares these, and one with bodies has all of theirs. A pure operation has none.
    ///
    /// Dead code, sharing, restarting and batching ask this, and nothing else.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Effects: u8 {
        /// It watches the gradients of its operands, as a hook does, and does nothing once all transforms are done.
        const OBSERVES = 1;
        /// It advances the thread's generator, which can be set back.
        const DRAWS = 1 << 1;
        /// It runs the user's code, as a callback does: exactly once, and in program order.
        const ORDERED = 1 << 2;
    }
}

impl Effects {
    /// Whether it must run where it stands, even if nothing reads its results.
    pub fn must_run(self) -> bool {
        self.intersects(Self::DRAWS | Self::ORDERED)
    }

    /// Whether a run that has come past it can be given up and started again.
    pub fn can_be_repeated(self) -> bool {
        !self.contains(Self::ORDERED)
    }
}

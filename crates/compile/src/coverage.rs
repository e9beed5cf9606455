//! Counts how often each rewrite and each kind of schedule is chosen, so that tests can show that they reach all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! events {
    ($($event:ident: $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Event {
            $($event,)*
        }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

events! {
    ConstantFolded: "import: constant folded",
    LongIota: "import: long iota counted",
    PositionsCast: "import: positions counted in a float",
    PositionsCompared: "import: positions compared as floats",
    SelectionIsMask: "import: selection that gives its mask",
    DivisorAssumed: "import: integer divisor assumed not to be 0",
    ReadThroughUpdate: "import: read through an update",
    GatherReshaped: "import: gather reshaped",
    GatherSelected: "import: gather as selections",
    ScatterSelected: "import: scatter as selections",
    ScatterWidened: "import: scatter added in a wider dtype",
    ScatterEager: "import: scatter of many rows left to its kernel",
    ScatterCompacted: "import: scatter added up among its own entries",
    MapBeforeMerging: "import: map before dimensions are merged",
    SlidingBasis: "import: basis as a sliding window",
    IdentityCancelled: "import: identity cancelled",
    SumReordered: "import: sum reordered",
    ProductsReordered: "import: chain of matrix products reordered",
    PeakOfProduct: "import: largest magnitude of an outer product",
    SumInStages: "import: sum in stages",
    EmittedProduct: "import: emitted matrix product",
    LibraryProduct: "import: the library's matrix product",
    ProductOfLargeInput: "import: product of a large input left to the library",
    ProductMended: "import: exact derivative from an unmasked product",
    LinalgWrittenOut: "import: linear algebra written out",
    ComplexWrittenOut: "import: complex determinant written out",
    RunningUnrolled: "import: running sum unrolled",
    RunningLoop: "import: running sum as a loop",
    RunningEager: "import: long running sum left to its kernel",
    ManyRunningEager: "import: many short running sums left to their kernel",
    LoopInvariant: "import: invariant moved out of a loop",

    Shards: "rewrite: shards",
    LastShard: "rewrite: last shard of another size",
    GuardedShards: "rewrite: shards under a guard",
    SummedShards: "rewrite: shards that add up",
    ScaledShards: "rewrite: shards that scale their sums",
    ParallelShards: "rewrite: shards on threads",
    LoneExamples: "rewrite: a shard for each example",
    DonorDropped: "rewrite: donor dropped",
    SharedWorkSpared: "rewrite: fewer shards, for the work that they would repeat",
    ScatterOntoTerm: "rewrite: scatter onto the other term of a sum",
    CheckBeforeScatter: "rewrite: check in front of a scatter",
    FactorLifted: "rewrite: factor taken out of a padding",
    PaddingShared: "rewrite: paddings as windows of one",
    ReadInsidePadding: "rewrite: original read inside its padded copy",
    Cropped: "rewrite: only the part that is read",
    ProductsStacked: "rewrite: a loop's sum of products as one product",
    Rematerialised: "rewrite: value computed again for a late reader",
    Blocks: "rewrite: blocks",
    BlocksOfOne: "rewrite: blocks of one entry",
    BlocksInBlocks: "rewrite: blocks in a block",
    PartialBlocks: "rewrite: blocks with partial results",
    SummedBlocks: "rewrite: blocks that add to one total",
    CallInBlocks: "rewrite: eager kernel in blocks",
    GrownInBlock: "rewrite: large value computed again in a block",
    ProductAccumulated: "rewrite: product accumulated",
    WriteUncopied: "rewrite: write left as a concatenation",
    AdditionUncopied: "rewrite: addition left as a concatenation",
    Recomputed: "rewrite: value recomputed",
    OutputCopied: "rewrite: output copied",

    Unrolled: "fuse: dimension unrolled",
    RowsUnrolled: "fuse: summed rows unrolled",
    LongMask: "fuse: long mask left as a loop",
    Hoisted: "fuse: node moved up",
    NewEpoch: "fuse: new epoch",
    FullGroup: "fuse: full group",

    PackedOperand: "schedule: packed operand",
    PackedInFront: "schedule: operand packed in front of a loop",
    FilledInFront: "schedule: padding filled in front of a loop",
    CarryHandedOn: "schedule: carry handed on to another",
    RowsStaggered: "schedule: rows of a factor staggered",
    LanesAlongSum: "schedule: lanes along a sum",
    Transposing: "schedule: transposing pass",
    Tasks: "schedule: tasks on threads",
    Chunks: "schedule: chunks of a sum",
    Turns: "schedule: a long product in turns",
    TasksOfLoops: "schedule: tasks that cut several loops",
    ParallelChunks: "schedule: chunks on threads",
    PrivateCopies: "schedule: private copies of a scatter",
    Segments: "schedule: segments",
    ChunksOfSegment: "schedule: partial results of a segment",
    ConcatStored: "schedule: concatenation stored",
    UpdateInPlace: "schedule: update in place",
    BranchInPlace: "schedule: branch that writes in place",
    LoopInPlace: "schedule: inner loop that writes in place",
    MergedInPlace: "schedule: dimensions merged in place",
    WhileVjp: "schedule: backward pass through a while_loop",
    Script: "schedule: loop or branch emitted whole",

    RunningInTree: "gpu: running sum as a tree",
    RecurrenceLoop: "gpu: recurrence as a loop",
    SortingNetwork: "gpu: sorting network",
    ScatterSorted: "gpu: scatter by sorting",
    FourierStages: "gpu: Fourier transform in stages",
    Bluestein: "gpu: Fourier transform as a convolution",
    FactorisationLoop: "gpu: factorisation or solve as a loop",
    PackedForThreads: "gpu: packed operand",
    StageInlined: "gpu: stage of a stencil inlined",
    Epilogue: "gpu: map as the epilogue of a sum or product",
    SideBySide: "gpu: nests side by side",
    GroupsOfThreads: "gpu: sum in groups of threads",
    SecondLaunch: "gpu: partial results and a second launch",
    LongChain: "gpu: long sum in one thread",
    StoresInOrder: "gpu: stores in order",
    AtomicAdditions: "gpu: atomic additions",
    Runs: "gpu: runs of 16 bytes",
    TransposedInShared: "gpu: transposed through shared memory",
    TiledProduct: "gpu: product in tiles",
    WideIndices: "gpu: indices of 64 bits",
    BlockForEachShard: "gpu: a block for each shard",
    OneBlock: "gpu: steps in one block",
    Spilled: "gpu: temporaries beyond shared memory",
    HistoryGrown: "gpu: history grown",
    LoopFromHost: "gpu: loop or branch from the host",
    ArgumentsInTable: "gpu: arguments in a table",
    ScratchInBlocks: "gpu: scratch memory in several blocks",

    FirstPlan: "run: first plan",
    SecondPlan: "run: second plan",
    ThirdPlan: "run: third plan",
    Deopt: "run: deoptimised",
    EagerLoop: "run: eager loop compiled",
    LargeComposite: "run: large composite compiled",
    FrequentComposite: "run: frequent composite compiled",
    Evaluated: "run: passes held against the evaluator",
}

static COUNTS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; NAMES.len()];

impl Event {
    pub fn count(self) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
    }

    pub fn count_if(self, has_happened: bool) {
        if has_happened {
            self.count();
        }
    }
}

/// Each rewrite and kind of schedule, with how often this process has chosen it.
pub fn coverage() -> Vec<(&'static str, u64)> {
    NAMES.iter().zip(&COUNTS).map(|(&name, count)| (name, count.load(Relaxed))).collect()
}

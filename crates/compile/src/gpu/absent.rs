//! What stands for the GPU's back end in a build without it. No `Gpu` can be opened, so none of the rest has a value.

use std::convert::Infallible;
use std::fmt;

use crate::eager::Array;
use crate::error::{Error, Result, error};
use crate::import::{Builder, Speculation};
use crate::inspect::Inspector;
use crate::ir::{DType, DeviceId, Primitive, Type};
use crate::lru::{Footprint, Tally};
use crate::program::Program;
use crate::run::{Effects, Profile, Stop};
use crate::thresholds::Thresholds;

fn turned_off() -> Error {
    error!(Device, "this build has no GPU support; turn on gradstack's feature `cuda` or `opencl` in Cargo.toml")
}

pub fn first() -> Result<DeviceId> {
    Err(turned_off())
}

pub fn all() -> Vec<DeviceId> {
    vec![]
}

/// Declares a type that has no value, with methods that therefore never run.
macro_rules! without_value {
    ($Type:ident { $(fn $name:ident($This:ty $(, $Argument:ty)*) -> $Output:ty;)* }) => {
        #[derive(Clone)]
        pub struct $Type(Infallible);

        impl $Type {
            $(pub fn $name(self: $This $(, _: $Argument)*) -> $Output {
                match self.0 {}
            })*
        }

        impl Footprint for $Type {
            fn add_to(&self, _: &mut Tally) {}
        }
    };
}

without_value!(Gpu {
    fn id(&Self) -> DeviceId;
    fn wait(&Self) -> Result<()>;
    fn reserved_bytes(&Self) -> usize;
    fn free_idle(&Self) -> ();
    fn limit_idle(&Self, usize) -> ();
    fn upload(&Self, &Array) -> Result<DeviceArray>;
    fn apply(&Self, &Primitive, &[DeviceArray], &[Type]) -> Result<Vec<DeviceArray>>;
});

without_value!(DeviceArray {
    fn device(&Self) -> DeviceId;
    fn dtype(&Self) -> DType;
    fn shape(&Self) -> &[usize];
    fn storage_bytes(&Self) -> usize;
    fn download(&Self) -> Result<Array>;
});

without_value!(Compiler {
    fn gpu(&Self) -> &'static Gpu;
    fn thresholds(&mut Self) -> &mut Thresholds;
    fn builder(&Self, Speculation) -> Builder;
    fn compile(&Self, Program, &[Type], Speculation, &mut Inspector) -> Result<Runnable>;
});

without_value!(Runnable {
    fn gpu(&Self) -> &'static Gpu;
    fn run(&Self, &[DeviceArray], &mut dyn Iterator<Item = DType>, &mut Effects) -> Result<Vec<DeviceArray>, Stop>;
    fn profile(&Self, &[DeviceArray], &mut Effects) -> Result<Profile, Stop>;
});

impl Gpu {
    pub fn open(_: DeviceId) -> Result<&'static Self> {
        Err(turned_off())
    }
}

impl Compiler {
    pub fn new(gpu: &'static Gpu) -> Self {
        match gpu.0 {}
    }
}

impl fmt::Display for Runnable {
    fn fmt(&self, _: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {}
    }
}

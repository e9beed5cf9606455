//! The name of a device. Whether the machine has it is for a driver to say.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};

/// The host comes before all GPUs in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceId {
    #[default]
    Cpu,
    Cuda(u8),
    OpenCl(u8),
}

impl DeviceId {
    /// Where an operation on operands of these two devices runs: one on the host follows the other.
    #[inline]
    pub fn join(self, other: Self) -> Result<Self> {
        if self == other || self.min(other) == Self::Cpu {
            return Ok(self.max(other));
        }
        Err(error!(Device, "the operands are on {self} and on {other}; move one with `to_device`"))
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
            Self::OpenCl(number) => write!(f, "opencl:{number}"),
        }
    }
}

/// A driver's name alone means its first device.
impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let (driver, number) = name.split_once(':').unwrap_or((&name, "0"));
        match (driver, number.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("cuda", Ok(number)) => Ok(Self::Cuda(number)),
            ("opencl", Ok(number)) => Ok(Self::OpenCl(number)),
            _ => Err(error!(Device, "{text:?} names no device; write `cpu`, `cuda`, `opencl`, or one like `cuda:1`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::DeviceId::{self, Cpu, Cuda, OpenCl};

    #[test]
    fn a_name_is_read_as_people_type_it() {
        let names = ["cpu", " CUDA\n", "cuda:3", "OpenCL:1"];
        assert_eq!(names.map(|name| name.parse::<DeviceId>().unwrap()), [Cpu, Cuda(0), Cuda(3), OpenCl(1)]);
        assert!(["", "cuda:", "cuda:-1", "cpu:1", "tpu"].iter().all(|name| name.parse::<DeviceId>().is_err()));
    }

    #[test]
    fn the_host_follows_a_gpu_and_two_gpus_are_named() {
        assert_eq!([Cpu.join(Cuda(1)).unwrap(), OpenCl(0).join(Cpu).unwrap()], [Cuda(1), OpenCl(0)]);
        assert!(Cuda(0).join(Cuda(1)).unwrap_err().to_string().contains("on cuda:0 and on cuda:1"));
    }
}

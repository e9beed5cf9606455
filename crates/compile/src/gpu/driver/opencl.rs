//! OpenCL through `opencl3`, which opens the system's loader when it is first called.

use std::mem::ManuallyDrop;
use std::ptr::{self, null, null_mut};
use std::sync::Mutex;

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, Device};
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, ClError,
    DLOPEN_RUNTIME_LOAD_FAILED,
};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::platform::get_platforms;
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use super::interface::{Address, Argument, Call, Driver, Function, Memory, Module};
use crate::error::{Error, Result, ensure, error, lock};
use crate::gpu::processor::Limits;

pub struct OpenCl {
    context: Context,
    queue: CommandQueue,
    limits: Limits,
    identity: String,
    options: &'static str,
}

/// A driver may take memory only when it is first used, so any call can run out of it.
fn failure(error: ClError) -> Error {
    match error.0 {
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY | CL_INVALID_BUFFER_SIZE => {
            error!(Memory, "OpenCL has no room: {error}")
        }
        _ => error!(Device, "OpenCL failed: {error}"),
    }
}

/// The devices of all platforms, the GPUs first, each with whether it is one.
pub fn devices() -> Result<Vec<(Device, bool)>> {
    const ADVICE: &str = "install the driver of the GPU's maker, or PoCL for the CPU";
    // While one thread starts PoCL, it tells the others that it has no device.
    static LISTING: Mutex<()> = Mutex::new(());
    let _turn = lock(&LISTING);
    let platforms = match get_platforms() {
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => {
            return Err(error!(Device, "no OpenCL library was found; {ADVICE}, with a loader such as ocl-icd"));
        }
        // A loader that knows no driver calls that an error.
        platforms => platforms.unwrap_or_default(),
    };
    let ids = platforms.iter().flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let is_gpu = |device: &Device| device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0);
    let mut all: Vec<_> = ids.map(Device::new).map(|device| (device, is_gpu(&device))).collect();
    all.sort_by_key(|&(_, is_gpu)| !is_gpu);
    ensure!(!all.is_empty(), Device, "OpenCL lists no device; {ADVICE}");
    Ok(all)
}

impl OpenCl {
    pub fn new(number: usize) -> Result<Self> {
        Self::on(devices()?[number].0).map_err(failure)
    }

    fn on(device: Device) -> Result<Self, ClError> {
        let extensions = device.extensions()?;
        let has = |extension: &str| extensions.split_whitespace().any(|listed| listed == extension);
        let in_host_range = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let limits = Limits {
            multiprocessors: device.max_compute_units()? as usize,
            max_threads: device.max_work_group_size()?.min(device.max_work_item_sizes()?[0]),
            shared_bytes: in_host_range(device.local_mem_size()?),
            argument_bytes: device.max_parameter_size()?,
            memory_bytes: in_host_range(device.global_mem_size()?),
            max_allocation: in_host_range(device.max_mem_alloc_size()?),
            has_f64: has("cl_khr_fp64"),
            has_wide_atomics: has("cl_khr_int64_base_atomics"),
            has_library: || false,
        };
        // Without the second option, `/` and `sqrt` of f32 may be some ULP off. A device that lacks it refuses it.
        let rounds_correctly = device.single_fp_config()? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
        let options = if rounds_correctly { "-w -cl-fp32-correctly-rounded-divide-sqrt" } else { "-w" };
        let identity = [device.name()?, device.version()?, device.driver_version()?, options.into()].join(", ");
        let context = Context::from_device(&device)?;
        Ok(Self { queue: CommandQueue::create_default(&context, 0)?, context, limits, identity, options })
    }

    /// A kernel holds its arguments, so no other thread may use it until it has been sent.
    fn launch(&self, kernel: &Kernel, blocks: usize, threads: usize, arguments: &[Argument]) -> Result<(), ClError> {
        // SAFETY: the kernel takes these arguments, and stays inside their memory.
        unsafe {
            for (at, &argument) in (0..).zip(arguments) {
                match argument {
                    Argument::Memory(memory) => kernel.set_arg(at, &buffer(memory).get())?,
                    Argument::Integer(number) => kernel.set_arg(at, &number)?,
                }
            }
            self.queue.enqueue_nd_range_kernel(kernel.get(), 1, null(), &(blocks * threads), &threads, &[]).map(drop)
        }
    }
}

/// The buffer that `allocate` made, which stays alive.
fn buffer(Memory(handle): Memory) -> ManuallyDrop<Buffer<u8>> {
    ManuallyDrop::new(Buffer::new(ptr::with_exposed_provenance_mut(handle as usize)))
}

impl Driver for OpenCl {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        // SAFETY: no memory of the host is given.
        let made = unsafe { Buffer::<u8>::create(&self.context, CL_MEM_READ_WRITE, bytes, null_mut()) };
        Ok(Memory(ManuallyDrop::new(made.map_err(failure)?).get().expose_provenance() as u64))
    }

    fn free(&self, memory: Memory) {
        drop(ManuallyDrop::into_inner(buffer(memory)));
    }

    fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        let (queue, offset) = (&self.queue, to.offset.cast_unsigned());
        // SAFETY: the call blocks, so the bytes outlive it.
        unsafe { queue.enqueue_write_buffer(&mut buffer(to.memory), CL_BLOCKING, offset, bytes, &[]) }
            .map(drop)
            .map_err(failure)
    }

    fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        let (queue, offset) = (&self.queue, from.offset.cast_unsigned());
        // SAFETY: as in `write`.
        unsafe { queue.enqueue_read_buffer(&buffer(from.memory), CL_BLOCKING, offset, bytes, &[]) }
            .map(drop)
            .map_err(failure)
    }

    fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        let (source, mut target) = (buffer(from.memory), buffer(to.memory));
        let [from, to] = [from, to].map(|address| address.offset.cast_unsigned());
        // SAFETY: OpenCL checks both ranges.
        unsafe { self.queue.enqueue_copy_buffer(&source, &mut target, from, to, bytes, &[]) }.map(drop).map_err(failure)
    }

    fn zero(&self, at: Address, bytes: usize) -> Result<()> {
        let (queue, offset) = (&self.queue, at.offset.cast_unsigned());
        // SAFETY: OpenCL checks the range, and copies the pattern.
        unsafe { queue.enqueue_fill_buffer(&mut buffer(at.memory), &[0], offset, bytes, &[]) }
            .map(drop)
            .map_err(failure)
    }

    fn wait(&self) -> Result<()> {
        self.queue.finish().map_err(failure)
    }

    fn compile(&self, text: &str) -> Result<Box<dyn Module>> {
        let program = Program::create_and_build_from_source(&self.context, text, self.options);
        Ok(Box::new(program.map_err(|log| error!(Device, "OpenCL cannot compile a kernel: {log}"))?))
    }

    fn restore(&self, binary: Vec<u8>) -> Result<Box<dyn Module>> {
        Ok(Box::new(Program::create_and_build_from_binary(&self.context, &[&binary], self.options).map_err(failure)?))
    }

    fn send(&self, calls: &[Call]) -> Result<()> {
        for call in calls {
            let Call::Kernel { function, blocks, threads, arguments } = call else { unreachable!("it has no library") };
            let kernel = function.downcast_ref::<Mutex<Kernel>>().expect("this driver compiled it");
            self.launch(&lock(kernel), *blocks, *threads, arguments).map_err(failure)?;
        }
        self.queue.flush().map_err(failure)
    }
}

impl Module for Program {
    fn function(&self, name: &str) -> Result<Box<Function>> {
        Ok(Box::new(Mutex::new(Kernel::create(self, name).map_err(failure)?)))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self.get_binaries().map_err(failure)?.concat())
    }
}

//! CUDA through `cudarc`, which opens the driver, NVRTC and cuBLAS when each is first called.
//!
//! `cudarc` panics where a library or one of its functions is missing, so each is looked for first.

use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock};

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{self, CudaBlas};
use cudarc::driver::sys::CUdevice_attribute::{self as Attribute, *};
use cudarc::driver::{CudaContext, CudaFunction, CudaGraph, CudaModule, CudaStream, DriverError, result, sys};
use cudarc::nvrtc::{self, Ptx};

use super::interface::{Address, Argument, Call, Driver, Function, Gemm, Memory, Module, Recording};
use crate::error::{Error, Result, ensure, error, lock};
use crate::gpu::processor::Limits;
use crate::ir::DType;

/// The first version of CUDA that has all the functions used here.
const MIN_VERSION: i32 = 11_040;
/// Without a workspace of its own, cuBLAS may allocate while a graph is recorded.
const BLAS_WORKSPACE: usize = 32 << 20;

pub struct Cuda {
    queue: Arc<Queue>,
    blas: OnceLock<CudaBlas>,
    limits: Limits,
    identity: String,
    options: Vec<String>,
}

/// The one stream. While a thread records a graph on it, nothing else may be sent or waited for.
struct Queue(Mutex<Arc<CudaStream>>);

struct Loaded {
    module: Arc<CudaModule>,
    binary: Vec<u8>,
    queue: Arc<Queue>,
}

/// Its module is unloaded with the last of its functions, which must have run by then.
struct Kernel {
    function: CudaFunction,
    queue: Arc<Queue>,
}

struct Graph {
    graph: CudaGraph,
    queue: Arc<Queue>,
}

// SAFETY: a graph may move between threads, and is used only while its queue is locked.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Sync for Graph {}

fn failure(error: DriverError) -> Error {
    match error.0 {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => error!(Memory, "CUDA has no room"),
        code => error!(Device, "CUDA failed: {code:?}"),
    }
}

fn other_failure(library: &str, error: impl std::fmt::Debug) -> Error {
    error!(Device, "{library} failed: {error:?}")
}

pub fn count() -> Result<usize> {
    // SAFETY: it only tries to open a library.
    ensure!(unsafe { sys::is_culib_present() }, Device, "no NVIDIA driver was found; install one");
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failure)?;
    ensure!(version >= MIN_VERSION, Device, "the NVIDIA driver is too old; install one for CUDA 11.4 or later");
    let count = CudaContext::device_count().map_err(|error| failure(error).within("the NVIDIA driver found no GPU"))?;
    Ok(count as usize)
}

fn has_blas() -> bool {
    // SAFETY: it only tries to open a library.
    static IS_PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { cublas::sys::is_culib_present() });
    *IS_PRESENT
}

impl Queue {
    /// The stream, with its context as this thread's.
    fn lock(&self) -> Result<MutexGuard<'_, Arc<CudaStream>>> {
        let stream = lock(&self.0);
        stream.context().bind_to_thread().map_err(failure)?;
        Ok(stream)
    }

    fn run<T>(&self, call: impl FnOnce(&Arc<CudaStream>) -> Result<T, DriverError>) -> Result<T> {
        call(&*self.lock()?).map_err(failure)
    }
}

impl Address {
    fn pointer(self) -> u64 {
        self.memory.0.wrapping_add_signed(self.offset as i64)
    }
}

impl Cuda {
    pub fn new(number: usize) -> Result<Self> {
        ensure!(
            // SAFETY: it only tries to open a library.
            unsafe { nvrtc::sys::is_culib_present() },
            Device,
            "NVRTC, which compiles CUDA's kernels, was not found; install the CUDA toolkit or `pip install \
             nvidia-cuda-nvrtc`, and put the folder of its library on the loader's path, such as LD_LIBRARY_PATH"
        );
        let mut version = [0; 2];
        let [major, minor] = version.each_mut();
        // SAFETY: it writes two integers.
        unsafe { nvrtc::sys::nvrtcVersion(major, minor) }.result().map_err(|error| other_failure("NVRTC", error))?;
        ensure!(version >= [11, 4], Device, "NVRTC is too old; install that of CUDA 11.4 or later");
        Self::on(&CudaContext::new(number).map_err(failure)?, version).map_err(failure)
    }

    fn on(context: &Arc<CudaContext>, nvrtc_version: [i32; 2]) -> Result<Self, DriverError> {
        // SAFETY: all work goes to one stream, and so needs no events.
        unsafe { context.disable_event_tracking() };
        let ask = |attribute: Attribute| context.attribute(attribute).map(|value| value as usize);
        let memory_bytes = context.total_mem()?;
        let limits = Limits {
            multiprocessors: ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            max_threads: ask(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            shared_bytes: ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
            argument_bytes: 4096,
            memory_bytes,
            max_allocation: memory_bytes,
            has_f64: true,
            has_wide_atomics: true,
            has_library: has_blas,
        };
        let (major, minor) = context.compute_capability()?;
        let exact = ["--fmad=false", "--prec-div=true", "--prec-sqrt=true", "--ftz=false", "-w"].map(String::from);
        let options: Vec<String> = [format!("-arch=sm_{major}{minor}")].into_iter().chain(exact).collect();
        let identity = format!("{}, NVRTC {nvrtc_version:?}, {options:?}", context.name()?);
        // The default stream cannot be recorded.
        let queue = Arc::new(Queue(Mutex::new(context.new_stream()?)));
        Ok(Self { queue, blas: OnceLock::new(), limits, identity, options })
    }

    /// The stream, once all that the calls need has been started. By default cuBLAS does not use TF32.
    fn ready_for(&self, calls: &[Call]) -> Result<MutexGuard<'_, Arc<CudaStream>>> {
        let stream = self.queue.lock()?;
        if self.blas.get().is_none() && calls.iter().any(|call| matches!(call, Call::Product(..))) {
            let blas = CudaBlas::new(stream.clone()).map_err(|error| other_failure("cuBLAS", error))?;
            // SAFETY: the workspace is never freed, as the handle is not.
            let status = unsafe {
                let workspace = result::malloc_sync(BLAS_WORKSPACE).map_err(failure)?;
                cublas::sys::cublasSetWorkspace_v2(*blas.handle(), workspace as _, BLAS_WORKSPACE)
            };
            status.result().map_err(|error| other_failure("cuBLAS", error))?;
            _ = self.blas.set(blas);
        }
        Ok(stream)
    }

    fn enqueue(&self, call: &Call, stream: &CudaStream) -> Result<()> {
        let (function, blocks, threads, arguments) = match *call {
            Call::Kernel { function, blocks, threads, ref arguments } => (function, blocks, threads, arguments),
            Call::Product(gemm, starts) => return self.multiply(gemm, starts.map(Address::pointer)),
        };
        let Kernel { function, .. } = function.downcast_ref().expect("this driver compiled it");
        let word = |&argument: &Argument| match argument {
            Argument::Memory(Memory(address)) => address,
            Argument::Integer(number) => number.cast_unsigned(),
        };
        let mut words: Vec<u64> = arguments.iter().map(word).collect();
        let mut pointers: Vec<*mut c_void> = words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let (grid, block) = ((blocks as u32, 1, 1), (threads as u32, 1, 1));
        // SAFETY: the kernel takes these arguments, and stays inside their memory.
        unsafe { result::launch_kernel(function.cu_function(), grid, block, 0, stream.cu_stream(), &mut pointers) }
            .map_err(failure)
    }

    fn multiply(
        &self,
        Gemm { dtype, sizes: [m, n, k, count], matrices, adds }: Gemm,
        [a, b, c]: [u64; 3],
    ) -> Result<()> {
        let handle = *self.blas.get().expect("it has been started").handle();
        let [op_a, op_b, _] = matrices.map(|matrix| if matrix.is_transposed { CUBLAS_OP_T } else { CUBLAS_OP_N });
        let ([lda, ldb, ldc], [sa, sb, sc]) = (matrices.map(|it| it.leading), matrices.map(|it| it.batch_stride));
        macro_rules! call {
            ($gemm:ident) => {{
                let (one, kept) = (1.0, u8::from(adds).into());
                // SAFETY: the matrices lie inside their buffers.
                unsafe {
                    cublas::result::$gemm(
                        handle, op_a, op_b, m, n, k, &one, a as _, lda, sa, b as _, ldb, sb, &kept, c as _, ldc, sc,
                        count,
                    )
                }
            }};
        }
        let status = match dtype {
            DType::F32 => call!(sgemm_strided_batched),
            DType::F64 => call!(dgemm_strided_batched),
            _ => unreachable!("no product has {dtype}"),
        };
        status.map_err(|error| other_failure("cuBLAS", error))
    }
}

/// Machine code for the architecture in the options.
fn machine_code(text: &str, options: &[String]) -> Result<Vec<u8>> {
    let failed = |error| other_failure("NVRTC", error);
    let text = CString::new(text).expect("a kernel's text has no NUL");
    let program = nvrtc::result::create_program(&text, None).map_err(failed)?;
    // SAFETY: the program and its text are alive, and the buffer has the size that NVRTC asked for.
    unsafe {
        let compiled = || {
            if nvrtc::result::compile_program(program, options).is_err() {
                let log = nvrtc::result::get_program_log(program).map_err(failed)?;
                let log = CStr::from_ptr(log.as_ptr()).to_string_lossy();
                return Err(error!(Device, "NVRTC cannot compile a kernel: {log}"));
            }
            let mut size = 0;
            nvrtc::sys::nvrtcGetCUBINSize(program, &mut size).result().map_err(failed)?;
            let mut binary = vec![0_u8; size];
            nvrtc::sys::nvrtcGetCUBIN(program, binary.as_mut_ptr().cast()).result().map_err(failed)?;
            Ok(binary)
        };
        let binary = compiled();
        nvrtc::result::destroy_program(program).map_err(failed)?;
        binary
    }
}

impl Driver for Cuda {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        // SAFETY: no kernel reads what has not been written.
        self.queue.run(|_| unsafe { result::malloc_sync(bytes) }).map(Memory)
    }

    /// A driver that has failed gives nothing back.
    fn free(&self, Memory(address): Memory) {
        // SAFETY: `allocate` gave it, and all work that uses it has ended.
        _ = self.queue.run(|stream| stream.synchronize().and_then(|()| unsafe { result::free_sync(address) }));
    }

    fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        self.queue.run(|stream| {
            // SAFETY: the range lies in an allocation, and the bytes outlive the wait.
            unsafe { result::memcpy_htod_async(to.pointer(), bytes, stream.cu_stream()) }.and(stream.synchronize())
        })
    }

    fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        self.queue.run(|stream| {
            // SAFETY: as in `write`.
            unsafe { result::memcpy_dtoh_async(bytes, from.pointer(), stream.cu_stream()) }.and(stream.synchronize())
        })
    }

    fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: both ranges lie in allocations.
        self.queue
            .run(|stream| unsafe { result::memcpy_dtod_async(to.pointer(), from.pointer(), bytes, stream.cu_stream()) })
    }

    fn zero(&self, at: Address, bytes: usize) -> Result<()> {
        // SAFETY: the range lies in an allocation.
        self.queue.run(|stream| unsafe { result::memset_d8_async(at.pointer(), 0, bytes, stream.cu_stream()) })
    }

    fn wait(&self) -> Result<()> {
        self.queue.run(|stream| stream.synchronize())
    }

    fn compile(&self, text: &str) -> Result<Box<dyn Module>> {
        self.restore(machine_code(text, &self.options)?)
    }

    fn restore(&self, binary: Vec<u8>) -> Result<Box<dyn Module>> {
        let module = self.queue.run(|stream| stream.context().load_module(Ptx::from_binary(binary.clone())))?;
        Ok(Box::new(Loaded { module, binary, queue: self.queue.clone() }))
    }

    fn send(&self, calls: &[Call]) -> Result<()> {
        let stream = self.ready_for(calls)?;
        calls.iter().try_for_each(|call| self.enqueue(call, &stream))
    }

    fn records(&self) -> bool {
        true
    }

    fn record(&self, calls: &[Call]) -> Result<Box<dyn Recording>> {
        let stream = self.ready_for(calls)?;
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).map_err(failure)?;
        let queued = calls.iter().try_for_each(|call| self.enqueue(call, &stream));
        let graph = stream.end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        let graph = queued.and(graph.map_err(failure))?.ok_or_else(|| error!(Device, "CUDA recorded no graph"))?;
        Ok(Box::new(Graph { graph, queue: self.queue.clone() }))
    }
}

impl Module for Loaded {
    fn function(&self, name: &str) -> Result<Box<Function>> {
        let function = self.queue.run(|_| self.module.load_function(name))?;
        Ok(Box::new(Kernel { function, queue: self.queue.clone() }))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self.binary.clone())
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        _ = self.queue.run(|stream| stream.synchronize());
    }
}

impl Recording for Graph {
    fn send(&self) -> Result<()> {
        self.queue.run(|_| self.graph.launch())
    }
}

/// It is destroyed in its own context.
impl Drop for Graph {
    fn drop(&mut self) {
        drop(self.queue.lock());
    }
}

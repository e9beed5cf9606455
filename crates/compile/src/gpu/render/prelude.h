// All that differs between CUDA C and OpenCL C.
#ifdef __OPENCL_VERSION__

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_F64
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#pragma OPENCL FP_CONTRACT OFF
typedef ulong u64;
typedef long i64;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local __attribute__((aligned(16)))
#define RESTRICT restrict
#define THREAD ((int)get_local_id(0))
#define BLOCK ((int)get_group_id(0))
#ifdef POCL_DEVICE_ADDRESS_BITS
// PoCL runs a block's threads in turn from barrier to barrier. Where a stretch can end at several barriers, or start
// at several, it lets the first thread take some branches for all. So each fork and join of the whole block gets
// barriers around it, and an empty instruction keeps LLVM from merging the stretches that end alike.
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); __asm__ volatile("" ::"i"(__LINE__))
#define TOGETHER BARRIER
// It would keep each address of an unrolled tile for each thread, which overflows its stack.
#define UNROLL_TILE _Pragma("unroll 1")
#else
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define TOGETHER
#define UNROLL_TILE _Pragma("unroll")
#endif
#define F64(x) as_double((u64)(x))
#define U64(x) as_ulong(x)
#define F32(x) as_float((u32)(x))
#define U32(x) as_uint(x)
#define ATOMIC_OR(p, x) atomic_or(p, (u32)(x))
#define ADD_i64(space, p, x) atom_add((volatile space u64 *)(p), (u64)(x));
#ifdef __NV_CL_C_VERSION
// On NVIDIA's devices the loop below is 5 to 40 times slower than the instruction.
#define PTX___global "global"
#define PTX___local "shared"
#define RED(space, type, kind, p, x) \
  asm volatile("red." PTX_##space ".add." type " [%0], %1;" ::"l"((u64)(p)), kind(x) : "memory");
#define ADD_double(space, p, x) RED(space, "f64", "d", p, x)
#define ADD_float(space, p, x) RED(space, "f32", "f", p, x)
#else
// The first guess is -0, which is what most sums start from. Reading the word instead would not be atomic.
#define ADD_BY_SWAPS(space, Word, swap, to_bits, from_bits, p, x)                            \
  for (Word seen = (Word)1 << (8 * sizeof(Word) - 1), expected = 0; seen != expected;) {      \
    expected = seen;                                                                         \
    seen = swap((volatile space Word *)(p), expected, to_bits(from_bits(expected) + (x)));   \
  }
#define ADD_double(space, p, x) ADD_BY_SWAPS(space, u64, atom_cmpxchg, U64, F64, p, x)
#define ADD_float(space, p, x) ADD_BY_SWAPS(space, u32, atomic_cmpxchg, U32, F32, p, x)
#endif

#else

#define HAS_F64
typedef unsigned long long u64;
typedef long long i64;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__ __align__(16)
#define RESTRICT __restrict__
#define THREAD ((int)threadIdx.x)
#define BLOCK ((int)blockIdx.x)
#define BARRIER __syncthreads()
#define TOGETHER
#define UNROLL_TILE _Pragma("unroll")
#define F64(x) __longlong_as_double((i64)(x))
#define U64(x) ((u64)__double_as_longlong(x))
#define F32(x) __uint_as_float((u32)(x))
#define U32(x) __float_as_uint(x)
#define ATOMIC_OR(p, x) atomicOr(p, (u32)(x))
#define ADD_i64(space, p, x) atomicAdd((u64 *)(p), (u64)(x));
#define ADD_double(space, p, x) atomicAdd(p, x);
#define ADD_float(space, p, x) atomicAdd(p, x);

#endif

typedef unsigned int u32;
typedef int i32;
typedef unsigned char u8;
typedef struct __attribute__((aligned(16))) { float at[4]; } float_run;
#ifdef HAS_F64
typedef struct __attribute__((aligned(16))) { double at[2]; } double_run;
#endif

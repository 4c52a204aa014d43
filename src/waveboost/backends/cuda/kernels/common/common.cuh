// Types and warp helpers for every kernel. No toolkit header is included: NVRTC alone must do.
#pragma once

typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr u32 ALL_LANES = 0xffffffffu;

INLINE int lane_index() { return threadIdx.x & 31; }
INLINE int warp_index() { return threadIdx.x >> 5; }
// The same, for a whole warp. It tells the compiler that what follows from it cannot divide the lanes.
INLINE int uniform_warp_index() { return __shfl_sync(ALL_LANES, warp_index(), 0); }
// The lane's index, kept in a register. The compiler would read it anew in each turn of a tight loop, through
// the same queue as shared memory.
INLINE int held_lane_index() { return __shfl_sync(ALL_LANES, lane_index(), lane_index()); }
INLINE i64 grid_thread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE i64 grid_threads() { return (i64)gridDim.x * blockDim.x; }

// A kernel that is launched early starts while the one ahead of it still runs. This waits until that one has
// ended, then lets the next start. Every block must call it.
INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Before that wait, a kernel may read what earlier kernels wrote and the one ahead leaves alone. They have
// ended, but its first read must be this one, which drops stale lines from the cache.
INLINE int read_ahead(const int* word) {
#if __CUDA_ARCH__ >= 900
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
#else
  return *word;
#endif
}

INLINE void prefetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

INLINE void atomic_add(i64* target, i64 value) { atomicAdd((u64*)target, (u64)value); }

template <typename T>
INLINE T warp_sum(T value) {
  for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

template <typename T>
INLINE T warp_max(T value) {
  for (int distance = 16; distance; distance /= 2) {
    T other = __shfl_xor_sync(ALL_LANES, value, distance);
    if (other > value) value = other;
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
INLINE int warp_max(int value) { return __reduce_max_sync(ALL_LANES, value); }
INLINE int warp_sum(int value) { return __reduce_add_sync(ALL_LANES, value); }
INLINE u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
#endif

// The sum over this lane and the lanes below it.
template <typename T>
INLINE T warp_running_sum(T value) {
  for (int distance = 1; distance < 32; distance *= 2) {
    T below = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

// The sum over the threads below this one; `total` gets the whole block's. `scratch` holds a value a warp,
// and a barrier must lie between two uses of it.
template <typename T>
INLINE T block_sum_below_once(T value, T* scratch, T& total) {
  T running = warp_running_sum(value);
  if (lane_index() == 31) scratch[warp_index()] = running;
  __syncthreads();
  T of_warp = lane_index() < blockDim.x / 32 ? scratch[lane_index()] : 0;
  T through_warp = warp_running_sum(of_warp);
  total = __shfl_sync(ALL_LANES, through_warp, 31);
  return __shfl_sync(ALL_LANES, through_warp - of_warp, warp_index()) + running - value;
}

// The same, with that barrier.
template <typename T>
INLINE T block_sum_below(T value, T* scratch, T& total) {
  __syncthreads();
  return block_sum_below_once(value, scratch, total);
}

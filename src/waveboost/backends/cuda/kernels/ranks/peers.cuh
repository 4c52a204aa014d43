// Ranks that read each other's memory: where their messages lie, and the barrier between writing and reading.
//
// A rank writes a message into its own buffer, passes a barrier, and reads every rank's. Barriers are
// numbered, and a buffer's halves take turns: whoever writes a half again has passed the next barrier, which
// every rank reaches only after its reads.
#pragma once
#include "common/common.cuh"

// In this rank's device memory.
struct Progress {
  u64 barriers;  // passed so far
  u64 failed;    // once set, this rank neither writes messages nor signals
};

// In the host's memory.
struct Signals {
  int aborted;    // set by the host
  int late_rank;  // set by the device: a rank that missed the deadline, or -1
};

struct Peers {
  u64* const* flags;  // by rank: for each sender its last barrier, and then whether it has left
  Progress* progress;
  volatile Signals* signals;
  u64 timeout;  // nanoseconds
  int rank, size;
};

struct Buffer {
  i64* const* of_rank;
  i64 half;  // in words; 0 if another barrier always lies between two uses

  INLINE i64* outgoing(const Peers& peers) const {
    return of_rank[peers.rank] + (peers.progress->barriers + 1) % 2 * half;
  }

  // Volatile loads bypass the reader's cache, which no other card keeps up to date.
  INLINE const volatile i64* incoming(const Peers& peers, int sender) const {
    return of_rank[sender] + peers.progress->barriers % 2 * half;
  }
};

// `await_inputs` for a kernel that waits for peers. The next kernel must not start early: its blocks would
// hold multiprocessors that a peer on the same card needs.
INLINE void await_inputs_alone() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#ifdef __CUDA_ARCH__
INLINE u64 clock_nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

INLINE void sleep_briefly() {
#if __CUDA_ARCH__ >= 700
  __nanosleep(200);
#endif
}
#endif

constexpr int POLLS_A_CHECK = 64;  // Reading the host's memory takes as long as several polls.

INLINE bool wait_for_rank(const Peers& peers, int sender, u64 barrier) {
  const volatile u64* flag = peers.flags[peers.rank] + sender;
  const u64 start = clock_nanoseconds();
  for (u32 polls = 1; *flag < barrier; polls++) {
    if (polls % POLLS_A_CHECK) continue;
    if (peers.signals->aborted) return false;
    if (i64(clock_nanoseconds() - start) > (i64)peers.timeout && *flag < barrier) {
      peers.signals->late_rank = sender;
      return false;
    }
    sleep_briefly();
  }
  return true;
}

// For one warp. In PTX's memory model a volatile access is relaxed at system scope, so the fence before the
// store makes it a release, and the fence after the load makes that an acquire.
INLINE void pass_barrier(const Peers& peers) {
  const Progress progress = *peers.progress;
  if (progress.failed) return;
  const u64 barrier = progress.barriers + 1;
  __threadfence_system();
  for (int other = lane_index(); other < peers.size; other += 32)
    *(volatile u64*)(peers.flags[other] + peers.rank) = barrier;
  __syncwarp();
  bool arrived = true;
  for (int other = lane_index(); other < peers.size && arrived; other += 32)
    arrived = wait_for_rank(peers, other, barrier);
  __threadfence_system();
  const bool failed = __any_sync(ALL_LANES, !arrived);
  if (lane_index() == 0) *peers.progress = {barrier, failed};
}

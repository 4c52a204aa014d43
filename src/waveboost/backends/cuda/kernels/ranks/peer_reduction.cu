// Reducing an array of integers over ranks that read each other's memory.
#include "ranks/peers.cuh"

INLINE void publish(const Peers& peers, const Buffer& buffer, const i64* array, i64 count) {
  if (peers.progress->failed) return;
  i64* message = buffer.outgoing(peers);
  for (i64 item = grid_thread(); item < count; item += grid_threads()) message[item] = array[item];
}

INLINE void collect(const Peers& peers, const Buffer& buffer, i64* array, i64 count, bool maximum) {
  if (peers.progress->failed) return;
  for (i64 item = grid_thread(); item < count; item += grid_threads()) {
    i64 result = buffer.incoming(peers, 0)[item];
#pragma unroll 7
    for (int sender = 1; sender < peers.size; sender++) {
      const i64 value = buffer.incoming(peers, sender)[item];
      // Unsigned, because packed sums may wrap around.
      result = maximum ? max(result, value) : (i64)((u64)result + (u64)value);
    }
    array[item] = result;
  }
}

// One block does all three steps.
KERNEL reduce_short(Peers peers, Buffer buffer, i64* array, i64 count, int maximum) {
  await_inputs_alone();
  publish(peers, buffer, array, count);
  __syncthreads();
  if (warp_index() == 0) pass_barrier(peers);
  __syncthreads();
  collect(peers, buffer, array, count, maximum);
}

KERNEL publish_long(Peers peers, Buffer buffer, const i64* array, i64 count) {
  publish(peers, buffer, array, count);
}

// One warp.
KERNEL barrier(Peers peers) { pass_barrier(peers); }

KERNEL collect_long(Peers peers, Buffer buffer, i64* array, i64 count, int maximum) {
  collect(peers, buffer, array, count, maximum);
}

// Tells every rank that this one will not touch its memory again. One warp.
KERNEL leave(Peers peers) {
  for (int other = lane_index(); other < peers.size; other += 32)
    *(volatile u64*)(peers.flags[other] + peers.size + peers.rank) = 1;
}

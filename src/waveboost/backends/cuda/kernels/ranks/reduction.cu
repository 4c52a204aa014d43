// Folds a copy of another rank's integers into this rank's.
#include "common/common.cuh"

KERNEL combine(i64* target, const i64* source, i64 count, int maximum) {
  for (i64 item = grid_thread(); item < count; item += grid_threads()) {
    i64 ours = target[item], theirs = source[item];
    // Unsigned, because packed sums may wrap around.
    target[item] = maximum ? (theirs > ours ? theirs : ours) : (i64)((u64)ours + (u64)theirs);
  }
}

// One round of carries in exact sums of `digits` digits. A block to a sum, and a thread to a word of it.
KERNEL carry_digits(i64* sums, int digits) {
  i64* sum = sums + blockIdx.x * blockDim.x;
  const int digit = threadIdx.x;
  const i64 own = sum[digit], carry = digit && digit < digits ? sum[digit - 1] >> 32 : 0;
  __syncthreads();
  sum[digit] = (digit < digits - 1 ? own & 0xffffffff : own) + carry;
}

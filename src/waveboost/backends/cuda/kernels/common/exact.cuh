// Sums of doubles with no rounding at all, so that their order cannot matter. Twin of cpu/math/exact.py.
// structs/losses.py describes the digits.
#pragma once
#include "common/common.cuh"

constexpr int SUM_DIGITS = 67, SUM_WIDTH = SUM_DIGITS + 2, SUM_THREADS = 256;

// One block's part of a sum. Each thread keeps its own digits for terms from 2^-94 to 2^117, so the
// usual term needs no atomic; the others go straight to the total.
class ExactSum {
  static constexpr int FIRST = 29, WINDOW = 9;
  i64 (*window)[SUM_THREADS];
  i64* total;

 public:
  INLINE explicit ExactSum(i64* digits) : total(digits) {
    __shared__ i64 storage[WINDOW][SUM_THREADS];
    window = storage;
    for (int digit = 0; digit < WINDOW; digit++) window[digit][threadIdx.x] = 0;
  }

  INLINE void add(double term) {
    i64 bits = __double_as_longlong(term), mantissa = bits & ((1ll << 52) - 1);
    int exponent = bits >> 52 & 0x7FF;
    if (exponent == 0x7FF) {
      if (mantissa || bits > 0) atomic_add(total + SUM_DIGITS, 1);
      if (mantissa || bits < 0) atomic_add(total + SUM_DIGITS + 1, 1);
      return;
    }
    if (exponent) mantissa |= 1ll << 52;
    if (!mantissa) return;
    int position = max(exponent - 1, 0), digit = position >> 5, shift = position & 31;
    i64 upper = mantissa >> (32 - shift), parts[3] = {(u32)((u64)mantissa << shift), (u32)upper, upper >> 32};
    bool is_usual = digit >= FIRST && digit + 3 <= FIRST + WINDOW;
#pragma unroll
    for (int part = 0; part < 3; part++) {
      i64 value = bits < 0 ? -parts[part] : parts[part];
      if (is_usual) window[digit - FIRST + part][threadIdx.x] += value;
      else atomic_add(total + digit + part, value);
    }
  }

  // Every thread of the block must call this.
  INLINE void finish() {
    __syncthreads();
    for (int digit = warp_index(); digit < WINDOW; digit += SUM_THREADS / 32) {
      i64 sum = 0;
      for (int thread = lane_index(); thread < SUM_THREADS; thread += 32) sum += window[digit][thread];
      sum = warp_sum(sum);
      if (lane_index() == 0 && sum) atomic_add(total + FIRST + digit, sum);
    }
  }
};

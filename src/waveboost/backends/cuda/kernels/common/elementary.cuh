// Exponentials and logarithms that give the same bits everywhere. Twin of cpu/math/elementary.py.
// They use only exactly rounded operations, in a fixed order.
#pragma once
#include "common/common.cuh"

constexpr double LOG2_E = 1.4426950408889634;
// The high part has so few bits that its product with an exponent is exact.
constexpr double LN2_HIGH = 0.6931471803691238, LN2_LOW = 1.9082149292705877e-10;
constexpr i64 LOWEST_KEY = -0x7FFFFFFFFFFFFFFFll - 1;

INLINE double infinity() { return __longlong_as_double(0x7FF0000000000000ll); }

// Unlike max and min, these keep a NaN on every device.
template <typename T>
INLINE T at_least(T value, T bound) {
  return value < bound ? bound : value;
}
template <typename T>
INLINE T at_most(T value, T bound) {
  return value > bound ? bound : value;
}

// An integer that sorts as the number does, with -0 equal to 0.
INLINE i64 ordered(double value) {
  i64 bits = __double_as_longlong(value);
  return bits == LOWEST_KEY ? 0 : bits ^ (bits >> 63 & ~LOWEST_KEY);
}

INLINE double from_ordered(i64 key) { return __longlong_as_double(key ^ (key >> 63 & ~LOWEST_KEY)); }

// The excess in exp(x) = power * (1 + excess), where power is a power of two. It saturates near 1e+-308.
INLINE double exp_parts(double x, double& power) {
  constexpr double ROUNDER = 0x1.8p52;  // Adding it rounds to a whole number, the sum's lowest bits.
  x = at_most(at_least(x, -708.0), 709.0);
  double rounded = x * LOG2_E + ROUNDER, exponent = rounded - ROUNDER;
  double rest = (x - exponent * LN2_HIGH) - exponent * LN2_LOW, square = rest * rest;
  // Taylor's series, in two halves that can be computed side by side.
  double even = 1.0 / 40320 + square * (1.0 / 3628800 + square * (1.0 / 479001600));
  double odd = 1.0 / 362880 + square * (1.0 / 39916800 + square * (1.0 / 6227020800));
  even = 1.0 / 2 + square * (1.0 / 24 + square * (1.0 / 720 + square * even));
  odd = 1.0 / 6 + square * (1.0 / 120 + square * (1.0 / 5040 + square * odd));
  power = __longlong_as_double((i64)((u64)(__double_as_longlong(rounded) + 1023) << 52));
  return rest + square * (even + rest * odd);
}

INLINE double own_exp(double x) {
  double power, excess = exp_parts(x, power);
  return power * (1.0 + excess);
}

INLINE double own_expm1(double x) {
  double power, excess = exp_parts(x, power);
  return power * excess + (power - 1.0);
}

// Minus infinity for anything below the smallest normal number, negative numbers included.
INLINE double own_log(double x) {
  constexpr i64 SQRT_HALF_BITS = 0x3FE6A09E667F3BCDll;
  if (x < 0x1p-1022) return -infinity();
  if (!(x < infinity())) return x;
  i64 bits = __double_as_longlong(x), whole = (bits - SQRT_HALF_BITS) >> 52;
  double mantissa = __longlong_as_double(bits - whole * (1ll << 52)), exponent = (int)whole;
  // log(mantissa) = 2 atanh(ratio)
  double ratio = (mantissa - 1.0) / (mantissa + 1.0), square = ratio * ratio, fourth = square * square;
  double even =
      2.0 / 3 + fourth * (2.0 / 7 + fourth * (2.0 / 11 + fourth * (2.0 / 15 + fourth * (2.0 / 19))));
  double odd = 2.0 / 5 + fourth * (2.0 / 9 + fourth * (2.0 / 13 + fourth * (2.0 / 17 + fourth * (2.0 / 21))));
  double series = 2.0 * ratio + ratio * square * (even + square * odd);
  return exponent * LN2_HIGH + (series + exponent * LN2_LOW);
}

INLINE double own_log1p(double x) {
  double rounded = 1.0 + x;
  return own_log(rounded) + (x - (rounded - 1.0)) / rounded;
}

INLINE double softplus(double x) { return at_least(x, 0.0) + own_log1p(own_exp(-fabs(x))); }

// exp(-x) in float32, for x >= 0. It stops falling at 1e-26, well clear of the CPU's slow subnormals.
INLINE float decay32(float x) {
  constexpr float ROUNDER = 0x1.8p23f;
  x = -at_most(x, 60.0f);
  float rounded = x * (float)LOG2_E + ROUNDER, exponent = rounded - ROUNDER;
  float rest = (x - exponent * 0.693359375f) - exponent * (float)-2.12194440e-4;
  float series = (float)(1.0 / 120) + rest * (float)(1.0 / 720);
  series = 0.5f + rest * ((float)(1.0 / 6) + rest * ((float)(1.0 / 24) + rest * series));
  float power = __uint_as_float((__float_as_uint(rounded) + 127) << 23);
  return power * (1.0f + (rest + rest * rest * series));
}

struct Probabilities {
  float yes, no;
};

// The logistic function of x and of -x, each accurate where it is tiny.
INLINE Probabilities logistic32(float x) {
  float odds = decay32(fabsf(x)), larger = 1.0f / (1.0f + odds), smaller = odds * larger;
  return {x < 0.0f ? smaller : larger, x < 0.0f ? larger : smaller};
}

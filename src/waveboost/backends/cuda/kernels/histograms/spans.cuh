// Load balancing for the histogram kernels, whose grid is (features, parts, trees).
//
// Routing leaves one list of rows for each child whose histogram is built, and the lists differ widely in
// length. Their costs are laid end to end, and each part of the grid takes an equal range of the total. A
// kernel calls `assign_rows` to find its block's range, and then `for_each_span` to visit the rows in it.
#pragma once
#include "tree/workspace.cuh"

// The entries of one child's list that one block sums. At the root, the entries are the rows themselves.
//
// Memory delivers neighbouring rows together, and they mostly belong to other children. So a list is cut into
// stripes, and a slice is the same range of every stripe: all blocks then sweep the table in step, and find
// in the cache what another has fetched. The few entries after the last whole stripe go to the last slice.
struct ListSlice {
  u32 edge, direction;  // a list runs up or down from its edge, roughly in the order of the rows
  u32 pitch;            // the length of a stripe
  u32 first, width;     // the slice's range within each stripe
  u32 striped;          // its entries that lie in stripes
  u32 past_stripes;     // added to an index beyond those, gives its place in the list
  u32 length;
  u32 inverse_width;  // times 2^32, rounded down; or 0 if there is one stripe

  INLINE ListSlice(u32 edge, bool down, u32 count, u32 begin, u32 end, u32 stripe_bits)
      : edge(edge - down),
        direction(down ? -1 : 1),
        pitch(count >> stripe_bits),
        first(begin >> stripe_bits) {
    width = (end >> stripe_bits) - first;
    striped = width << stripe_bits;
    past_stripes = (pitch << stripe_bits) - striped;
    inverse_width = stripe_bits ? ~0u / max(width, 1u) : 0;
    length = end == count ? count - past_stripes : striped;
  }

  // Where the slice's entry of this number lies in `space.list`.
  INLINE u32 position(u32 index) const {
    if (!inverse_width) return edge + direction * (first + index);
    u32 stripe = __umulhi(index, inverse_width);
    stripe += index - stripe * width >= width;
    return edge + direction * (index + (index < striped ? stripe * (pitch - width) + first : past_stripes));
  }
};

// Names a histogram in one register, where a `Histogram` takes five.
struct HistogramRef {
  u32 slot : 31, compact : 1;

  INLINE Histogram of(const Workspace& space) const { return histogram_in(space, slot, compact); }
};

// A range of a slice, short enough that 32-bit sums of its rows cannot overflow.
struct Span {
  ListSlice slice;
  HistogramRef target;
  u32 begin, end;
  bool whole;  // whether it is the whole list
};

// Calls visit(span) for entries `begin` to `end` of a child's list of `count`.
template <bool ROOT, typename Visit>
INLINE void visit_child(const Workspace& space, int child, List list, u32 count, u32 begin, u32 end,
                        Visit visit) {
  const ListSlice slice(list.edge, child & 1, count, begin, end, ROOT ? 0 : space.stripe_bits);
#pragma unroll 1
  for (u32 first = 0; first < slice.length; first += MAX_INT_ROWS) {
    u32 last = min(first + MAX_INT_ROWS, slice.length);
    visit(Span{slice, {list.slot, is_compact(list.form, count)}, first, last, last - first == count});
  }
}

// Zeroes shared memory, using the threads from `first_thread` on.
INLINE void clear_words(u32* shared, int words, int first_thread = 0) {
#pragma unroll 1
  for (int at = threadIdx.x - first_thread; at < words / 4; at += blockDim.x - first_thread)
    ((uint4*)shared)[at] = make_uint4(0, 0, 0, 0);
}

// A list's cost, in rows. Starting on one costs as much as `overhead` rows.
INLINE u32 cost_of(u32 count, u32 overhead) { return count ? count + overhead : 0; }

// The cost that each part of the grid takes.
INLINE u32 share_of(u32 total, u32 overhead) {
  return max((total + gridDim.y - 1) / gridDim.y, overhead / 2);
}

// A block's work: the range from `low` to `high` of the lists' costs, laid end to end.
struct __align__(16) Assignment {
  u32 low, high;
  u32 child, start;  // a child at or before the first in that range, and where its cost starts
};

// Finds this block's range, by a prefix sum over the jobs' costs. One whole warp calls it.
INLINE Assignment find_assignment(const Workspace& space, u32 overhead) {
  const int jobs = space.state->finished ? 0 : space.state->children / 2;
  auto cost_of_job = [&](int job) {
    const uint2 counts = ((const uint2*)space.listed)[min(job, space.rules.max_jobs - 1)];
    return job < jobs ? cost_of(counts.x, overhead) + cost_of(counts.y, overhead) : 0;
  };
  u32 cost = cost_of_job(lane_index()), next_cost = cost_of_job(32 + lane_index()), total = cost + next_cost;
#pragma unroll 1
  for (int job = 64 + lane_index(); job < jobs; job += 32) total += cost_of_job(job);
  total = warp_sum(total);
  const u32 share = share_of(total, overhead), low = blockIdx.y * share;
  if (low >= total) return {};

  u32 start = 0, first_job = 0;
#pragma unroll 1
  for (u32 sum; start + (sum = warp_sum(cost)) <= low; start += sum) {
    first_job += 32;
    cost = next_cost;
    next_cost = cost_of_job(first_job + 32 + lane_index());
  }
  const bool before = start + warp_running_sum(cost) <= low;
  return {low, min(low + share, total), 2 * (first_job + __popc(__ballot_sync(ALL_LANES, before))),
          start + warp_sum(before ? cost : 0)};
}

// Returns this block's work. Meanwhile it zeroes `words` words of `shared`, which must in any case have room
// for an Assignment. The block must pass a barrier before it uses those words.
template <bool ROOT>
INLINE Assignment assign_rows(const Workspace& space, u32 overhead, u32* shared, int words) {
  if (ROOT) {
    const u32 rows = space.table.rows, share = share_of(rows, overhead), low = blockIdx.y * share;
    if (low < rows) clear_words(shared, words);
    await_inputs();
    return {low, min(low + share, rows)};
  }
  if (uniform_warp_index() == 0) {
    await_inputs();
    const Assignment found = find_assignment(space, overhead);
    if (lane_index() == 0) *(Assignment*)shared = found;
  } else {
    clear_words(shared + 4, words - 4, 32);
    await_inputs();
    const int child = 4 * (threadIdx.x - 32);
    if (child < 2 * space.rules.max_jobs) prefetch(space.lists + child);
  }
  __syncthreads();
  const Assignment assigned = *(Assignment*)shared;
  __syncthreads();
  if (threadIdx.x == 0) *(Assignment*)shared = {};
  return assigned;
}

// Calls visit(span) for all of a block's work. An undivided list goes whole to the block that has its middle.
template <bool ROOT, typename Visit>
INLINE void for_each_span(const Workspace& space, Assignment assigned, u32 overhead, Visit visit) {
  if (ROOT) {
    if (assigned.low < assigned.high)
      visit_child<true>(space, 0, {0, 0, FULL}, space.table.rows, assigned.low, assigned.high, visit);
    return;
  }
#pragma unroll 1
  for (; assigned.start < assigned.high; assigned.child++) {
    const List list = space.lists[assigned.child];
    const u32 count = space.listed[assigned.child], first = assigned.start + overhead;
    int begin = max((int)(assigned.low - first), 0), end = min((int)(assigned.high - first), (int)count);
    if (list.form == UNDIVIDED) {
      const u32 middle = assigned.start + (overhead + count) / 2;
      begin = 0;
      end = assigned.low <= middle && middle < assigned.high ? count : 0;
    }
    if (begin < end) visit_child<false>(space, assigned.child, list, count, begin, end, visit);
    assigned.start += cost_of(count, overhead);
  }
}

// A span's entry: the row's number, and the high plane of its gradient and hessian. A slice is read from its
// end, which routing wrote last, and which the cache may still hold.
template <bool ROOT>
INLINE uint2 entry_at(const Workspace& space, const Span& span, u32 index) {
  return ROOT ? make_uint2(span.slice.first + index, space.high_planes[span.slice.first + index])
              : __ldg(space.list + span.slice.position(span.slice.length - 1 - index));
}

// A gradient and its hessian are summed 16 bits at a time: the high and the low half of their 31 bits, and
// then those of their remainders.
INLINE int plane_count(const Scale& scale) { return scale.extra_bits ? 4 : 1 + scale.wide; }

INLINE int shift_of_plane(const Scale& scale, int plane) {
  return (scale.wide && plane % 2 == 0 ? 16 : 0) + (plane < 2 ? scale.extra_bits : 0);
}

// Only the high plane is stored. The others come from the gradients, which saves 4 bytes a row.
struct LowPlanes {
  const float2* gradients;
  const u8* in_bag;
  float gradient_factor, hessian_factor;

  INLINE explicit LowPlanes(const Workspace& space)
      : gradients(space.round->gradients + blockIdx.z * space.table.rows),
        in_bag(space.round->in_bag),
        gradient_factor(space.state->scale.gradient_factor),
        hessian_factor(space.state->scale.hessian_factor) {}

  // Only the root has rows that are out of the bag.
  template <bool ROOT>
  INLINE float2 pair_of(u32 row) const {
    return ROOT && in_bag && !in_bag[row] ? make_float2(0, 0) : __ldg(gradients + row);
  }

  INLINE u32 plane_of_pair(float2 pair) const {
    return plane_of(low_half(to_31_bits(pair.x, gradient_factor)),
                    low_half(to_31_bits(pair.y, hessian_factor)));
  }
};

template <bool ROOT>
INLINE u32 plane_of_entry(const Workspace& space, uint2 entry, int plane) {
  if (!plane) return entry.y;
  const LowPlanes low(space);
  const float2 pair = low.pair_of<ROOT>(entry.x);
  if (plane == 1) return low.plane_of_pair(pair);
  const Sums<int> remainder = remainder_of(pair, space.state->scale);
  return plane == 2 ? plane_of(high_half(remainder.gradient), high_half(remainder.hessian))
                    : plane_of(low_half(remainder.gradient), low_half(remainder.hessian));
}

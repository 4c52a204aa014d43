// Dealing a wave's listed rows to the blocks that build histograms. The grid is (features, parts, trees).
#pragma once
#include "tree/workspace.cuh"

// A block's piece of one child's list, or at the root, of the rows themselves.
//
// Memory delivers neighbouring rows together, and they mostly belong to other children. So a list is cut into
// stripes, and a piece is the same stretch of every stripe: all blocks then sweep the table in step, and find
// in the cache what another has fetched. The few entries after the last whole stripe go to the last piece.
struct Piece {
  u32 edge, direction;  // a list runs up or down from its edge, roughly in the order of the rows
  u32 pitch, first, width, striped, past_stripes, length;
  u32 inverse_width;  // times 2^32, rounded down; or 0 if there is one stripe

  INLINE Piece(u32 edge, bool down, u32 count, u32 begin, u32 end, u32 stripe_bits)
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

  INLINE u32 position(u32 index) const {
    if (!inverse_width) return edge + direction * (first + index);
    u32 stripe = __umulhi(index, inverse_width);
    stripe += index - stripe * width >= width;
    return edge + direction * (index + (index < striped ? stripe * (pitch - width) + first : past_stripes));
  }
};

// A histogram, in one register.
struct Home {
  u32 slot : 31, compact : 1;

  INLINE Histogram of(const Workspace& space) const { return histogram_in(space, slot, compact); }
};

// As much of a piece as 32-bit sums can hold.
struct Span {
  Piece piece;
  Home home;
  u32 begin, end;
  bool whole;  // whether it is the whole list
};

template <bool ROOT, typename Visit>
INLINE void visit_child(const Workspace& space, int child, List list, u32 count, u32 begin, u32 end,
                        Visit visit) {
  const Piece piece(list.edge, child & 1, count, begin, end, ROOT ? 0 : space.stripe_bits);
#pragma unroll 1
  for (u32 first = 0; first < piece.length; first += MAX_INT_ROWS) {
    u32 last = min(first + MAX_INT_ROWS, piece.length);
    visit(Span{piece, {list.slot, is_compact(list.form, count)}, first, last, last - first == count});
  }
}

// By the threads from `first_thread` on.
INLINE void clear_words(u32* shared, int words, int first_thread = 0) {
#pragma unroll 1
  for (int at = threadIdx.x - first_thread; at < words / 4; at += blockDim.x - first_thread)
    ((uint4*)shared)[at] = make_uint4(0, 0, 0, 0);
}

// Starting on a list costs as much as `overhead` of its rows.
INLINE u32 cost_of(u32 count, u32 overhead) { return count ? count + overhead : 0; }
INLINE u32 share_of(u32 total, u32 overhead) {
  return max((total + gridDim.y - 1) / gridDim.y, overhead / 2);
}

// With the lists' costs laid end to end, a block has those from `low` to `high`.
struct __align__(16) Hand {
  u32 low, high;
  u32 child, start;  // at or before the first in that stretch, and where its cost starts
};

// For one warp.
INLINE Hand find_hand(const Workspace& space, u32 overhead) {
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

// Deals the listed rows evenly to the parts. It also clears `words` words of `shared`, which has room for a
// Hand in any case; the block must pass a barrier before it uses them.
template <bool ROOT>
INLINE Hand deal(const Workspace& space, u32 overhead, u32* shared, int words) {
  if (ROOT) {
    const u32 rows = space.table.rows, share = share_of(rows, overhead), low = blockIdx.y * share;
    if (low < rows) clear_words(shared, words);
    await_inputs();
    return {low, min(low + share, rows)};
  }
  if (uniform_warp_index() == 0) {
    await_inputs();
    const Hand found = find_hand(space, overhead);
    if (lane_index() == 0) *(Hand*)shared = found;
  } else {
    clear_words(shared + 4, words - 4, 32);
    await_inputs();
    const int child = 4 * (threadIdx.x - 32);
    if (child < 2 * space.rules.max_jobs) prefetch(space.lists + child);
  }
  __syncthreads();
  const Hand hand = *(Hand*)shared;
  __syncthreads();
  if (threadIdx.x == 0) *(Hand*)shared = {};
  return hand;
}

template <bool ROOT, typename Visit>
INLINE void for_each_span(const Workspace& space, Hand hand, u32 overhead, Visit visit) {
  if (ROOT) {
    if (hand.low < hand.high)
      visit_child<true>(space, 0, {0, 0, FULL}, space.table.rows, hand.low, hand.high, visit);
    return;
  }
#pragma unroll 1
  for (; hand.start < hand.high; hand.child++) {
    const List list = space.lists[hand.child];
    const u32 count = space.listed[hand.child], first = hand.start + overhead;
    int begin = max((int)(hand.low - first), 0), end = min((int)(hand.high - first), (int)count);
    if (list.form == UNDIVIDED) {
      const u32 middle = hand.start + (overhead + count) / 2;
      begin = 0;
      end = hand.low <= middle && middle < hand.high ? count : 0;
    }
    if (begin < end) visit_child<false>(space, hand.child, list, count, begin, end, visit);
    hand.start += cost_of(count, overhead);
  }
}

template <bool ROOT>
INLINE uint2 entry_at(const Workspace& space, const Span& span, u32 index) {
  return ROOT ? make_uint2(span.piece.first + index, space.high_planes[span.piece.first + index])
              : __ldg(space.list + span.piece.position(index));
}

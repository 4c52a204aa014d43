// Bringing a feature's cells into shared memory, where each lane of a warp finds a run of neighbouring bins.
#pragma once
#include "splits/search.cuh"

constexpr int RUN = 8;  // the most bins that a lane scans in one pass
constexpr int PASS_BINS = 32 * RUN;
constexpr int LANE_PAIRS = RUN / 2;

template <typename Integer>
INLINE Sums<Integer> narrowed(Cell cell) {
  return {(Integer)cell.gradient, (Integer)cell.hessian};
}

// Which pairs of a pass's cells a lane moves, so that the warp's loads are contiguous.
struct Pairs {
  u32 first, count;  // of the pass, in a plane

  INLINE bool exists(int k) const { return 32 * k + lane_index() < count; }
  // Past the end the last is loaded again, since the compiler makes loads under a condition wait for each
  // other.
  INLINE u32 at(int k) const { return first + min(32 * k + lane_index(), count - 1); }
};

// A lane's share of a pass of one plane.
struct Share {
  longlong2 pairs[LANE_PAIRS];

  INLINE Share(const i64* plane, Pairs own) {
#pragma unroll
    for (int k = 0; k < LANE_PAIRS; k++) pairs[k] = ((const longlong2*)plane)[own.at(k)];
  }

  INLINE void store(i64* plane, Pairs own) const {
#pragma unroll
    for (int k = 0; k < LANE_PAIRS; k++)
      if (own.exists(k)) ((longlong2*)plane)[own.at(k)] = pairs[k];
  }

  template <typename Combine>
  INLINE void combine(const Share& other, Combine with) {
#pragma unroll
    for (int k = 0; k < LANE_PAIRS; k++)
      pairs[k] = make_longlong2(with(pairs[k].x, other.pairs[k].x), with(pairs[k].y, other.pairs[k].y));
  }

  INLINE void subtract(const Share& other) {
    combine(other, [](i64 whole, i64 part) { return whole - part; });
  }
};

// One warp's. A compact histogram fills only the first plane.
struct __align__(16) Stage {
  i64 planes[2][32 * (RUN + 2)];  // The padding keeps the lanes' runs in different banks.

  INLINE static int place_of(u32 bin) { return bin + bin / RUN * 2; }

  // Zeros follow the last cell.
  INLINE void put(int plane, const Share& share, Pairs own) {
#pragma unroll
    for (int k = 0; k < LANE_PAIRS; k++) {
      longlong2* pair = (longlong2*)(planes[plane] + place_of(2 * lane_index()) + place_of(64 * k));
      *pair = own.exists(k) ? share.pairs[k] : make_longlong2(0, 0);
    }
  }

  // Reads a pass of `source`, and keeps it if it was subtracted.
  INLINE void fill_compact(const ChildCells& source, Pairs own) {
    Share cells(source.whole.cells, own);
    if (source.subtracted) {
      const Share taken(source.sibling.cells, own);
      if (!source.whole.compact)
        cells.combine(Share(source.whole.cells + source.whole.plane, own),
                      [](i64 gradient, i64 hessian) { return compacted({gradient, hessian}); });
      cells.subtract(taken);
      if (source.kept) cells.store(source.own.cells, own);
    }
    put(0, cells, own);
  }

  INLINE void fill_full(const ChildCells& source, Pairs own) {
    const i64 plane = source.own.plane;
    Share gradients(source.whole.cells, own), hessians(source.whole.cells + plane, own);
    if (source.subtracted) {
      const Share taken(source.sibling.cells, own);
      if (source.sibling.compact) {
        gradients.combine(taken, [](i64 gradient, i64 word) { return gradient - expanded(word).gradient; });
        hessians.combine(taken, [](i64 hessian, i64 word) { return hessian - expanded(word).hessian; });
      } else {
        hessians.subtract(Share(source.sibling.cells + plane, own));
        gradients.subtract(taken);
      }
      if (source.kept) {
        gradients.store(source.own.cells, own);
        hessians.store(source.own.cells + plane, own);
      }
    }
    put(0, gradients, own);
    put(1, hessians, own);
  }

  template <typename Integer>
  INLINE Sums<Integer> at(int place) const {
    return narrowed<Integer>(sizeof(Integer) == 4 ? expanded(planes[0][place])
                                                  : Cell{planes[0][place], planes[1][place]});
  }

  INLINE void clear(u32 bin) { planes[0][place_of(bin)] = planes[1][place_of(bin)] = 0; }
};

// What the numeric and the categorical search share: a new node's cells.
#pragma once
#include "tree/formulas.cuh"

// Built, or the parent's less the sibling's.
struct ChildCells {
  Histogram own, whole, sibling;  // whole: the parent's if subtracted, and else its own
  bool subtracted, kept;          // kept: its children will subtract from it in turn

  INLINE ChildCells(const Workspace& space, const Node& node, int child) {
    subtracted = node.source == SUBTRACTED;
    kept = subtracted & (node.depth + 1 < space.rules.max_depth);
    own = histogram_in(space, space.lists[child].slot, is_compact(space, node, child));
    sibling = built_histogram(space, child ^ 1);
    whole = subtracted ? histogram_in(space, (u32)node.parent % space.rules.slots, node.parent_compact) : own;
  }

  INLINE Cell load(int at) const { return subtracted ? whole.load(at) - sibling.load(at) : whole.load(at); }

  // Makes a feature's first cell number 0.
  INLINE ChildCells from(int first_cell) const {
    ChildCells moved = *this;
    moved.own.cells += first_cell;
    moved.whole.cells += first_cell;
    moved.sibling.cells += first_cell;
    return moved;
  }
};

// As in LightGBM, a feature with no acceptable split in a node is not tried in the node's descendants.
struct Exhausted {
  const u32* above;
  u32* own;

  INLINE Exhausted(const Workspace& space, int id) {
    const i64 words = (space.feature_count + 31) / 32;
    above = id ? space.exhausted + space.nodes[id].parent * words : nullptr;
    own = space.exhausted + id * words;
  }

  INLINE bool inherited(int feature) const { return above && above[feature / 32] >> feature % 32 & 1; }

  INLINE void note(int feature, bool exhausted) const {
    if (exhausted) atomicOr(own + feature / 32, 1u << feature % 32);
    else atomicAnd(own + feature / 32, ~(1u << feature % 32));
  }
};

// The condition of a CUDA graph's loop of waves.
#include "tree/workspace.cuh"

// The driver supplies it when it loads the file.
extern "C" __device__ void cudaGraphSetConditional(u64 handle, u32 value);

// One warp, a lane to a tree.
KERNEL go_on(Workspace space, int trees, u64 condition) {
  await_inputs();
  const bool unfinished =
      __any_sync(ALL_LANES, lane_index() < trees && !state_of_tree(space, lane_index()).finished);
  if (threadIdx.x == 0) cudaGraphSetConditional(condition, unfinished);
}

// Exact SHAP values by quadrature. `model/quadrature.py` derives the steps and describes the arrays.
#include "prediction/forest.cuh"

constexpr int POINTS = 4, STEP_SHIFT = 2;
enum Step { ENTER, TURN, LEAVE, LOWEST_SPLIT };
enum Way { OFF_PATH, WENT_LEFT, WENT_RIGHT };

struct __align__(16) Points { double at[POINTS]; };

struct __align__(16) ShapNode {
  double threshold, left_share, left_value, right_value;
  u32 rule;
  int depth, earlier_depth, earlier_way;
};

struct Pass {
  Points weights;
  i64 first_step, end_step, unknown_offset, output;
};

// Copies the features that the model reads, for a batch of rows, to [column][row].
KERNEL gather_columns(Rows rows, i64 first_row, const int* features, int columns, int count, double* values) {
  for (i64 cell = grid_thread(); cell < (i64)columns * count; cell += grid_threads())
    values[cell] = rows.value(first_row + cell % count, features[cell / count]);
}

// What one thread keeps of the splits above it. The lanes of a warp lie side by side.
struct Stack {
  double* numbers;  // [depth][the reach, the left mean][POINTS][lane]
  u8* ways;         // [depth][lane]

  INLINE double& reach(int depth, int point) const { return numbers[((i64)depth * 2 * POINTS + point) * 32]; }
  INLINE double& left_mean(int depth, int point) const { return reach(depth, POINTS + point); }
  INLINE u8& way(int depth) const { return ways[depth * 32]; }
};

// One thread takes one row through one pass. All rows take the same steps, so a warp never diverges.
// `totals` is [output][column][row].
KERNEL __launch_bounds__(256, 3)
    explain_rows(int pass_count, const Pass* __restrict__ passes, const u32* __restrict__ steps,
                 const ShapNode* __restrict__ nodes, const Points* __restrict__ unknowns,
                 const u32* __restrict__ category_sets, const double* __restrict__ values, int columns,
                 int count, int depth, double* stack_numbers, u8* stack_ways, i64* totals) {
  i64 first_level = grid_thread() / 32 * depth;
  Stack stack{stack_numbers + first_level * 2 * POINTS * 32 + lane_index(),
              stack_ways + first_level * 32 + lane_index()};
  i64 padded_count = (count + 31) / 32 * 32;
  for (i64 task = grid_thread(); task < pass_count * padded_count; task += grid_threads()) {
    int row = task % padded_count;
    if (row >= count) continue;
    const Pass& pass = passes[task / padded_count];
    const Points* pass_unknowns = unknowns + pass.unknown_offset;
    i64* row_totals = totals + pass.output * columns * count + row;
    Points reach = pass.weights, mean = {};

    for (const u32 *step = steps + pass.first_step, *end = steps + pass.end_step; step < end; step++) {
      u32 kind = *step & 3, split = *step >> STEP_SHIFT;
      const ShapNode node = nodes[split];
      const Points unknown = pass_unknowns[split];
      i64 column_start = (i64)(node.rule >> COLUMN_SHIFT) * count;

      int way;
      if (kind == ENTER || kind == LOWEST_SPLIT) {
        bool right = goes_right(values[column_start + row], node.threshold, node.rule, category_sets);
        bool on_path = node.earlier_depth < 0 || stack.way(node.earlier_depth) == node.earlier_way;
        way = on_path ? WENT_LEFT + right : OFF_PATH;
      } else {
        way = stack.way(node.depth);
      }
      double taken = way == OFF_PATH ? node.left_share : way == WENT_LEFT, gap = node.left_share - taken;
      Points left_probability;
#pragma unroll
      for (int point = 0; point < POINTS; point++)
        left_probability.at[point] = taken + unknown.at[point] * gap;

      if (kind == ENTER) {
        stack.way(node.depth) = way;
#pragma unroll
        for (int point = 0; point < POINTS; point++) {
          stack.reach(node.depth, point) = reach.at[point];
          reach.at[point] *= left_probability.at[point];
          mean.at[point] = node.left_value;
        }
      } else if (kind == TURN) {
#pragma unroll
        for (int point = 0; point < POINTS; point++) reach.at[point] = stack.reach(node.depth, point);
#pragma unroll
        for (int point = 0; point < POINTS; point++) {
          stack.left_mean(node.depth, point) = mean.at[point];
          reach.at[point] *= 1 - left_probability.at[point];
          mean.at[point] = node.right_value;
        }
      } else {
        Points left_mean;
#pragma unroll
        for (int point = 0; point < POINTS; point++) {
          if (kind == LOWEST_SPLIT) {
            left_mean.at[point] = node.left_value, mean.at[point] = node.right_value;
          } else {
            left_mean.at[point] = stack.left_mean(node.depth, point);
            reach.at[point] = stack.reach(node.depth, point);
          }
        }
        double sum = 0;
#pragma unroll
        for (int point = 0; point < POINTS; point++) {
          double difference = left_mean.at[point] - mean.at[point];
          sum += reach.at[point] * (unknown.at[point] * (1 - unknown.at[point])) * difference;
          mean.at[point] += left_probability.at[point] * difference;
        }
        if (way != OFF_PATH) atomic_add(row_totals + column_start, (i64)(-gap * sum));
      }
    }
  }
}

// `contributions` is [row][output][width], zero so far. Its last column takes the expected output.
KERNEL write_contributions(const i64* totals, int outputs, int columns, int count, double unit,
                           const double* means, const int* places, int width, double* contributions) {
  for (i64 cell = grid_thread(); cell < (i64)count * outputs * (columns + 1); cell += grid_threads()) {
    int column = cell % (columns + 1);
    i64 line = cell / (columns + 1), row = line / outputs, output = line % outputs;
    if (column == columns) contributions[line * width + width - 1] = means[output];
    else
      contributions[line * width + places[column]] = totals[(output * columns + column) * count + row] * unit;
  }
}

// Products with packed matrices, fused with the norm before and the activation or residual after.
//
// A matrix is [panel][depth / kPerWord][kPanelColumns][kPerWord]. In a gated one, each panel holds
// kLanes columns of the gate and then the same columns of the up projection.
#pragma once

#include "thread_pool.h"
#include "tile.h"

namespace chatcore {
namespace {

constexpr int kPanelsPerTask = 2;
// The input rows that pass over each panel before the next are to stay in the L2 cache.
constexpr int kRowGroupBytes = 256 << 10;
constexpr int kMinRowGroup = 96;

template <class F>
class Projection {
    using Slab = typename F::Slab;
    using Stored = typename F::Stored;

public:
    Projection(const Model& model, const Operation& operation, int num_rows)
        : operation_(operation),
          tiles_(num_rows),
          slabs_(static_cast<Slab*>(model.slabs)),
          depth_(padded(operation.input_width)),
          width_(padded(operation.output_width)),
          panel_size_(size_t(depth_) * kPanelColumns),
          epsilon_(model.norm_epsilon) {}

    void run(ThreadPool& pool) const {
        pool.for_each(tiles_.count, [this](int tile) { pack_input(tile); });
        const int num_columns = operation_.kind == kProjectGated ? 2 * width_ : width_;
        const int num_tasks = num_columns / (kPanelsPerTask * kPanelColumns);
        const int group_rows = greater<int>(kMinRowGroup, kRowGroupBytes / (depth_ * sizeof(Slab)));
        const int num_groups = divide_up(tiles_.num_rows, group_rows);
        pool.for_each(num_groups * num_tasks, [&](int task) {
            const int group = task / num_tasks;
            multiply(task % num_tasks * kPanelsPerTask, group * tiles_.count / num_groups,
                     (group + 1) * tiles_.count / num_groups);
        });
    }

private:
    void pack_input(int tile) const {
        const int start = tiles_.start(tile), height = tiles_.height(tile);
        Slab* slabs = slabs_ + size_t(start) * depth_;
        const float* norm = operation_.norm;
        for (int row = 0; row < height; ++row) {
            const float* input = operation_.input + size_t(start + row) * depth_;
            const float scale = norm ? inverse_rms(input, operation_.input_width, epsilon_) : 1.0f;
            for (int index = 0; index < depth_; index += kLanes) {
                const Floats values = load(input + index);
                store(slabs + slab_offset(height, row, index),
                      norm ? values * scale * load(norm + index) : values);
            }
        }
    }

    // The next task's panels are fetched evenly over this one, so memory and arithmetic overlap.
    void multiply(int first_panel, int first_tile, int end_tile) const {
        const Stored* next = panel(first_panel + kPanelsPerTask);
        Lookahead lookahead{reinterpret_cast<uintptr_t>(next),
                            size_t(divide_up(kLookaheadStride, end_tile - first_tile))};
        for (int index = first_panel; index < first_panel + kPanelsPerTask; ++index)
            for (int tile = first_tile; tile < end_tile; ++tile)
                with_constant_rows(tiles_.height(tile), [&](auto rows) {
                    constexpr int kRows = decltype(rows)::value;
                    // Few rows give too few independent sums, unless they take both panels at once.
                    constexpr int kPanels = kRows <= kTileRows / 3 ? kPanelsPerTask : 1;
                    if (index % kPanels == 0)
                        multiply_tile<kRows, kPanels>(index, tiles_.start(tile), lookahead);
                });
    }

    template <int Rows, int Panels>
    __attribute__((noinline)) void multiply_tile(int first_panel, int first_row, Lookahead& shared) const {
        Tile<F, Rows, Panels> tile;
        Lookahead lookahead = shared;
        const Slab* slab = slabs_ + size_t(first_row) * depth_;
        const Stored* weights = panel(first_panel);
        const size_t panel_size = panel_size_;
        for (const Stored* end = weights + panel_size; weights != end;) {
            tile.accumulate(slab, weights, kPanelColumns * F::kPerWord, panel_size, kSlabDepth, lookahead);
            slab += Rows * kSlabDepth;
            weights += kSlabDepth * kPanelColumns;
        }
        shared = lookahead;
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int index = 0; index < Panels; ++index)
                finish(first_row + row, first_panel + index, tile.sums[row][2 * index], tile.sums[row][2 * index + 1]);
    }

    ALWAYS_INLINE void finish(int row, int panel_index, Floats first, Floats second) const {
        const int column = panel_index * kPanelColumns;
        if (operation_.bias) {
            first += load(operation_.bias + column);
            second += load(operation_.bias + column + kLanes);
        }
        float* output = operation_.output + size_t(row) * width_;
        if (operation_.kind == kProjectGated) return store(output + column / 2, silu(first) * second);
        if (operation_.kind == kProjectAdd) {
            first += load(output + column);
            second += load(output + column + kLanes);
        }
        store(output + column, first);
        store(output + column + kLanes, second);
    }

    const Stored* panel(int index) const {
        return static_cast<const Stored*>(operation_.matrix) + index * panel_size_;
    }

    const Operation& operation_;
    const RowTiles tiles_;
    Slab* const slabs_;
    const int depth_;
    const int width_;
    const size_t panel_size_;
    const float epsilon_;
};

// Reads embeddings out of a packed matrix, so that a tied output head needs no second copy.
template <class F>
void embed(ThreadPool& pool, const Operation& operation, const Step& step) {
    const int width = padded(operation.output_width);
    pool.for_each(step.num_rows, [&](int row) {
        const int token = step.tokens[row];
        const auto* column = static_cast<const typename F::Stored*>(operation.matrix) +
                             size_t(token / kPanelColumns) * width * kPanelColumns +
                             token % kPanelColumns * F::kPerWord;
        float* output = operation.output + size_t(row) * width;
        for (int index = 0; index < width; ++index)
            output[index] = widen(column[index / F::kPerWord * kPanelColumns * F::kPerWord + index % F::kPerWord]);
    });
}

}  // namespace
}  // namespace chatcore

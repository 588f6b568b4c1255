// Products with packed matrices, fused with the norm before and the activation or residual after.
//
// In a gated matrix, each panel holds kLanes columns of the gate and then the same columns of the
// up projection.
#pragma once

#include "activations.h"
#include "panels.h"

namespace chatcore {
namespace {

// Few rows give too few independent sums, unless they take several panels at once.
constexpr int kMaxPanels = kLanes == 16 ? 2 : 4;
constexpr int panels_at_once(int num_rows) { return num_rows == 1 ? kMaxPanels : num_rows <= kTileRows / 3 ? 2 : 1; }
static_assert(kWidthMultiple % (kMaxPanels * kPanelColumns) == 0);
// So few rows only stream their panels. With narrow vectors the processor fetches those faster than
// we can. With wide ones there are two, each fetched this far ahead.
constexpr int kMaxStreamingRows = 2;
constexpr int kStreamingLeadBytes = 2048;
constexpr int kNearTurns = 4;
// The input rows that pass over each panel before the next are to stay in the L2 cache.
constexpr int kBandBytes = 256 << 10;
constexpr int kMinBandRows = 96;

template <class F>
class Projection {
    using Slab = typename F::Slab;
    using Stored = typename F::Stored;

public:
    Projection(const Model& model, const Operation& operation, int num_rows)
        : operation_(operation),
          tiles_(num_rows),
          task_panels_(panels_at_once(num_rows)),
          slabs_(static_cast<Slab*>(model.slabs)),
          depth_(padded(operation.input_width)),
          width_(padded(operation.output_width)),
          panel_size_(PanelLayout<F>{depth_}.size()),
          num_groups_(divide_up(depth_, F::kGroupDepth)),
          scales_(reinterpret_cast<float*>(slabs_ + size_t(num_rows) * depth_)),
          epsilon_(model.norm_epsilon) {}

    void run(ThreadPool& pool) const {
        pool.for_each(tiles_.num_rows, [this](int row) { pack_input(row); });
        const int num_columns = operation_.kind == kProjectGated ? 2 * width_ : width_;
        // Tasks are small, since a thread's first is not fetched ahead, and the others wait for its last.
        const int num_tasks = num_columns / (task_panels_ * kPanelColumns);
        const int band_rows = greater<int>(kMinBandRows, kBandBytes / (depth_ * sizeof(Slab)));
        const int num_bands = divide_up(tiles_.num_rows, band_rows);
        pool.for_each(num_bands * num_tasks, [&](int task) {
            const int band = task / num_tasks;
            multiply(task % num_tasks * task_panels_, band * tiles_.count / num_bands,
                     (band + 1) * tiles_.count / num_bands);
        });
    }

private:
    void pack_input(int row) const {
        const int tile = tiles_.tile_of(row), start = tiles_.start(tile), height = tiles_.height(tile);
        Slab* slabs = slabs_ + size_t(start) * depth_;
        const float* norm = operation_.norm;
        const float* input = operation_.input + size_t(row) * depth_;
        const float scale = norm ? inverse_rms(input, operation_.input_width, epsilon_) : 1.0f;
        const auto normalised = [&](int index) {
            return norm ? load(input + index) * scale * load(norm + index) : load(input + index);
        };
        for (int first = 0, group = 0; first < depth_; first += F::kGroupDepth, ++group) {
            const int end = lesser(first + F::kGroupDepth, depth_);
            float factor = 1.0f;
            if constexpr (F::kIsFixed) {
                Floats squares = broadcast(kLeastSquares);
                for (int index = first; index < end; index += kLanes)
                    squares = multiply_add(normalised(index), normalised(index), squares);
                factor /= scales_[row * num_groups_ + group] = slab_scale(sum_of_lanes(squares));
            }
            for (int index = first; index < end; index += 2 * kLanes)
                store(slabs + slab_offset(height, row - start, index), normalised(index) * factor, normalised(index + kLanes) * factor);
        }
    }

    TwinLookahead look_ahead(int first_panel, int num_tiles) const {
        const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
        const size_t panel_bytes = panel_size_ * sizeof(Stored);
        if (tiles_.num_rows > kMaxStreamingRows) {
            // The next task's panels are fetched evenly over this one, so memory and arithmetic overlap.
            const uintptr_t next = address(panel(first_panel + task_panels_));
            return {{next, size_t(divide_up(kLookaheadStride<F>, num_tiles))}, next + task_panels_ * panel_bytes / 2};
        }
        if constexpr (kLanes < 16) return {{address(slabs_), 0}, address(slabs_)};
        const uintptr_t lead = address(panel(first_panel)) + kStreamingLeadBytes;
        return {{lead, kLookaheadStride<F>}, lead + panel_bytes};
    }

    void multiply(int first_panel, int first_tile, int end_tile) const {
        TwinLookahead lookahead = look_ahead(first_panel, end_tile - first_tile);
        // Several tiles are each at least half full, so they all take one panel.
        for (int tile = first_tile; tile < end_tile; ++tile)
            with_constant_rows(tiles_.height(tile), [&](auto rows) {
                constexpr int kRows = decltype(rows)::value;
                multiply_tile<kRows, panels_at_once(kRows)>(first_panel, tiles_.start(tile), lookahead);
            });
    }

    template <int Rows, int Panels>
    __attribute__((noinline)) void multiply_tile(int first_panel, int first_row, TwinLookahead& shared) const {
        TwinLookahead lookahead = shared;
        const Slab* slab = slabs_ + size_t(first_row) * depth_;
        const Stored* weights = panel(first_panel);
        const size_t panel_size = panel_size_;
        const float* row_scales = scales_ + first_row * num_groups_;
        const int num_groups = num_groups_, depth = depth_, group_depth = F::kIsFixed ? F::kGroupDepth : depth;
        Floats totals[Rows][2 * Panels];
        int group = 0;
        do {
            Tile<F, Rows, Panels> tile;
            for (const Stored* end = weights + lesser(group_depth, depth - group * group_depth) * kPanelColumns; weights != end;) {
                const uintptr_t near = reinterpret_cast<uintptr_t>(weights) + kNearTurns * kTurnBytes<F>;
                NearLookahead<F, TwinLookahead&, kLanes == 16> ahead{lookahead, near, kTurnBytes<F>};
                tile.accumulate(slab, weights, kPanelColumns * F::kPerWord, panel_size, kSlabDepth, ahead);
                slab += Rows * kSlabDepth;
                weights += kSlabDepth * kPanelColumns;
            }
            UNROLLED for (int row = 0; row < Rows; ++row)
                UNROLLED for (int vector = 0; vector < 2 * Panels; ++vector) {
                    Floats sum = to_floats(tile.sums[row][vector]);
                    if constexpr (F::kIsFixed) {
                        const float* scales = reinterpret_cast<const float*>(weights + vector / 2 * panel_size);
                        Floats total = group ? totals[row][vector] : Floats{};
                        add_product(total, sum, load(scales + vector % 2 * kLanes) * row_scales[row * num_groups + group]);
                        sum = total;
                    }
                    totals[row][vector] = sum;
                }
            if constexpr (F::kIsFixed) {
                lookahead.advance(Panels * 2 * sizeof(Floats) / kLookaheadStride<F>);
                weights += PanelLayout<F>::kScalesSize;
                // The totals are to stay in memory, since the tile needs every register.
                asm volatile("" : : "r"(totals) : "memory");
            }
        } while (++group * group_depth < depth);
        shared = lookahead;
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int index = 0; index < Panels; ++index)
                finish(first_row + row, first_panel + index, totals[row][2 * index], totals[row][2 * index + 1]);
    }

    ALWAYS_INLINE void finish(int row, int panel_index, Floats first, Floats second) const {
        const int column = panel_index * kPanelColumns;
        if (operation_.bias) {
            first += load(operation_.bias + column);
            second += load(operation_.bias + column + kLanes);
        }
        float* output = operation_.output + size_t(row) * width_;
        if (operation_.kind == kProjectGated) return store(output + column / 2, activate(operation_.activation, first) * second);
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
    const int task_panels_;
    Slab* const slabs_;
    const int depth_;
    const int width_;
    const size_t panel_size_;
    const int num_groups_;
    float* const scales_;  // In fixed point, [row][group]. Such slabs leave half their scratch free.
    const float epsilon_;
};

}  // namespace
}  // namespace chatcore

// The layout of a matrix: packing it at load, and reading embeddings back out of it.
//
// A matrix is [panel][depth / kPerWord][kPanelColumns][kPerWord]. In fixed point, each group's
// weights are followed by their scales, a float for each column.
#pragma once

#include "thread_pool.h"
#include "tile.h"

namespace chatcore {
namespace {

// Offsets are in elements of F::Stored.
template <class F>
struct PanelLayout {
    static constexpr int kScalesSize = F::kIsFixed ? kPanelColumns * sizeof(float) / sizeof(typename F::Stored) : 0;
    int depth;

    size_t size() const { return size_t(depth) * kPanelColumns + divide_up(depth, F::kGroupDepth) * kScalesSize; }
    // Of the first column's weight. The next column's lies kPerWord further.
    size_t weight(int index) const {
        return size_t(index / F::kPerWord) * kPanelColumns * F::kPerWord + index % F::kPerWord +
               index / F::kGroupDepth * kScalesSize;
    }
    size_t scales(int group_start) const {
        return weight(group_start) + lesser(F::kGroupDepth, depth - group_start) * kPanelColumns;
    }
};

template <class Source>
void read_group(const Packing& packing, int row, int start, int count, float* values) {
    const int num_given = row < 0 ? 0 : greater(0, lesser(count, packing.num_inputs - start));
    const Source* source = static_cast<const Source*>(packing.source) + size_t(greater(row, 0)) * packing.num_inputs;
    for (int index = 0; index < num_given; ++index) values[index] = widen(source[start + index]);
    for (int index = num_given; index < count; ++index) values[index] = 0;
}

template <class F>
void pack(ThreadPool& pool, const Packing& packing) {
    using Stored = typename F::Stored;
    const PanelLayout<F> layout{padded(packing.num_inputs)};
    const auto read = packing.source_type == kBFloat16 ? read_group<BFloat16> : read_group<float>;
    pool.for_each(packing.num_columns / kPanelColumns, [&](int panel_index) {
        Stored* panel = static_cast<Stored*>(packing.panels) + panel_index * layout.size();
        for (int column = 0; column < kPanelColumns; ++column)
            for (int start = 0; start < layout.depth; start += F::kGroupDepth) {
                const int count = lesser(F::kGroupDepth, layout.depth - start);
                float values[F::kGroupDepth];
                read(packing, packing.source_rows[panel_index * kPanelColumns + column], start, count, values);
                float factor = 1.0f;
                if constexpr (F::kIsFixed) {
                    const float scale = weight_scale(values, count);
                    store(reinterpret_cast<float*>(panel + layout.scales(start)) + column, scale);
                    factor /= scale;
                }
                Stored rounded[F::kGroupDepth];
                for (int index = 0; index < count; ++index) store(rounded + index, values[index] * factor);
                Stored* target = panel + layout.weight(start) + column * F::kPerWord;
                for (int index = 0; index < count; index += F::kPerWord)
                    __builtin_memcpy(target + index * kPanelColumns, rounded + index, F::kPerWord * sizeof(Stored));
            }
    });
}

// So that a tied output head needs no second copy.
template <class F>
void embed(ThreadPool& pool, const Operation& operation, const Step& step) {
    const PanelLayout<F> layout{padded(operation.output_width)};
    pool.for_each(step.num_rows, [&](int row) {
        const int token = step.tokens[row], column = token % kPanelColumns;
        const auto* panel = static_cast<const typename F::Stored*>(operation.matrix) + token / kPanelColumns * layout.size();
        float* output = operation.output + size_t(row) * layout.depth;
        float scale = 1.0f;
        for (int index = 0; index < layout.depth; ++index) {
            if (F::kIsFixed && index % F::kGroupDepth == 0)
                scale = load<float>(reinterpret_cast<const float*>(panel + layout.scales(index)) + column);
            output[index] = scale * widen(panel[layout.weight(index) + column * F::kPerWord]);
        }
    });
}

}  // namespace
}  // namespace chatcore

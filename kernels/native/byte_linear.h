// Products with int8 and int4 matrices, on activations that are scaled, rotated and rounded to int8.
//
// In a gated matrix, each panel holds 16 columns of the gate and then the same of the up projection.
#pragma once

#include "activations.h"
#include "byte_rows.h"
#if defined(CHATCORE_NIBBLES)
#include "nibble_tile.h"
#else
#include "byte_tile.h"
#endif
#if defined(__AMX_INT8__)
#include "amx.h"
#endif

namespace chatcore {
namespace {

// So many rows pass over a group of weights while it is in the L1 cache.
constexpr int kByteBandRows = 128;
constexpr int kBandMultiple = 16;

inline void write_totals(const Operation& operation, int row, int first_column, float* totals) {
    if (operation.bias)
        for (int column = 0; column < kByteColumns; ++column) totals[column] += operation.bias[first_column + column];
    float* output = operation.output + size_t(row) * padded(operation.output_width);
    if (operation.kind == kProjectGated) {
        for (int column = 0; column < kByteColumns / 2; column += kLanes)
            store(output + first_column / 2 + column, activate(operation.activation, load(totals + column)) * load(totals + kByteColumns / 2 + column));
        return;
    }
    output += first_column;
    for (int column = 0; column < kByteColumns; column += kLanes)
        store(output + column, operation.kind == kProjectAdd ? load(totals + column) + load(output + column) : load(totals + column));
}

// Has `multiply` add up each panel's products with each band of rows, and writes the results.
template <class Multiply>
void project_panels(ThreadPool& pool, const Operation& operation, int num_rows, const Multiply& multiply) {
    const int num_panels = (operation.kind == kProjectGated ? 2 : 1) * padded(operation.output_width) / kByteColumns;
    const int num_bands = divide_up(num_rows, kByteBandRows), num_parts = divide_up(num_rows, kBandMultiple);
    pool.for_each(num_bands * num_panels, [&](int task) {
        const int band = task / num_panels, panel = task % num_panels, first = band * num_parts / num_bands * kBandMultiple;
        const int height = lesser(num_rows, (band + 1) * num_parts / num_bands * kBandMultiple) - first;
        PanelRow totals[kByteBandRows];
        for (int row = 0; row < height; ++row) totals[row] = {};
        multiply(panel, first, height, totals);
        for (int row = 0; row < height; ++row) write_totals(operation, first + row, panel * kByteColumns, totals[row].columns);
    });
}

template <int Bits>
class ByteProjection {
    using Layout = ByteLayout<Bits>;

public:
    ByteProjection(const Model& model, const Operation& operation, int num_rows)
        : operation_(operation),
          num_rows_(num_rows),
          row_stride_(round_up(num_rows, kBandMultiple)),
          depth_(padded(operation.input_width)),
          num_groups_(divide_up(depth_, kGroupInputs)),
          levels_(static_cast<int8_t*>(model.slabs)),
          infos_(reinterpret_cast<GroupInfo*>(levels_ + size_t(num_groups_) * row_stride_ * kGroupInputs)),
          epsilon_(model.norm_epsilon) {}

    void run(ThreadPool& pool) const {
        pool.for_each(num_rows_, [this](int row) { round_input(row); });
        project_panels(pool, operation_, num_rows_, [this](int panel, int first_row, int num_rows, PanelRow* totals) {
            const char* weights = static_cast<const char*>(operation_.matrix) + panel * Layout::panel_bytes(depth_);
            if (num_rows > kByteTileRows) unpack_for_all(weights, first_row, num_rows, totals);
            else stream(weights, first_row, num_rows, totals);
        });
    }

private:
    GroupRows rows_of(int group) const { return GroupRows{levels_, infos_}.from(group * row_stride_); }
    int inputs_of(int group) const { return lesser(kGroupInputs, depth_ - group * kGroupInputs); }

    void round_input(int row) const {
        const float* norm = operation_.norm;
        const float* input = operation_.input + size_t(row) * depth_;
        const float scale = norm ? inverse_rms(input, operation_.input_width, epsilon_) : 1.0f;
        for (int group = 0; group < num_groups_; ++group) {
            const int count = inputs_of(group), start = group * kGroupInputs;
            alignas(kCacheLine) float values[kGroupInputs];
            for (int index = 0; index < count; index += kLanes) {
                const Floats given = load(input + start + index);
                store(values + index, (norm ? given * scale * load(norm + start + index) : given) * load(operation_.input_scales + start + index));
            }
            hadamard(values, count);
            const GroupRows rounded = rows_of(group).from(row);
            const float factor = 1.0f / (rounded.infos->scale = greatest_magnitude(values, count) / 127.0f);
            // Reading the shared levels back would wait for the other cores to give up their lines.
            alignas(kCacheLine) int8_t levels[kGroupInputs];
            for (int index = 0; index < count; index += kLanes) store(levels + index, load(values + index) * factor);
            find_starts(levels, count, *rounded.infos);
            for (int index = 0; index < count; index += kSubgroupInputs) __builtin_memcpy(rounded.levels + index, levels + index, kSubgroupInputs);
        }
    }

    void stream(const char* weights, int first_row, int num_rows, PanelRow* totals) const {
        with_constant_rows<kByteTileRows>(num_rows, [&](auto rows) {
            for (int group = 0; group < num_groups_; ++group, weights += Layout::kGroupBytes)
                for (int column = 0; column < kByteColumns; column += 2 * kLanes)
                    multiply_group<Bits, decltype(rows)::value>(weights, inputs_of(group), column, rows_of(group).from(first_row), totals);
        });
    }

#if defined(__AMX_INT8__)
    // A tile cannot be loaded until the stores before it have ended, so unpacking is a group ahead.
    void unpack_for_all(const char* weights, int first_row, int num_rows, PanelRow* totals) const {
        alignas(kCacheLine) char unpacked[2][kGroupInputs * kByteColumns];
        AmxPanel unit;
        unpack_group<Bits, 0>(weights, inputs_of(0), unpacked[0]);
        for (int group = 0; group < num_groups_; ++group, weights += Layout::kGroupBytes) {
            if (group + 1 < num_groups_) unpack_group<Bits, 0>(weights + Layout::kGroupBytes, inputs_of(group + 1), unpacked[~group & 1]);
            unit.multiply(weights, unpacked[group & 1], inputs_of(group), rows_of(group).from(first_row), num_rows, totals);
        }
    }
#else
    void unpack_for_all(const char* weights, int first_row, int num_rows, PanelRow* totals) const {
        for (int group = 0; group < num_groups_; ++group, weights += Layout::kGroupBytes)
            multiply_many<Bits>(weights, inputs_of(group), rows_of(group).from(first_row), RowTiles(num_rows), totals);
    }
#endif

    const Operation& operation_;
    const int num_rows_;
    const int row_stride_;
    const int depth_;
    const int num_groups_;
    int8_t* const levels_;    // [group][row][kGroupInputs]
    GroupInfo* const infos_;  // [group][row]
    const float epsilon_;
};

}  // namespace
}  // namespace chatcore

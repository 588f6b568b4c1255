// Products with the blocks of a GGUF file, on activations with an int8 scale for each 32.
//
// Those blocks were rounded with no rotation, and have a float scale for each 32 inputs or fewer. So
// integer sums become floats eight times as often as with int4, in one order in every tile.
#pragma once

#include "byte_linear.h"
#include "gguf_panels.h"

namespace chatcore {
namespace {

constexpr int kGgufTileRows = kLanes == 16 ? 8 : 4;
// Many rows go in lower tiles, whose totals stay in the registers beside their sums.
constexpr int kUnpackedTileRows = kLanes == 16 ? 6 : 4;
constexpr int kRuns = kSubgroupInputs / 4;

// One row's activations for one group.
struct GgufRow {
    struct Subgroup {
        float scale;
        float sum;  // Of its activations, which Q4_K's minimum multiplies
        // The sums start from these, which take back the offset of each type's levels.
        int32_t q4_0_start, q8_0_start, q6_k_starts[2];
    };

    int8_t levels[kGroupInputs];
    Subgroup subgroups[kSubgroups];

    template <GgufType Type>
    ALWAYS_INLINE int32_t start(int subgroup, int half) const {
        const Subgroup& own = subgroups[subgroup];
        return Type == kQ4_0 ? own.q4_0_start : Type == kQ8_0 ? own.q8_0_start : Type == kQ6_K ? own.q6_k_starts[half] : 0;
    }
};

// For many rows, a group's levels are unpacked once, into the L1 cache.
struct UnpackedLevels {
    Words words[kSubgroups][kRuns][kPanelVectors];

    template <GgufType Type>
    UnpackedLevels(GgufGroup<Type> group, int count) {
        for (int subgroup = 0; subgroup < count / kSubgroupInputs; ++subgroup)
            UNROLLED for (int run = 0; run < kRuns; ++run)
                UNROLLED for (int vector = 0; vector < kPanelVectors; ++vector)
                    words[subgroup][run][vector] = group.levels(subgroup, run, vector * kLanes);
    }

    ALWAYS_INLINE Words levels(int subgroup, int run, int column) const { return words[subgroup][run][column / kLanes]; }
};

// Adds the products of `Count` runs of a subgroup to the sums.
template <int Bits, int Count, int Rows, class Weights, class Fetch>
ALWAYS_INLINE void add_runs(Integers (&sums)[Rows][2], const Weights& weights, int subgroup, int first, int column, const GgufRow* rows,
                            Fetch& fetch) {
    const int input = subgroup * kSubgroupInputs;
#if defined(CHATCORE_NIBBLES)
    // A 16-bit sum holds eight runs of nibbles, or two of six bits. A byte goes as two nibbles.
    constexpr int kAtOnce = Bits == 6 ? 2 : Count;
    UNROLLED for (int plane = 0; plane < Bits / 4; ++plane)
        UNROLLED for (int from = first; from < first + Count; from += kAtOnce) {
            Words halves[Rows][2] = {};
            UNROLLED for (int run = from; run < from + kAtOnce; ++run) {
                if (!plane) fetch(run);
                Words levels[] = {weights.levels(subgroup, run, column), weights.levels(subgroup, run, column + kLanes)};
                if constexpr (Bits == 8)
                    UNROLLED for (Words& each : levels) each = low_nibbles(each >> 4 * plane);
                UNROLLED for (int row = 0; row < Rows; ++row) add_nibble_products(halves[row], levels, rows[row].levels + input + 4 * run);
                asm volatile("" ::: "memory");  // Loading again costs less than a spilled register.
            }
            UNROLLED for (int row = 0; row < Rows; ++row)
                UNROLLED for (int side = 0; side < 2; ++side)
                    sums[row][side] += dot_of_pairs(halves[row][side], Words{} + (0x00010001u << 4 * plane));
        }
#else
    UNROLLED for (int run = first; run < first + Count; ++run) {
        fetch(run);
        const Words left = weights.levels(subgroup, run, column), right = weights.levels(subgroup, run, column + kLanes);
        UNROLLED for (int row = 0; row < Rows; ++row) {
            const Words activations = broadcast_word(rows[row].levels + input + 4 * run);
            add_dot_of_quads(sums[row][0], left, activations);
            add_dot_of_quads(sums[row][1], right, activations);
        }
    }
#endif
}

// `later` is called for each run, to request later weights.
template <GgufType Type, int Rows, class Weights, class Fetch>
__attribute__((noinline)) void multiply_gguf_tile(const Weights& weights, const GgufScales& scales, int count, int column,
                                                  const GgufRow* rows, PanelRow* totals, Fetch& later) {
    using Group = GgufGroup<Type>;
    constexpr int kCount = kRuns / Group::kScaleRuns;
    Fetch fetch = later;
    Floats held[Rows][2];
    UNROLLED for (int row = 0; row < Rows; ++row)
        UNROLLED for (int side = 0; side < 2; ++side) held[row][side] = load(totals[row].columns + column + side * kLanes);
    for (int subgroup = 0; subgroup < count / kSubgroupInputs; ++subgroup) {
        UNROLLED for (int half = 0; half < Group::kScaleRuns; ++half) {
            Integers sums[Rows][2];
            UNROLLED for (int row = 0; row < Rows; ++row) sums[row][0] = sums[row][1] = Integers{} + rows[row].start<Type>(subgroup, half);
            add_runs<Group::kBits, kCount>(sums, weights, subgroup, half * kCount, column, rows, fetch);
            UNROLLED for (int side = 0; side < 2; ++side) {
                const int vector = column / kLanes + side;
                const Floats scale = scales.of[subgroup][half][vector];
                UNROLLED for (int row = 0; row < Rows; ++row) {
                    const GgufRow::Subgroup& own = rows[row].subgroups[subgroup];
                    add_product(held[row][side], to_floats(sums[row][side]), scale * own.scale);
                    if constexpr (Type == kQ4_K) add_product(held[row][side], scales.of[subgroup][1][vector], broadcast(own.sum));
                }
            }
        }
    }
    UNROLLED for (int row = 0; row < Rows; ++row)
        UNROLLED for (int side = 0; side < 2; ++side) store(totals[row].columns + column + side * kLanes, held[row][side]);
    later = fetch;
}

// For few rows, each run requests its share of the weights to come. A group's scales lie all over it
// and are read first, so the requests are a whole group further ahead than in int4.
template <int GroupBytes, int SubgroupBytes>
struct FetchShare {
    static constexpr int kLines = divide_up(SubgroupBytes, kCacheLine);
    const char* next;

    ALWAYS_INLINE void operator()(int run) {
        const int end = (run + 1) * kLines / kRuns;
        UNROLLED for (int line = run * kLines / kRuns; line < end; ++line) {
            fetch_ahead(next + GroupBytes + line * kCacheLine, kCacheLine);
            __builtin_prefetch(next + kNearLeadBytes + line * kCacheLine, 0, 3);
        }
        if (run == kRuns - 1) next += SubgroupBytes;
    }
};

// For many rows, all tiles together request a later group evenly.
struct FetchEvenly {
    Lookahead ahead;

    ALWAYS_INLINE void operator()(int) { ahead.advance(1); }
};

template <GgufType Type>
void multiply_gguf_group(GgufGroup<Type> group, int count, const GgufRow* rows, int num_rows, PanelRow* totals) {
    constexpr int kBytes = GgufGroup<Type>::kBytes, kParts = kSubgroups * kPanelVectors / 2;
    const GgufScales scales(group, count);
    FetchShare<kBytes, kBytes / kParts> share{group.start};
    if (num_rows <= kGgufTileRows)
        return with_constant_rows<kGgufTileRows>(num_rows, [&](auto height) {
            for (int column = 0; column < kByteColumns; column += 2 * kLanes)
                multiply_gguf_tile<Type, decltype(height)::value>(group, scales, count, column, rows, totals, share);
        });
    const UnpackedLevels unpacked(group, count);
    const RowTiles tiles(num_rows, kUnpackedTileRows);
    FetchEvenly fetch{{reinterpret_cast<uintptr_t>(group.start) + 2 * kBytes, size_t(divide_up(kBytes, tiles.count * kParts * kRuns))}};
    for (int tile = 0, start = 0, end; tile < tiles.count; ++tile, start = end)
        with_constant_rows<kUnpackedTileRows>((end = tiles.start(tile + 1)) - start, [&](auto height) {
            for (int column = 0; column < kByteColumns; column += 2 * kLanes)
                multiply_gguf_tile<Type, decltype(height)::value>(unpacked, scales, count, column, rows + start, totals + start, fetch);
        });
}

inline void round_subgroup(const float* values, int8_t* target, GgufRow::Subgroup& subgroup) {
    const float factor = 1.0f / (subgroup.scale = greatest_magnitude(values, kSubgroupInputs) / 127.0f);
    alignas(kSubgroupInputs) int8_t levels[kSubgroupInputs];  // The target is slow to read back, since other cores share it.
    for (int index = 0; index < kSubgroupInputs; index += kLanes) store(levels + index, load(values + index) * factor);
    for (int index = 0; index < kSubgroupInputs; index += kLanes) __builtin_memcpy(target + index, levels + index, kLanes);
    int sum = 0;
    for (int half = 0; half < 2; ++half) {
        int own = 0;
        for (int index = 0; index < kSubgroupInputs / 2; ++index) own += levels[half * kSubgroupInputs / 2 + index];
        subgroup.q6_k_starts[half] = -GgufGroup<kQ6_K>::kZero * own;
        sum += own;
    }
    subgroup.sum = subgroup.scale * sum;
    subgroup.q4_0_start = -GgufGroup<kQ4_0>::kZero * sum;
    subgroup.q8_0_start = -GgufGroup<kQ8_0>::kZero * sum;
}

inline void project_gguf(ThreadPool& pool, const Model& model, const Operation& operation, int num_rows) {
    const int depth = padded(operation.input_width);
    GgufRow* const rounded = static_cast<GgufRow*>(model.slabs);  // [group][row]
    pool.for_each(num_rows, [&](int row) {
        const float *norm = operation.norm, *input = operation.input + size_t(row) * depth;
        const float scale = norm ? inverse_rms(input, operation.input_width, model.norm_epsilon) : 1.0f;
        for (int start = 0; start < depth; start += kSubgroupInputs) {
            alignas(kCacheLine) float values[kSubgroupInputs];
            for (int index = 0; index < kSubgroupInputs; index += kLanes) {
                const Floats given = load(input + start + index);
                store(values + index, norm ? given * scale * load(norm + start + index) : given);
            }
            GgufRow& own = rounded[start / kGroupInputs * num_rows + row];
            round_subgroup(values, own.levels + start % kGroupInputs, own.subgroups[start % kGroupInputs / kSubgroupInputs]);
        }
    });
    project_panels(pool, operation, num_rows, [&](int panel, int first_row, int height, PanelRow* totals) {
        with_gguf_panel(operation, panel, [&](auto group) {
            const GgufRow* rows = rounded + first_row;
            for (int start = 0; start < depth; start += kGroupInputs, group.start += group.kBytes, rows += num_rows)
                multiply_gguf_group(group, lesser(kGroupInputs, depth - start), rows, height, totals);
        });
    });
}

}  // namespace
}  // namespace chatcore

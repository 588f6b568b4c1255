// The register tiles that multiply one group of int8 activations by one group of a panel.
//
// Sums are exact integers, and every tile turns them into floats in the same way. So a row's result
// is the same in any batch, whichever tile computes it.
#pragma once

#include "byte_panels.h"

namespace chatcore {
namespace {

// The totals of one row, for the columns of one panel.
struct alignas(kCacheLine) PanelRow {
    float columns[kByteColumns];
};

// What a tile needs to know of one row's group, beside its levels.
struct GroupInfo {
    float scale;
    // The sums start from these, which take back the offset of unsigned weights.
#if defined(CHATCORE_NIBBLES)
    int16_t starts[kGroupInputs / kSubgroupInputs][2];
#else
    int32_t start;
#endif
};

// One group of some rows of activations.
struct GroupRows {
    int8_t* levels;  // [row][kGroupInputs]
    GroupInfo* infos;

    GroupRows from(int row) const { return {levels + size_t(row) * kGroupInputs, infos + row}; }
};

ALWAYS_INLINE void add_scaled(float* totals, Integers sums, Floats weight_scales, float row_scale) {
    Floats total = load(totals);
    add_product(total, to_floats(sums), weight_scales * row_scale);
    store(totals, total);
}

#if defined(CHATCORE_NIBBLES)

constexpr int kByteTileRows = kLanes == 16 ? 8 : 4;

inline void find_starts(const int8_t* levels, int count, GroupInfo& info) {
    for (int subgroup = 0; subgroup < count / kSubgroupInputs; ++subgroup) {
        int sums[4] = {};
        for (int word = 0; word < kSubgroupInputs / 4; ++word)
            for (int index = 0; index < 4; ++index) sums[index] += *levels++;
        info.starts[subgroup][0] = -8 * (sums[0] + sums[1]);
        info.starts[subgroup][1] = -8 * (sums[2] + sums[3]);
    }
}

// An int8 weight is taken as two nibbles: 16 * (high - 8) + low, once its sign bit is flipped.
template <int Bits, int Rows>
__attribute__((noinline)) void multiply_group(const char* group, int count, int column, GroupRows rows, PanelRow* totals) {
    using Layout = ByteLayout<Bits>;
    constexpr int kShare = Layout::kPairBytes * 4 * 2 * kLanes / kByteColumns;
    Integers sums[Rows][2] = {};
    Words codes[2] = {};
    if constexpr (Bits == 4)
        UNROLLED for (int side = 0; side < 2; ++side) codes[side] = load<Words>(group + kWordBytes + 4 * (column + side * kLanes));
    const char* weights = group + Layout::kHeaderBytes + 4 * column;
    const char* ahead = group + Layout::kHeaderBytes + column / (2 * kLanes) * count / kSubgroupInputs * kShare;
    fetch_ahead(group, Layout::kHeaderBytes);
    for (int input = 0; input < count; input += kSubgroupInputs, weights += 4 * Layout::kPairBytes, ahead += kShare) {
        fetch_ahead(ahead, kShare);
        UNROLLED for (int plane = 0; plane < Bits / 4; ++plane) {
            Words halves[Rows][2];
            UNROLLED for (int row = 0; row < Rows; ++row)
                halves[row][0] = halves[row][1] = plane ? Words{} : broadcast_word(rows.infos[row].starts[input / kSubgroupInputs]);
            UNROLLED for (int word = 0; word < 8; ++word) {
                Words nibbles[2];
                UNROLLED for (int side = 0; side < 2; ++side) {
                    const Words bytes = load<Words>(weights + word * Bits / 8 * kWordBytes + side * sizeof(Words));
                    if constexpr (Bits == 4) nibbles[side] = word % 2 ? high_nibbles(bytes) : low_nibbles(bytes);
                    else nibbles[side] = plane ? low_nibbles(bytes) : high_nibbles(bytes) ^ 0x08080808u;
                }
                UNROLLED for (int row = 0; row < Rows; ++row) {
                    const Words activations = broadcast_word(rows.levels + row * kGroupInputs + input + 4 * word);
                    UNROLLED for (int side = 0; side < 2; ++side) add_nibble_products(halves[row][side], nibbles[side], activations);
                }
                asm volatile("" ::: "memory");  // Loading again costs less than a spilled register.
            }
            UNROLLED for (int side = 0; side < 2; ++side) {
                const Words factor = Bits == 4 ? subscale_of(codes[side] >> input / 8) : Words{} + (plane ? 0x00010001u : 0x00100010u);
                UNROLLED for (int row = 0; row < Rows; ++row) sums[row][side] += dot_of_pairs(halves[row][side], factor);
            }
            if constexpr (Rows > 2) asm volatile("" : : "r"(sums), "r"(codes) : "memory");  // These stay out of the registers.
        }
    }
    UNROLLED for (int row = 0; row < Rows; ++row)
        UNROLLED for (int side = 0; side < 2; ++side) {
            const int first = column + side * kLanes;
            add_scaled(totals[row].columns + first, sums[row][side], load(group + 4 * first), rows.infos[row].scale);
        }
}

#else

// A tile that unpacks as it goes needs more registers beside its sums.
constexpr int kByteTileRows = kLanes == 16 ? 8 : 2;

inline void find_starts(const int8_t* levels, int count, GroupInfo& info) {
    int sum = 0;
    if constexpr (kWeightOffset)
        for (int index = 0; index < count; ++index) sum += levels[index];
    info.start = -kWeightOffset * sum;
}

template <int Rows>
struct ByteTile {
    Integers sums[Rows][2];

    ALWAYS_INLINE explicit ByteTile(GroupRows rows) {
        UNROLLED for (int row = 0; row < Rows; ++row) sums[row][0] = sums[row][1] = Integers{} + rows.infos[row].start;
    }

    ALWAYS_INLINE void add_word(const int8_t* levels, Words left, Words right) {
        UNROLLED for (int row = 0; row < Rows; ++row) {
            const Words activations = broadcast_word(levels + row * kGroupInputs);
            add_dot_of_quads(sums[row][0], left, activations);
            add_dot_of_quads(sums[row][1], right, activations);
        }
    }

    ALWAYS_INLINE void finish(const char* group, int column, GroupRows rows, PanelRow* totals) const {
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int side = 0; side < 2; ++side) {
                const int first = column + side * kLanes;
                add_scaled(totals[row].columns + first, sums[row][side], load(group + 4 * first), rows.infos[row].scale);
            }
    }
};

// For few rows, weights are unpacked in registers as they stream past.
template <int Bits, int Rows>
__attribute__((noinline)) void multiply_group(const char* group, int count, int column, GroupRows rows, PanelRow* totals) {
    using Layout = ByteLayout<Bits>;
    constexpr int kShare = Layout::kPairBytes * 2 * kLanes / kByteColumns;
    ByteTile<Rows> tile(rows);
    ByteReader<Bits, kWeightOffset> left(group, column), right(group, column + kLanes);
    const char* ahead = group + Layout::kHeaderBytes + column / (2 * kLanes) * count / 8 * kShare;
    fetch_ahead(group, Layout::kHeaderBytes);
    for (const int8_t *levels = rows.levels, *end = levels + count; levels != end;) {
        left.start_subgroup();
        right.start_subgroup();
        UNROLLED for (int pair = 0; pair < 4; ++pair, levels += 8, ahead += kShare) {
            fetch_ahead(ahead, kShare);
            Words words[2][2];
            left.read_pair(words[0][0], words[1][0]);
            right.read_pair(words[0][1], words[1][1]);
            tile.add_word(levels, words[0][0], words[0][1]);
            tile.add_word(levels + 4, words[1][0], words[1][1]);
        }
    }
    tile.finish(group, column, rows, totals);
}

// For many rows, `unpack_group` has put the weights into the L1 cache.
template <int Rows>
__attribute__((noinline)) void multiply_unpacked(const char* group, const char* unpacked, int count, int column, GroupRows rows,
                                                 PanelRow* totals) {
    ByteTile<Rows> tile(rows);
    const char* words = unpacked + 4 * column;
    _Pragma("GCC unroll 2") for (const int8_t *levels = rows.levels, *end = levels + count; levels != end; levels += 4, words += kWordBytes)
        tile.add_word(levels, load<Words>(words), load<Words>(words + sizeof(Words)));
    tile.finish(group, column, rows, totals);
}

#endif

}  // namespace
}  // namespace chatcore

// The register tiles for processors that add four products of bytes in one instruction.
#pragma once

#include "byte_rows.h"

namespace chatcore {
namespace {

// A tile that unpacks as it goes needs more registers beside its sums.
constexpr int kByteTileRows = kLanes == 16 ? 8 : 2;
constexpr int kMaxNibbleRows = 4;

inline void find_starts(const int8_t* levels, int count, GroupInfo& info) {
    info.start = 0;
    if constexpr (kWeightOffset)
        for (int subgroup = 0; subgroup * kSubgroupInputs < count; ++subgroup, levels += kSubgroupInputs) {
            int sum = 0;
            for (int index = 0; index < kSubgroupInputs; ++index) sum += levels[index];
            info.subgroup_starts[subgroup] = -8 * sum;
            info.start -= kWeightOffset * sum;
        }
}

template <int Rows>
struct ByteTile {
    Integers sums[Rows][2] = {};

    ByteTile() = default;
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

// For the fewest rows, scaling each subgroup's sum takes half the work of scaling its weights.
template <int Rows>
ALWAYS_INLINE void multiply_nibbles(const char* group, int count, int column, GroupRows rows, PanelRow* totals) {
    using Layout = ByteLayout<4>;
    constexpr int kShare = Layout::kPairBytes * 2 * kLanes / kByteColumns;
    ByteTile<Rows> tile;
    const char *ahead = group + Layout::kHeaderBytes + column / (2 * kLanes) * count / 8 * kShare, *words = group + Layout::kHeaderBytes + 4 * column;
    Words codes[] = {load<Words>(group + kWordBytes + 4 * column), load<Words>(group + kWordBytes + 4 * (column + kLanes))};
    fetch_ahead(group, Layout::kHeaderBytes);
    for (int input = 0; input < count; input += kSubgroupInputs, words += 4 * Layout::kPairBytes, ahead += 4 * kShare) {
        UNROLLED for (int side = 0; side < 2; ++side) {
            // The high nibbles stay where they are, so their sums are 16 times too large.
            Integers lows[Rows], highs[Rows] = {};
            UNROLLED for (int row = 0; row < Rows; ++row) lows[row] = Integers{} + rows.infos[row].subgroup_starts[input / kSubgroupInputs];
            UNROLLED for (int pair = 0; pair < 4; ++pair) {
                fetch_twice(ahead + (4 * side + pair) * sizeof(Words));
                const Words packed = load<Words>(words + pair * Layout::kPairBytes + side * sizeof(Words));
                UNROLLED for (int row = 0; row < Rows; ++row) {
                    const int8_t* levels = rows.levels + row * kGroupInputs + input + 8 * pair;
                    add_dot_of_quads(lows[row], packed & 0x0f0f0f0fu, broadcast_word(levels));
                    add_dot_of_quads(highs[row], packed & 0xf0f0f0f0u, broadcast_word(levels + 4));
                }
            }
            // A subgroup's sum fits the low half of its lane.
            const Words subscales = look_up_subscales(codes[side], 0xffff);
            codes[side] >>= 4;
            UNROLLED for (int row = 0; row < Rows; ++row) add_dot_of_pairs(tile.sums[row][side], (Words)(lows[row] + (highs[row] >> 4)), subscales);
        }
    }
    tile.finish(group, column, rows, totals);
}

// For few rows, weights are unpacked in registers as they stream past.
template <int Bits, int Rows>
__attribute__((noinline)) void multiply_group(const char* group, int count, int column, GroupRows rows, PanelRow* totals) {
    if constexpr (Bits == 4 && kWeightOffset && Rows <= kMaxNibbleRows) return multiply_nibbles<Rows>(group, count, column, rows, totals);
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

template <int Rows>
__attribute__((noinline)) void multiply_unpacked(const char* group, const char* unpacked, int count, int column, GroupRows rows,
                                                 PanelRow* totals, Lookahead& lookahead) {
    ByteTile<Rows> tile(rows);
    Lookahead ahead = lookahead;
    const char* words = unpacked + 4 * column;
    for (const int8_t *levels = rows.levels, *end = levels + count; levels != end; levels += 8, words += 2 * kWordBytes) {
        ahead.advance(1);
        UNROLLED for (int word = 0; word < 2; ++word)
            tile.add_word(levels + 4 * word, load<Words>(words + word * kWordBytes), load<Words>(words + word * kWordBytes + sizeof(Words)));
    }
    lookahead = ahead;
    tile.finish(group, column, rows, totals);
}

// For many rows, a group's weights are unpacked once, into the L1 cache. Meanwhile the tiles fetch the next.
template <int Bits>
void multiply_many(const char* group, int count, GroupRows rows, RowTiles tiles, PanelRow* totals) {
    alignas(kCacheLine) char unpacked[kGroupInputs * kByteColumns];
    unpack_group<Bits, kWeightOffset>(group, count, unpacked);
    Lookahead ahead = next_group_lookahead<Bits>(group, tiles);
    for (int tile = 0, start = 0, end; tile < tiles.count; ++tile, start = end)
        with_constant_rows((end = tiles.start(tile + 1)) - start, [&](auto height) {
            for (int column = 0; column < kByteColumns; column += 2 * kLanes)
                multiply_unpacked<decltype(height)::value>(group, unpacked, count, column, rows.from(start), totals + start, ahead);
        });
}

}  // namespace
}  // namespace chatcore

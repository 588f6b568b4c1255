// The register tiles for x86 without VNNI, which multiplies nibbles by bytes and adds in 16 bits.
//
// An int8 weight is taken as two planes of nibbles: 16 * (high - 8) + low, once its sign bit is flipped.
#pragma once

#include "byte_rows.h"

namespace chatcore {
namespace {

// A tile that unpacks as it goes needs more registers beside its sums.
constexpr int kByteTileRows = kLanes == 16 ? 8 : 4;
constexpr int kSubgroupWords = kSubgroupInputs / 4;

inline void find_starts(const int8_t* levels, int count, GroupInfo& info) {
    for (int subgroup = 0; subgroup < count / kSubgroupInputs; ++subgroup) {
        int sums[4] = {};
        for (int word = 0; word < kSubgroupWords; ++word)
            for (int index = 0; index < 4; ++index) sums[index] += *levels++;
        info.starts[subgroup][0] = -8 * (sums[0] + sums[1]);
        info.starts[subgroup][1] = -8 * (sums[2] + sums[3]);
    }
}

// Reads a group's nibbles, and the factor of each plane of a subgroup, from where they are packed.
template <int Bits>
struct PackedNibbles {
    const char* group;

    ALWAYS_INLINE Words nibbles(int subgroup, int plane, int word, int column) const {
        const int index = (subgroup * kSubgroupWords + word) * Bits / 8;
        const Words bytes = load<Words>(group + ByteLayout<Bits>::kHeaderBytes + index * kWordBytes + 4 * column);
        if constexpr (Bits == 4) return word % 2 ? high_nibbles(bytes) : low_nibbles(bytes);
        else return plane ? low_nibbles(bytes) : high_nibbles(bytes) ^ 0x08080808u;
    }

    ALWAYS_INLINE Words factor(int subgroup, int plane, int column) const {
        if constexpr (Bits == 4) return subscale_of(load<Words>(group + kWordBytes + 4 * column) >> 4 * subgroup);
        else return Words{} + (plane ? 0x00010001u : 0x00100010u);
    }
};

template <int Bits, int Rows, int NumLines, class Weights>
ALWAYS_INLINE void multiply_nibbles(const Weights& weights, const char* group, unsigned count, int column, GroupRows rows,
                                    PanelRow* totals, Lookahead& ahead) {
    Integers sums[Rows][2] = {};
    for (unsigned subgroup = 0; subgroup < count / kSubgroupInputs; ++subgroup) {
        const int8_t* levels = rows.levels + size_t(subgroup) * kSubgroupInputs;
        ahead.advance(NumLines);
        UNROLLED for (int plane = 0; plane < Bits / 4; ++plane) {
            Words halves[Rows][2];
            UNROLLED for (int row = 0; row < Rows; ++row)
                halves[row][0] = halves[row][1] = plane ? Words{} : broadcast_word(rows.infos[row].starts[subgroup]);
            UNROLLED for (int word = 0; word < kSubgroupWords; ++word) {
                const Words nibbles[] = {weights.nibbles(subgroup, plane, word, column), weights.nibbles(subgroup, plane, word, column + kLanes)};
                UNROLLED for (int row = 0; row < Rows; ++row) add_nibble_products(halves[row], nibbles, levels + row * kGroupInputs + 4 * word);
                asm volatile("" ::: "memory");  // Loading again costs less than a spilled register.
            }
            UNROLLED for (int side = 0; side < 2; ++side) {
                const Words factor = weights.factor(subgroup, plane, column + side * kLanes);
                UNROLLED for (int row = 0; row < Rows; ++row) sums[row][side] += dot_of_pairs(halves[row][side], factor);
            }
            if constexpr (Rows > 2) asm volatile("" : : "r"(sums) : "memory");  // These stay out of the registers.
        }
    }
    UNROLLED for (int row = 0; row < Rows; ++row)
        UNROLLED for (int side = 0; side < 2; ++side) {
            const int first = column + side * kLanes;
            add_scaled(totals[row].columns + first, sums[row][side], load(group + 4 * first), rows.infos[row].scale);
        }
}

// For few rows, weights are unpacked in registers as they stream past.
template <int Bits, int Rows>
__attribute__((noinline)) void multiply_group(const char* group, int count, int column, GroupRows rows, PanelRow* totals) {
    using Layout = ByteLayout<Bits>;
    constexpr int kShare = Layout::kPairBytes * 4 * 2 * kLanes / kByteColumns;
    const char* share = group + Layout::kHeaderBytes + column / (2 * kLanes) * count / kSubgroupInputs * kShare;
    Lookahead ahead{reinterpret_cast<uintptr_t>(share) + kLeadBytes, kCacheLine};
    fetch_ahead(group, Layout::kHeaderBytes);
    multiply_nibbles<Bits, Rows, kShare / kCacheLine>(PackedNibbles<Bits>{group}, group, count, column, rows, totals, ahead);
}

template <int Bits>
class UnpackedGroup {
public:
    UnpackedGroup(const char* group, int count) : group_(group), count_(count) {
        const PackedNibbles<Bits> packed{group};
        for (int subgroup = 0; subgroup < count / kSubgroupInputs; ++subgroup)
            UNROLLED for (int column = 0; column < kByteColumns; column += kLanes)
                UNROLLED for (int plane = 0; plane < Bits / 4; ++plane) {
                    Plane& target = planes_[subgroup][plane];
                    target.factors[column / kLanes] = packed.factor(subgroup, plane, column);
                    UNROLLED for (int word = 0; word < kSubgroupWords; ++word)
                        target.words[word][column / kLanes] = packed.nibbles(subgroup, plane, word, column);
                }
    }

    template <int Rows>
    __attribute__((noinline)) void multiply(int column, GroupRows rows, PanelRow* totals, Lookahead& lookahead) const {
        Lookahead ahead = lookahead;
        multiply_nibbles<Bits, Rows, kSubgroupWords / 2>(*this, group_, count_, column, rows, totals, ahead);
        lookahead = ahead;
    }

    ALWAYS_INLINE Words nibbles(int subgroup, int plane, int word, int column) const { return planes_[subgroup][plane].words[word][column / kLanes]; }
    ALWAYS_INLINE Words factor(int subgroup, int plane, int column) const { return planes_[subgroup][plane].factors[column / kLanes]; }

private:
    struct Plane {
        Words words[kSubgroupWords][kByteColumns / kLanes];
        Words factors[kByteColumns / kLanes];
    };

    const char* const group_;
    const int count_;
    alignas(kCacheLine) Plane planes_[kGroupInputs / kSubgroupInputs][Bits / 4];
};

// For many rows, a group's weights are unpacked once, into the L1 cache. Meanwhile the tiles fetch the next.
template <int Bits>
void multiply_many(const char* group, int count, GroupRows rows, RowTiles tiles, PanelRow* totals) {
    const UnpackedGroup<Bits> unpacked(group, count);
    Lookahead ahead = next_group_lookahead<Bits>(group, tiles);
    for (int tile = 0, start = 0, end; tile < tiles.count; ++tile, start = end)
        with_constant_rows((end = tiles.start(tile + 1)) - start, [&](auto height) {
            for (int column = 0; column < kByteColumns; column += 2 * kLanes)
                unpacked.template multiply<decltype(height)::value>(column, rows.from(start), totals + start, ahead);
        });
}

}  // namespace
}  // namespace chatcore

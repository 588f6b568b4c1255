// Intel's matrix unit, which multiplies 16 rows by 64 inputs by 16 columns in one instruction.
#pragma once

#include "byte_rows.h"

#define TILE_LOAD(tile, address, stride) \
    asm volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(address), "r"(int64_t{stride}) : "memory")
#define TILE_STORE(tile, address, stride) \
    asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(address), "r"(int64_t{stride}) : "memory")
#define TILE_DOT(sums, rows, columns) asm volatile("tdpbssd %%tmm" #columns ", %%tmm" #rows ", %%tmm" #sums : :)

namespace chatcore {
namespace {

constexpr int kAmxRows = 16;
constexpr int kAmxInputs = 64;

// Multiplies all groups of one panel. Tiles 0 to 3 hold sums, 4 and 5 activations, 6 and 7 weights.
// It reads up to 15 rows past the last, and drops their sums.
class AmxPanel {
public:
    AmxPanel() {
        alignas(kCacheLine) static const struct {
            uint8_t palette[16] = {1};
            uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
            uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
        } kConfig{};
        asm volatile("ldtilecfg %0" : : "m"(kConfig));
    }

    // Released tiles need not be saved when the system switches threads.
    ~AmxPanel() {
        add_pending();
        asm volatile("tilerelease");
    }

    void multiply(const char* group, const char* unpacked, int count, GroupRows rows, int num_rows, PanelRow* totals) {
        for (int row = 0; row < num_rows; row += 2 * kAmxRows) {
            const int height = lesser(2 * kAmxRows, num_rows - row);
            const bool is_double = height > kAmxRows;
            const int8_t* levels = rows.from(row).levels;
            asm volatile("tilezero %tmm0\n\ttilezero %tmm1\n\ttilezero %tmm2\n\ttilezero %tmm3");
            for (int input = 0; input < count; input += kAmxInputs) {
                const char* words = unpacked + input / 4 * kWordBytes;
                TILE_LOAD(4, levels + input, kGroupInputs);
                TILE_LOAD(6, words, kWordBytes);
                TILE_DOT(0, 4, 6);
                TILE_LOAD(7, words + sizeof(Words), kWordBytes);
                TILE_DOT(1, 4, 7);
                if (is_double) {
                    TILE_LOAD(5, levels + kAmxRows * kGroupInputs + input, kGroupInputs);
                    TILE_DOT(2, 5, 6);
                    TILE_DOT(3, 5, 7);
                }
                // The vector unit scales the last sums while the matrix unit works on these.
                add_pending(2 * kAmxRows * kAmxInputs / kGroupInputs);
            }
            add_pending();
            TILE_STORE(0, &sums_[0][0], kWordBytes);
            TILE_STORE(1, &sums_[0][1], kWordBytes);
            if (is_double) {
                TILE_STORE(2, &sums_[kAmxRows][0], kWordBytes);
                TILE_STORE(3, &sums_[kAmxRows][1], kWordBytes);
            }
            pending_ = {group, rows.infos + row, totals + row, 0, height};
        }
    }

private:
    ALWAYS_INLINE void add_pending(int limit = 2 * kAmxRows) {
        const auto [group, infos, totals, first, end] = pending_;
        if (first == end) return;
        const Floats scales[] = {load(group), load(group + sizeof(Floats))};
        const int stop = pending_.first = lesser(end, first + limit);
        for (int row = first; row < stop; ++row)
            UNROLLED for (int side = 0; side < 2; ++side)
                add_scaled(totals[row].columns + side * kLanes, sums_[row][side], scales[side], infos[row].scale);
    }

    struct {
        const char* group;
        const GroupInfo* infos;
        PanelRow* totals;
        int first, end;
    } pending_{};
    Integers sums_[2 * kAmxRows][2];
};

}  // namespace
}  // namespace chatcore

// The rows of int8 activations that a tile multiplies, one group at a time, and their totals.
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
    int32_t subgroup_starts[kGroupInputs / kSubgroupInputs];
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

}  // namespace
}  // namespace chatcore

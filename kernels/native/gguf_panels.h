// The blocks of a GGUF file, as chatcore_kernels/cpu/gguf.py lays them out in panels.
//
// A panel has 32 columns of one type, and holds their blocks as [block][word][column]. The K types'
// blocks are those of the file. Those of Q4_0 and Q8_0 come in pairs, with both scales in one word.
#pragma once

#include "byte_panels.h"

namespace chatcore {
namespace {

constexpr int kSubgroups = kGroupInputs / kSubgroupInputs;
constexpr int kPanelVectors = kByteColumns / kLanes;

// Converts the float16 in the low half of each lane. No step has a denormal, since those are slow.
ALWAYS_INLINE Floats from_float16(Words halves) {
    const Floats if_normal = (Floats)(((halves & 0x7fff) << 13) + (112u << 23));
    const Floats if_denormal = if_normal + if_normal - 0x1p-14f;
    const Words if_no_number = (Words)((halves & 0x7c00) == 0x7c00);
    return (Floats)((Words)lesser(if_normal, if_denormal) | (halves & 0x8000) << 16 | if_no_number);
}

// Reads one group of up to 256 inputs. A weight is (level - kZero) * scale, plus a minimum in Q4_K.
template <GgufType Type>
struct GgufGroup {
    static constexpr int kBits = Type == kQ8_0 ? 8 : Type == kQ6_K ? 6 : 4;
    static constexpr int kWords = Type == kQ8_0 ? 68 : Type == kQ6_K ? 53 : 36;
    static constexpr int kBytes = kWords * kWordBytes;
    static constexpr int kScaleRuns = Type == kQ6_K ? 2 : 1;  // A subgroup has so many scales.

    const char* start;

    ALWAYS_INLINE Words word(int index, int column) const { return load<Words>(start + index * kWordBytes + 4 * column); }

    // Returns the levels of four inputs, of which a subgroup has eight runs.
    ALWAYS_INLINE Words levels(unsigned subgroup, int run, int column) const {
        if constexpr (Type == kQ4_0) {
            const Words packed = word(1 + subgroup / 2 + subgroup * 4 + run % 4, column);
            return run < 4 ? low_nibbles(packed) : high_nibbles(packed);
        } else if constexpr (Type == kQ4_K) {
            return low_nibbles(word(4 + subgroup / 2 * 8 + run, column) >> subgroup % 2 * 4);
        } else if constexpr (Type == kQ6_K) {
            const Words low = word(subgroup / 4 * 16 + subgroup % 2 * 8 + run, column) >> (subgroup & 2) * 2;
            const Words high = word(32 + subgroup / 4 * 8 + run, column) >> subgroup % 4 * 2;
            return low_nibbles(low) | (high << 4 & 0x30303030u);
        } else {
            return word(1 + subgroup / 2 + subgroup * 8 + run, column) ^ kZero * 0x01010101u;
        }
    }

    // x86 multiplies unsigned weights, so there the signed ones of Q8_0 are raised.
#if defined(CHATCORE_VNNI) || defined(CHATCORE_NIBBLES)
    static constexpr int kZero = Type == kQ8_0 ? 128 : Type == kQ6_K ? 32 : Type == kQ4_0 ? 8 : 0;
#else
    static constexpr int kZero = Type == kQ6_K ? 32 : Type == kQ4_0 ? 8 : 0;
#endif
};

// A group's scales as floats. A subgroup's second is that of its second half in Q6_K, and its minimum in Q4_K.
struct GgufScales {
    Floats of[kSubgroups][2][kPanelVectors];

    template <GgufType Type>
    ALWAYS_INLINE GgufScales(GgufGroup<Type> group, int count) {
        for (int vector = 0; vector < kPanelVectors; ++vector) {
            const auto word = [&](int index) { return group.word(index, vector * kLanes); };
            const auto byte = [](Words bytes, int index) { return to_floats((Integers)(bytes << (24 - 8 * index)) >> 24); };
            if constexpr (Type == kQ4_K) {
                const Floats factors[] = {from_float16(word(0)), -from_float16(word(0) >> 16)};
                UNROLLED for (int which = 0; which < 2; ++which) {
                    const Words own = word(1 + which);
                    const Words sixes[] = {own & 0x3f3f3f3fu, low_nibbles(word(3) >> 4 * which) | (own >> 2 & 0x30303030u)};
                    UNROLLED for (int subgroup = 0; subgroup < kSubgroups; ++subgroup)
                        of[subgroup][which][vector] = factors[which] * byte(sixes[subgroup / 4], subgroup % 4);
                }
            } else if constexpr (Type == kQ6_K) {
                const Floats factor = from_float16(word(52));
                UNROLLED for (int half = 0; half < 2 * kSubgroups; ++half)
                    of[half / 2][half % 2][vector] = factor * byte(word(48 + half / 4), half % 4);
            } else {
                for (int pair = 0; pair < count / (2 * kSubgroupInputs); ++pair) {
                    const Words both = word(pair * group.kWords / 4);
                    of[2 * pair][0][vector] = from_float16(both);
                    of[2 * pair + 1][0][vector] = from_float16(both >> 16);
                }
            }
        }
    }
};

// Calls `function` with the first group of a panel.
template <class Function>
ALWAYS_INLINE void with_gguf_panel(const Operation& operation, int panel, const Function& function) {
    const GgufPanel place = operation.gguf_panels[panel];
    const char* start = static_cast<const char*>(operation.matrix) + size_t(place.first_word) * kWordBytes;
    switch (place.type) {
        case kQ4_0: return function(GgufGroup<kQ4_0>{start});
        case kQ4_K: return function(GgufGroup<kQ4_K>{start});
        case kQ6_K: return function(GgufGroup<kQ6_K>{start});
        case kQ8_0: return function(GgufGroup<kQ8_0>{start});
    }
}

template <GgufType Type>
void read_column(GgufGroup<Type> group, int column, int depth, float* output) {
    const int vector = column / kLanes, lane = column % kLanes;
    for (int start = 0; start < depth; start += kGroupInputs, group.start += group.kBytes) {
        const int count = lesser(kGroupInputs, depth - start);
        const GgufScales scales(group, count);
        for (int index = 0; index < count; ++index) {
            const int subgroup = index / kSubgroupInputs, within = index % kSubgroupInputs;
            const uint8_t stored = group.levels(subgroup, within / 4, vector * kLanes)[lane] >> index % 4 * 8;
            const float scale = scales.of[subgroup][within * group.kScaleRuns / kSubgroupInputs][vector][lane];
            *output++ = int8_t(stored - group.kZero) * scale + (Type == kQ4_K ? scales.of[subgroup][1][vector][lane] : 0);
        }
    }
}

inline void embed_gguf(ThreadPool& pool, const Operation& operation, const Step& step) {
    const int depth = padded(operation.output_width);
    pool.for_each(step.num_rows, [&](int row) {
        with_gguf_panel(operation, step.tokens[row] / kByteColumns, [&](auto group) {
            read_column(group, step.tokens[row] % kByteColumns, depth, operation.output + size_t(row) * depth);
        });
    });
}

}  // namespace
}  // namespace chatcore

// The Walsh-Hadamard transform, which spreads an outlier over its neighbours before they are rounded.
// It is a rotation and its own inverse, so a product is the same if both sides take it.
#pragma once

#include "simd.h"

namespace chatcore {
namespace {

template <int Stride = 1>
ALWAYS_INLINE Floats mix_lanes(Floats vector) {
    if constexpr (Stride == kLanes) {
        return vector;
    } else {
        Floats partners, signs;
        [[maybe_unused]] Integers order;
        UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
            order[lane] = lane ^ Stride;
            partners[lane] = vector[lane ^ Stride];
            signs[lane] = lane & Stride ? -1.0f : 1.0f;
        }
#if !defined(__clang__)
        partners = __builtin_shuffle(vector, order);  // GCC does not see a shuffle in the loop.
#endif
        return mix_lanes<2 * Stride>(multiply_add(vector, signs, partners));
    }
}

// Transforms a run of `Count` vectors without leaving the registers.
template <int Count>
ALWAYS_INLINE void mix_vectors(float* values, float scale) {
    Floats vectors[Count];
    UNROLLED for (int index = 0; index < Count; ++index) vectors[index] = mix_lanes(load(values + index * kLanes)) * scale;
    UNROLLED for (int stride = 1; stride < Count; stride *= 2)
        UNROLLED for (int index = 0; index < Count; ++index)
            if (!(index & stride)) {
                const Floats first = vectors[index], second = vectors[index + stride];
                vectors[index] = first + second;
                vectors[index + stride] = first - second;
            }
    UNROLLED for (int index = 0; index < Count; ++index) store(values + index * kLanes, vectors[index]);
}

// Transforms each run of the greatest power of two that divides `count`, in place.
inline void hadamard(float* values, int count) {
    const int span = count & -count;
    const float scale = 1.0f / __builtin_sqrtf(span);
    if (span < kLanes) {
        for (int index = 0; index < count; ++index) values[index] *= scale;
        for (int stride = 1; stride < span; stride *= 2)
            for (int index = 0; index < count; ++index)
                if (!(index & stride)) {
                    const float first = values[index], second = values[index + stride];
                    values[index] = first + second;
                    values[index + stride] = first - second;
                }
        return;
    }
    constexpr int kHeld = kLanes == 16 ? 16 : 8;
    const int mixed = span >= kHeld * kLanes ? kHeld * kLanes : kLanes;
    for (int index = 0; index < count; index += mixed) {
        if (mixed == kLanes) mix_vectors<1>(values + index, scale);
        else mix_vectors<kHeld>(values + index, scale);
    }
    for (int stride = mixed; stride < span; stride *= 2)
        for (int start = 0; start < count; start += 2 * stride)
            for (float *at = values + start, *end = at + stride; at != end; at += kLanes) {
                const Floats first = load(at), second = load(at + stride);
                store(at, first + second);
                store(at + stride, first - second);
            }
}

}  // namespace
}  // namespace chatcore

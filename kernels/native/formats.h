// The number formats of a product's two sides, and how floats become fixed point.
//
// In fixed point a group of numbers is int16s or int8s times one scale. A sum of products is at most
// the product of its two vectors' Euclidean lengths, so scaling those rules out overflow of 32 bits.
// That leaves a typical entry 11 bits or more, where bfloat16 has 8.
#pragma once

#include "program.h"
#include "simd.h"

namespace chatcore {
namespace {

template <bool IsFirst, class First, class Second>
struct Either {
    using Type = First;
};
template <class First, class Second>
struct Either<false, First, Second> {
    using Type = Second;
};

template <class StoredType, class SlabType>
struct Format {
    using Stored = StoredType;  // Weights, keys and values
    using Slab = SlabType;      // Activations, queries and probabilities
    static constexpr bool kIsFixed = sizeof(Slab) == 2 && Slab(-1) < Slab(0);  // int16_t
    static constexpr bool kUsesDot = sizeof(Slab) == 2;
    static constexpr int kPerWord = sizeof(Stored) == 4 ? 1 : 2;
    // Weights and activations have a scale for each group of this many along the summed dimension.
    static constexpr int kGroupDepth = 256;
    static constexpr bool kHasByteKv = sizeof(Stored) == 1;
    using Sum = typename Either<kIsFixed, Integers, Floats>::Type;
};

// Rounding 512 entries adds at most 12 to a length, and (32700 + 12) * 2^16 < 2^31.
constexpr float kSlabLength = 32700.0f;
constexpr float kStoredLength = 65520.0f;
// Added to sums of squares, so that a scale is never zero and a sum never denormal.
constexpr float kLeastSquares = 1e-30f;

// The scale at which a vector has kSlabLength.
ALWAYS_INLINE float slab_scale(float squares) { return __builtin_sqrtf(squares + kLeastSquares) / kSlabLength; }

inline float greatest_magnitude(const float* values, int count) {
    // Magnitudes are compared by their bits, since a comparison of floats would drop a NaN.
    Integers maxima{};
    int index = 0;
    for (; index + kLanes <= count; index += kLanes) maxima = greater(maxima, load<Integers>(values + index) & 0x7fffffff);
    int32_t bits = 0;
    for (int lane = 0; lane < kLanes; ++lane) bits = greater<int32_t>(bits, maxima[lane]);
    for (; index < count; ++index) bits = greater(bits, load<int32_t>(values + index) & 0x7fffffff);
    const float maximum = load<float>(&bits);
    return maximum + 0.0f * maximum + 1e-20f;  // Infinity becomes a NaN too.
}

inline float weight_scale(const float* weights, int count) {
    const float greatest = greatest_magnitude(weights, count);
    const float least = greater(greatest / 32767.0f, __builtin_sqrtf(sum_of_squares(weights, count)) / kStoredLength);
    // The next power of two, at which all but the smallest bfloat16 weights are whole numbers.
    const uint32_t bits = (load<uint32_t>(&least) + 0x7fffffu) & 0xff800000u;
    return least < 1e30f ? load<float>(&bits) : __builtin_nanf("");
}

}  // namespace
}  // namespace chatcore

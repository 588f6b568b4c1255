// Vectors of CHATCORE_LANES floats, in the vector extension that GCC and Clang share.
//
// This file and those that include it are compiled once for each instruction set. All they define
// has internal linkage, and they use no standard templates: the linker keeps one copy of those,
// and might keep one that this processor cannot run.
#pragma once

#include <cstddef>
#include <cstdint>

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")

namespace chatcore {
namespace {

constexpr int kLanes = CHATCORE_LANES;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Integers = int32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using BFloat16 = uint16_t;

template <class T>
ALWAYS_INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T>
ALWAYS_INLINE T greater(T a, T b) { return a > b ? a : b; }
constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int b) { return divide_up(a, b) * b; }

template <class T = Floats>
ALWAYS_INLINE T load(const void* source) {
    T value;
    __builtin_memcpy(&value, source, sizeof value);
    return value;
}

ALWAYS_INLINE Floats broadcast(float value) { return value - Floats{}; }

// To nearest, ties to even; the result is in the low half.
template <class Bits>
ALWAYS_INLINE Bits round_to_bfloat16(Bits bits) { return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16; }

ALWAYS_INLINE void store(float* target, float value) { *target = value; }
ALWAYS_INLINE void store(float* target, Floats value) { __builtin_memcpy(target, &value, sizeof value); }
ALWAYS_INLINE void store(BFloat16* target, float value) { *target = round_to_bfloat16(load<uint32_t>(&value)); }
ALWAYS_INLINE void store(BFloat16* target, Floats value) {
    const Halves halves = __builtin_convertvector(round_to_bfloat16((Words)value), Halves);
    __builtin_memcpy(target, &halves, sizeof halves);
}

ALWAYS_INLINE float widen(float value) { return value; }
ALWAYS_INLINE float widen(BFloat16 value) {
    const uint32_t bits = uint32_t{value} << 16;
    return load<float>(&bits);
}

// A word holds two bfloat16s that are neighbours along the summed dimension.
ALWAYS_INLINE Floats first_of_pairs(Words pairs) { return (Floats)(pairs << 16); }
ALWAYS_INLINE Floats second_of_pairs(Words pairs) {
#if defined(__AVX2__) && CHATCORE_LANES == 8
    // The mask stays in memory, since a tile has no register to spare.
    static const Words kMask = Words{} + 0xffff0000u;
    asm volatile("vpand %1, %0, %0" : "+x"(pairs) : "m"(kMask));
    return (Floats)pairs;
#else
    return (Floats)(pairs & 0xffff0000u);
#endif
}

ALWAYS_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }

// A tile's sums fill nearly every register. Left to itself GCC moves them about and spills some,
// at a third of the speed, so these two update a sum where it is.
ALWAYS_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#if (defined(__AVX512F__) && CHATCORE_LANES == 16) || (defined(__FMA__) && CHATCORE_LANES == 8)
    Floats result = sum;
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
    sum = result;
#else
    sum += a * b;
#endif
}

ALWAYS_INLINE void add_dot_of_pairs(Floats& sum, Words a, Words b) {
#if defined(__AVX512BF16__) && CHATCORE_LANES == 16
    Floats result = sum;
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
    sum = result;
#else  // The same sum spelled out lets tests run the AVX-512 BF16 kernels on any processor.
    add_product(sum, second_of_pairs(a), second_of_pairs(b));
    add_product(sum, first_of_pairs(a), first_of_pairs(b));
#endif
}

ALWAYS_INLINE float sum_of_lanes(Floats vector) {
    UNROLLED for (int half = kLanes / 2; half > 0; half /= 2)
        UNROLLED for (int lane = 0; lane < half; ++lane) vector[lane] += vector[lane + half];
    return vector[0];
}

ALWAYS_INLINE float maximum_of_lanes(Floats vector) {
    UNROLLED for (int half = kLanes / 2; half > 0; half /= 2)
        UNROLLED for (int lane = 0; lane < half; ++lane)
            vector[lane] = greater<float>(vector[lane], vector[lane + half]);
    return vector[0];
}

constexpr float kLog2E = 1.44269504088896341f;

// 2^x for x up to 126, to float precision. Far below zero it is exactly 0: denormals are slow.
ALWAYS_INLINE Floats power_of_two(Floats x) {
    constexpr float kRounder = 12582912.0f;  // Adding 1.5 * 2^23 leaves round(x) in the low bits.
    constexpr float kTaylor[] = {1.33335581e-3f, 9.61812911e-3f, 5.55041087e-2f,
                                 2.40226507e-1f, 6.93147181e-1f, 1.0f};
    const Floats shifted = x + kRounder;
    const Floats fraction = x - (shifted - kRounder);
    Floats power = broadcast(1.54035304e-4f);
    UNROLLED for (int term = 0; term < 6; ++term)
        power = multiply_add(power, fraction, broadcast(kTaylor[term]));
    return (Floats)(((Words)power + ((Words)shifted << 23)) & ~(Words)(x < broadcast(-80.0f)));
}

ALWAYS_INLINE Floats silu(Floats x) {
    return x / (1.0f + power_of_two(lesser(x * -kLog2E, broadcast(80.0f))));
}

// The factor by which RMSNorm scales `values`.
inline float inverse_rms(const float* values, int count, float epsilon) {
    Floats squares{};
    int index = 0;
    for (; index + kLanes <= count; index += kLanes)
        squares = multiply_add(load(values + index), load(values + index), squares);
    float sum = sum_of_lanes(squares);
    for (; index < count; ++index) sum += values[index] * values[index];
    return 1.0f / __builtin_sqrtf(sum / count + epsilon);
}

}  // namespace
}  // namespace chatcore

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
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
using Bytes = int8_t __attribute__((vector_size(2 * kLanes)));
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

// Adding 1.5 * 2^23 leaves a small number's nearest integer in the low bits.
constexpr float kRounder = 12582912.0f;

ALWAYS_INLINE void store(int16_t* target, float value) {
    value += kRounder;
    *target = int16_t(load<uint32_t>(&value));
}
ALWAYS_INLINE void store(int16_t* target, Floats value) {
    const Halves halves = __builtin_convertvector((Words)(value + kRounder), Halves);
    __builtin_memcpy(target, &halves, sizeof halves);
}
template <class Stored>
ALWAYS_INLINE void store(Stored* target, Floats first, Floats second) {
    store(target, first);
    store(target + kLanes, second);
}
#if defined(__AVX2__) && CHATCORE_LANES == 8
ALWAYS_INLINE void store(int16_t* target, Floats first, Floats second) {
    asm("vcvtps2dq %0, %0\n\tvcvtps2dq %1, %1\n\tvpackssdw %1, %0, %0\n\tvpermq $0xd8, %0, %0"
        : "+&x"(first), "+&x"(second));
    __builtin_memcpy(target, &first, sizeof first);
}
#elif defined(__AVX512BW__) && CHATCORE_LANES == 16
ALWAYS_INLINE void store(int16_t* target, Floats first, Floats second) {
    const Words order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    asm("vcvtps2dq %0, %0\n\tvcvtps2dq %1, %1\n\tvpackssdw %1, %0, %0\n\tvpermd %0, %2, %0"
        : "+&v"(first), "+&v"(second) : "v"(order));
    __builtin_memcpy(target, &first, sizeof first);
}
#endif
ALWAYS_INLINE void store(int8_t* target, float value) {
    value += kRounder;
    *target = int8_t(load<uint32_t>(&value));
}

ALWAYS_INLINE void store(int8_t* target, Floats value) {
    using Narrow = uint8_t __attribute__((vector_size(kLanes)));
    const Narrow bytes = __builtin_convertvector(__builtin_convertvector((Words)(value + kRounder), Halves), Narrow);
    __builtin_memcpy(target, &bytes, sizeof bytes);
}

// 2 * kLanes int8s, as int16s.
ALWAYS_INLINE Words load_widened(const int8_t* source) {
#if (defined(__AVX512BW__) && CHATCORE_LANES == 16) || (defined(__AVX2__) && CHATCORE_LANES == 8)
    Words result;  // GCC 12 would widen each half, and join them.
    asm("vpmovsxbw %1, %0" : "=v"(result) : "m"(*reinterpret_cast<const int8_t(*)[2 * kLanes]>(source)));
    return result;
#else
    return (Words)__builtin_convertvector(load<Bytes>(source), Shorts);
#endif
}

ALWAYS_INLINE Floats to_floats(Floats vector) { return vector; }
ALWAYS_INLINE Floats to_floats(Integers vector) { return __builtin_convertvector(vector, Floats); }

ALWAYS_INLINE float widen(float value) { return value; }
ALWAYS_INLINE float widen(int16_t value) { return value; }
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
// at a third of the speed, so these update a sum where it is.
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

// The same for pairs of int16s.
ALWAYS_INLINE void add_dot_of_pairs(Integers& sum, Words a, Words b) {
    Integers result = sum;
#if defined(__AVX512VNNI__) && CHATCORE_LANES == 16
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
#elif defined(__AVX512BW__) && CHATCORE_LANES == 16
    Words products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(result), "=&v"(products) : "v"(a), "v"(b));
#elif defined(__AVXVNNI__) && CHATCORE_LANES == 8
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(result) : "x"(a), "x"(b));
#elif defined(__SSE2__) && CHATCORE_LANES == 4
    asm volatile("pmaddwd %2, %1\n\tpaddd %1, %0" : "+x"(result), "+&x"(b) : "x"(a));
#elif defined(__aarch64__) && CHATCORE_LANES == 4
    Words low, high;
    asm("smull %1.4s, %3.4h, %4.4h\n\tsmull2 %2.4s, %3.8h, %4.8h\n\taddp %1.4s, %1.4s, %2.4s\n\tadd %0.4s, %0.4s, %1.4s"
        : "+w"(result), "=&w"(low), "=&w"(high)
        : "w"(a), "w"(b));
#else
    // Unsigned, to wrap as the instructions do: unwritten keys are summed too, and masked later.
    const Integers first = ((Integers)(a << 16) >> 16) * ((Integers)(b << 16) >> 16);
    const Integers second = ((Integers)a >> 16) * ((Integers)b >> 16);
    result = (Integers)((Words)result + (Words)first + (Words)second);
#endif
    sum = result;
}

// One pair, at `left`, times two vectors of pairs.
template <class Sum>
ALWAYS_INLINE void add_dots_of_pair(Sum* sums, const void* left, const Words* columns) {
#if defined(__AVX2__) && !defined(__AVXVNNI__) && CHATCORE_LANES == 8
    // In one piece, since this takes the last two registers.
    Sum first = sums[0], second = sums[1];
    Words pairs, products;
    asm volatile(
        "vpbroadcastd %4, %2\n\tvpmaddwd %5, %2, %3\n\tvpmaddwd %6, %2, %2\n\t"
        "vpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
        : "+x"(first), "+x"(second), "=&x"(pairs), "=&x"(products)
        : "m"(*static_cast<const char(*)[4]>(left)), "x"(columns[0]), "x"(columns[1]));
    sums[0] = first;
    sums[1] = second;
#else
    const Words pairs = Words{} + load<uint32_t>(left);
    add_dot_of_pairs(sums[0], pairs, columns[0]);
    add_dot_of_pairs(sums[1], pairs, columns[1]);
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
    constexpr float kTaylor[] = {1.33335581e-3f, 9.61812911e-3f, 5.55041087e-2f,
                                 2.40226507e-1f, 6.93147181e-1f, 1.0f};
    const Floats shifted = x + kRounder;
    const Floats fraction = x - (shifted - kRounder);
    Floats power = broadcast(1.54035304e-4f);
    UNROLLED for (int term = 0; term < 6; ++term)
        power = multiply_add(power, fraction, broadcast(kTaylor[term]));
    return (Floats)(((Words)power + ((Words)shifted << 23)) & ~(Words)(x < broadcast(-80.0f)));
}

// Keeps the compiler from moving the work on `vector` past this point.
ALWAYS_INLINE void finish_here([[maybe_unused]] Floats& vector) {
#if defined(__x86_64__) && (CHATCORE_LANES < 16 || defined(__AVX512F__))
    asm volatile("" : "+v"(vector));
#endif
}

// 2^(x * scale) in place, within 3 parts in a million and no less than 2^-80: enough for what is then
// rounded to fixed point. The vectors take turns, since each one's steps wait on each other.
template <int Count>
ALWAYS_INLINE void rough_powers_of_two(Floats (&x)[Count], float scale) {
    constexpr float kMinimax[] = {9.57011089e-03f, 5.59178930e-02f, 2.40247449e-01f, 6.93121811e-01f, 9.99999261e-01f};
    const Floats lowest = broadcast(-80.0f / scale), factor = broadcast(scale);
    Floats shifted[Count], powers[Count];
    UNROLLED for (int index = 0; index < Count; ++index) {
        x[index] = greater(lowest, x[index]);
        finish_here(shifted[index] = multiply_add(x[index], factor, broadcast(kRounder)));
    }
    UNROLLED for (int index = 0; index < Count; ++index) {
        finish_here(x[index] = multiply_add(x[index], factor, kRounder - shifted[index]));
        powers[index] = broadcast(kMinimax[0]);
    }
    UNROLLED for (int term = 1; term < 5; ++term)
        UNROLLED for (int index = 0; index < Count; ++index)
            finish_here(powers[index] = multiply_add(powers[index], x[index], broadcast(kMinimax[term])));
    UNROLLED for (int index = 0; index < Count; ++index)
        x[index] = (Floats)((Words)powers[index] + ((Words)shifted[index] << 23));
}

inline float sum_of_squares(const float* values, int count) {
    Floats squares{};
    int index = 0;
    for (; index + kLanes <= count; index += kLanes)
        squares = multiply_add(load(values + index), load(values + index), squares);
    float sum = sum_of_lanes(squares);
    for (; index < count; ++index) sum += values[index] * values[index];
    return sum;
}

// The factor by which RMSNorm scales `values`.
inline float inverse_rms(const float* values, int count, float epsilon) {
    return 1.0f / __builtin_sqrtf(sum_of_squares(values, count) / count + epsilon);
}

}  // namespace
}  // namespace chatcore

// Dot products of bytes, on each instruction set.
#pragma once

#include "simd.h"

#if (defined(__AVX512VNNI__) && CHATCORE_LANES == 16) || (defined(__AVXVNNI__) && CHATCORE_LANES == 8)
#define CHATCORE_VNNI
#elif (defined(__AVX512BW__) && CHATCORE_LANES == 16) || (defined(__AVX2__) && CHATCORE_LANES == 8)
#define CHATCORE_NIBBLES
#endif

namespace chatcore {
namespace {

using HalfWords = uint16_t __attribute__((vector_size(4 * kLanes)));

// VNNI multiplies unsigned bytes by signed ones, so there the weights are raised by this much.
#if defined(CHATCORE_VNNI)
constexpr int kWeightOffset = 128;
#else
constexpr int kWeightOffset = 0;
#endif

// Each lane adds the four products of its weights and its activations.
ALWAYS_INLINE void add_dot_of_quads(Integers& sum, Words weights, Words activations) {
    Integers result = sum;
#if defined(CHATCORE_VNNI) && CHATCORE_LANES == 16
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(result) : "v"(weights), "v"(activations));
#elif defined(CHATCORE_VNNI)
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(result) : "x"(weights), "x"(activations));
#elif defined(__ARM_FEATURE_DOTPROD) && CHATCORE_LANES == 4
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(result) : "w"(weights), "w"(activations));
#else
    const auto even = [](Words bytes) { return (Words)((Shorts)((HalfWords)bytes << 8) >> 8); };
    const auto odd = [](Words bytes) { return (Words)((Shorts)bytes >> 8); };
    add_dot_of_pairs(result, even(weights), even(activations));
    add_dot_of_pairs(result, odd(weights), odd(activations));
#endif
    sum = result;
}

#if defined(CHATCORE_NIBBLES)
// Without VNNI, x86 adds products of bytes only in 16 bits. Those hold 16 products of a nibble.
// It is in one piece, since a tile has only two registers left for it.
ALWAYS_INLINE void add_nibble_products(Words* halves, const Words* nibbles, const void* activations) {
    Words first = halves[0], second = halves[1], quads, products;
    asm volatile(
        "vpbroadcastd %4, %2\n\tvpmaddubsw %2, %5, %3\n\tvpmaddubsw %2, %6, %2\n\t"
        "vpaddw %3, %0, %0\n\tvpaddw %2, %1, %1"
        : "+v"(first), "+v"(second), "=&v"(quads), "=&v"(products)
        : "m"(*static_cast<const char(*)[4]>(activations)), "v"(nibbles[0]), "v"(nibbles[1]));
    halves[0] = first;
    halves[1] = second;
}

ALWAYS_INLINE Integers dot_of_pairs(Words first, Words second) {
    Integers result;
    asm("vpmaddwd %2, %1, %0" : "=v"(result) : "v"(first), "v"(second));
    return result;
}
#endif

ALWAYS_INLINE Words broadcast_word(const void* source) { return Words{} + load<uint32_t>(source); }
ALWAYS_INLINE Words low_nibbles(Words bytes) { return bytes & 0x0f0f0f0fu; }
ALWAYS_INLINE Words high_nibbles(Words bytes) { return bytes >> 4 & 0x0f0f0f0fu; }

}  // namespace
}  // namespace chatcore

// Loops that do nothing but multiply or read, to measure what the processor and its memory can do.
#pragma once

#include "byte_simd.h"
#include "tile.h"

namespace chatcore {
namespace {

// Keeps the compiler from lifting work on `vector` out of a loop.
ALWAYS_INLINE void opaque([[maybe_unused]] Floats& vector) {
#if defined(__aarch64__) && CHATCORE_LANES == 4
    asm volatile("" : "+w"(vector));
#elif defined(__SSE2__) && CHATCORE_LANES == 4
    asm volatile("" : "+x"(vector));
#endif
}

// Returns the operations done: two for each multiply-add.
template <class F>
int64_t exercise(int32_t turns) {
    typename F::Sum sums[2 * kTileRows];
    const float pair = 0.5f;
    Floats operands[] = {broadcast(pair), broadcast(pair)};
    UNROLLED for (int index = 0; index < 2 * kTileRows; ++index) sums[index] = typename F::Sum{};
    for (int turn = 0; turn < turns; ++turn) {
        UNROLLED for (int index = 0; index < 2 * kTileRows; index += 2) {
            opaque(operands[0]);
            opaque(operands[1]);
            const Words words[] = {(Words)operands[0], (Words)operands[1]};
            if constexpr (F::kUsesDot) add_dots_of_pair(sums + index, &pair, words);
            else UNROLLED for (int side = 0; side < 2; ++side) add_product(sums[index + side], operands[side], operands[side]);
        }
    }
    volatile float kept = 0;
    UNROLLED for (int index = 0; index < 2 * kTileRows; ++index) kept = kept + sums[index][0];
    return int64_t{turns} * 2 * kTileRows * kLanes * (F::kUsesDot ? 4 : 2);
}

// The same for bytes, in the vector unit.
inline int64_t exercise_bytes(int32_t turns) {
#if defined(CHATCORE_NIBBLES)
    Words sums[2 * kTileRows] = {};
#else
    Integers sums[2 * kTileRows] = {};
#endif
    const float quad = 0.5f;
    Floats operand = broadcast(quad);
    for (int turn = 0; turn < turns; ++turn)
        UNROLLED for (int index = 0; index < 2 * kTileRows; index += 2) {
            opaque(operand);
            const Words words[] = {(Words)operand, (Words)operand};
#if defined(CHATCORE_NIBBLES)
            add_nibble_products(sums + index, words, &quad);
#else
            UNROLLED for (int side = 0; side < 2; ++side) add_dot_of_quads(sums[index + side], words[side], words[side]);
#endif
        }
    volatile float kept = 0;
    UNROLLED for (int index = 0; index < 2 * kTileRows; ++index) kept = kept + sums[index][0];
    return int64_t{turns} * 2 * kTileRows * kLanes * 8;
}

// Several streams keep more reads in flight than one. Any last part of a turn is left unread.
inline uint32_t read(const void* memory, int64_t num_bytes) {
    constexpr int kStreams = 4;
    const int64_t length = num_bytes / kStreams / kCacheLine * kCacheLine;
    Words checksum{};
    for (int64_t offset = 0; offset < length; offset += kCacheLine)
        UNROLLED for (int stream = 0; stream < kStreams; ++stream)
            checksum ^= load<Words>(static_cast<const char*>(memory) + stream * length + offset);
    return checksum[0];
}

}  // namespace
}  // namespace chatcore

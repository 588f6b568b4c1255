// The layout of int8 and int4 matrices, as chatcore_kernels/quantised.py packs them.
//
// A panel has 32 columns on every instruction set, and is a run of groups of up to 256 inputs. A
// group is a float scale for each column, in int4 a word of eight subscales for each, and then its
// levels as [word][column][4 inputs]. In int4 the low nibbles are one word and the high ones the next.
#pragma once

#include "byte_simd.h"
#include "hadamard.h"
#include "thread_pool.h"
#include "tile.h"

namespace chatcore {
namespace {

constexpr int kByteColumns = 32;
constexpr int kGroupInputs = 256;
constexpr int kSubgroupInputs = 32;
constexpr int kWordBytes = 4 * kByteColumns;

template <int Bits>
struct ByteLayout {
    static constexpr int kHeaderBytes = Bits == 4 ? 2 * kWordBytes : kWordBytes;
    static constexpr int kPairBytes = kWordBytes * Bits / 4;  // A pair of words covers eight inputs.
    static constexpr int kGroupBytes = kHeaderBytes + kGroupInputs / 8 * kPairBytes;

    static size_t panel_bytes(int depth) { return divide_up(depth, kGroupInputs) * kHeaderBytes + size_t(depth) / 8 * kPairBytes; }
};

// A subscale's code is 0 to 15, and stands for -15 to -8 or 8 to 15. Both halves of a lane get it.
ALWAYS_INLINE Words subscale_of(Words codes) {
    const Words code = codes & 15, half = (code - ((Words)(code < 8) & 15)) & 0xffff;
    return half | half << 16;
}

ALWAYS_INLINE Words look_up_subscales(Words codes, uint32_t mask = 0xffffffffu) {
#if defined(__AVX512F__) && CHATCORE_LANES == 16
    Words found;
    const Words table = subscale_of(Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}) & mask;
    asm("vpermd %2, %1, %0" : "=v"(found) : "v"(codes), "v"(table));
    return found;
#else
    return subscale_of(codes) & mask;
#endif
}

// Reads one vector of a group's columns as bytes, each a weight plus Offset.
template <int Bits, int Offset>
class ByteReader {
public:
    ALWAYS_INLINE ByteReader(const char* group, int column)
        : next_(group + ByteLayout<Bits>::kHeaderBytes + 4 * column) {
        if constexpr (Bits == 4) codes_ = load<Words>(group + kWordBytes + 4 * column);
    }

    ALWAYS_INLINE void start_subgroup() {
        if constexpr (Bits == 4) {
            factor_ = (HalfWords)look_up_subscales(codes_);
            addend_ = 0x8080 - factor_ * 0x0808;
            codes_ >>= 4;
        }
    }

    ALWAYS_INLINE void read_pair(Words& first, Words& second) {
        if constexpr (Bits == 4) {
            const Words packed = load<Words>(next_);
            first = scaled(low_nibbles(packed));
            second = scaled(high_nibbles(packed));
        } else {
            first = load<Words>(next_) ^ Offset * 0x01010101u;
            second = load<Words>(next_ + kWordBytes) ^ Offset * 0x01010101u;
        }
        next_ += ByteLayout<Bits>::kPairBytes;
    }

private:
    // (level - 8) * subscale + 128 always fits a byte, so a 16-bit multiply does two at once.
    ALWAYS_INLINE Words scaled(Words levels) const {
        return (Words)((HalfWords)levels * factor_ + addend_) ^ (128 - Offset) * 0x01010101u;
    }

    const char* next_;
    Words codes_{};
    HalfWords factor_{}, addend_{};
};

// Weights are requested this far ahead of their use, since the processor does not look past a page's end.
constexpr int kLeadBytes = 8192;
constexpr int kNearLeadBytes = 1024;

ALWAYS_INLINE void fetch_ahead(const char* from, int num_bytes) {
    UNROLLED for (int offset = 0; offset < num_bytes; offset += kCacheLine)
        __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + kLeadBytes + offset), 0, 2);
}

// Requests one line into the L2 cache, and a nearer one on into the L1.
ALWAYS_INLINE void fetch_twice(const char* from) {
    fetch_ahead(from, kCacheLine);
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + kNearLeadBytes), 0, 3);
}

// Spreads the next group evenly over all tiles, each of which must make a request for every 8 inputs.
template <int Bits>
ALWAYS_INLINE Lookahead next_group_lookahead(const char* group, RowTiles tiles) {
    constexpr int kGroupBytes = ByteLayout<Bits>::kGroupBytes, kRequests = kByteColumns / (2 * kLanes) * kGroupInputs / 8;
    return {reinterpret_cast<uintptr_t>(group) + kGroupBytes, size_t(divide_up(kGroupBytes, tiles.count * kRequests))};
}

// Writes a group's weights plus Offset in the layout of int8, so that many rows can use them.
template <int Bits, int Offset>
void unpack_group(const char* group, int count, char* target) {
    using Layout = ByteLayout<Bits>;
    constexpr int kShare = Layout::kPairBytes * 4 * kLanes / kByteColumns;
    const char* ahead = group + Layout::kHeaderBytes;
    fetch_ahead(group, Layout::kHeaderBytes);
    for (int column = 0; column < kByteColumns; column += kLanes) {
        ByteReader<Bits, Offset> reader(group, column);
        char* words = target + 4 * column;
        for (int input = 0; input < count; input += kSubgroupInputs, ahead += kShare) {
            fetch_ahead(ahead, kShare);
            reader.start_subgroup();
            UNROLLED for (int pair = 0; pair < 4; ++pair, words += 2 * kWordBytes) {
                Words first, second;
                reader.read_pair(first, second);
                store(reinterpret_cast<float*>(words), (Floats)first);
                store(reinterpret_cast<float*>(words + kWordBytes), (Floats)second);
            }
        }
    }
}

// A table of embeddings is always int8. Its rows are turned back as its inputs would be turned.
inline void embed_bytes(ThreadPool& pool, const Operation& operation, const Step& step) {
    using Layout = ByteLayout<8>;
    const int depth = padded(operation.output_width);
    pool.for_each(step.num_rows, [&](int row) {
        const int token = step.tokens[row], column = token % kByteColumns;
        const char* group = static_cast<const char*>(operation.matrix) + token / kByteColumns * Layout::panel_bytes(depth);
        for (int start = 0; start < depth; start += kGroupInputs, group += Layout::kGroupBytes) {
            const int count = lesser(kGroupInputs, depth - start);
            const float scale = load<float>(group + 4 * column);
            float* output = operation.output + size_t(row) * depth + start;
            for (int index = 0; index < count; ++index)
                output[index] = scale * int8_t(group[Layout::kHeaderBytes + index / 4 * kWordBytes + 4 * column + index % 4]);
            hadamard(output, count);
            for (int index = 0; index < count; ++index) output[index] *= operation.input_scales[start + index];
        }
    });
}

}  // namespace
}  // namespace chatcore

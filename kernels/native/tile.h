// The register tile behind every product: weights, attention scores and weighted values.
//
// Its left side is a slab, [row][kSlabDepth], whose entries are broadcast. Its right side is
// stored as [depth / kPerWord][column][kPerWord], so one vector load spans kLanes columns.
#pragma once

#include "formats.h"

namespace chatcore {
namespace {

constexpr int kSlabDepth = kBlockTokens;
constexpr int kPanelColumns = 2 * kLanes;
// Two vectors of sums a row, and the operands, fill the 16 or 32 vector registers.
constexpr int kTileRows = kLanes == 16 ? 12 : 6;
constexpr int kCacheLine = 64;

// The bytes of a panel that one turn of a tile's loop reads.
template <class F>
constexpr int kTurnBytes = kPanelColumns * F::kPerWord * sizeof(typename F::Stored);
// A lookahead with this stride advances as fast as its tile reads.
template <class F>
constexpr int kLookaheadStride = kTurnBytes<F> < kCacheLine ? kTurnBytes<F> : kCacheLine;

// Memory that a later tile will need, requested a little at each turn of this one's loop.
struct Lookahead {
    uintptr_t address;  // Not a pointer, since it may run past the end of its array.
    size_t stride;

    ALWAYS_INLINE void advance(int num_lines) {
        UNROLLED for (int line = 0; line < num_lines; ++line, address += stride)
            __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    }
};

// Takes turns between two runs of memory, which then arrive faster than one would.
struct TwinLookahead {
    Lookahead current;
    uintptr_t other;

    ALWAYS_INLINE void advance(int num_lines) {
        UNROLLED for (int line = 0; line < num_lines; ++line) {
            current.advance(1);
            const uintptr_t address = current.address;
            current.address = other;
            other = address;
        }
    }
};

// Adds a request into the L1 cache, for what the tile reads next. The processor's own fetching from
// the L2 cache does not follow scattered runs, and is too slow for vectors of a whole line.
template <class F, class Later, bool FetchesNear = true>
struct NearLookahead {
    Later later;
    uintptr_t near;
    size_t word_bytes;

    ALWAYS_INLINE void advance(int num_lines) {
        if constexpr (FetchesNear)
            UNROLLED for (int offset = 0; offset < kTurnBytes<F>; offset += kCacheLine)
                __builtin_prefetch(reinterpret_cast<const void*>(near + offset), 0, 3);
        near += word_bytes;
        later.advance(num_lines);
    }
};

template <class F, int Rows, int Panels = 1>
struct Tile {
    using Slab = typename F::Slab;
    using Stored = typename F::Stored;
    static constexpr int kVectors = 2 * Panels;
    static constexpr int kLinesPerWord = Panels * kTurnBytes<F> / kLookaheadStride<F>;

    typename F::Sum sums[Rows][kVectors];

    ALWAYS_INLINE Tile() {
        UNROLLED for (int row = 0; row < Rows; ++row)
            UNROLLED for (int vector = 0; vector < kVectors; ++vector) sums[row][vector] = typename F::Sum{};
    }

    // Adds slab[:, :depth] x right[:depth, :]. Nothing past `depth` reaches the sums, not even a
    // NaN, except that in fixed point the slab must be 0 there. Each sum grows in the order of
    // depth, so a row's result is the same in any batch.
    template <class Ahead>
    ALWAYS_INLINE void accumulate(const Slab* slab, const Stored* right, size_t word_stride,
                                  size_t panel_stride, int depth, Ahead& lookahead) {
        // With two instructions to a product, the loop's own would slow a small tile down. A large
        // one runs slower unrolled.
        if (F::kIsFixed && kLanes < 16 && depth == kSlabDepth) {
            UNROLLED for (int index = 0; index < kSlabDepth; index += F::kPerWord, right += word_stride)
                add_word<true>(slab + index, right, panel_stride, lookahead);
            return;
        }
        const Slab* const end = slab + depth / F::kPerWord * F::kPerWord;
        _Pragma("GCC unroll 1") for (; slab != end; slab += F::kPerWord, right += word_stride)
            add_word<true>(slab, right, panel_stride, lookahead);
        if (depth % F::kPerWord) add_word<false>(slab, right, panel_stride, lookahead);
    }

private:
    template <bool Whole, class Ahead>
    ALWAYS_INLINE void add_word(const Slab* slab, const Stored* right, size_t panel_stride, Ahead& lookahead) {
        lookahead.advance(kLinesPerWord);
        if constexpr (F::kIsFixed) {
            Words columns[kVectors];
            UNROLLED for (int vector = 0; vector < kVectors; ++vector) columns[vector] = load_words(right, panel_stride, vector);
            UNROLLED for (int row = 0; row < Rows; ++row)
                UNROLLED for (int vector = 0; vector < kVectors; vector += 2)
                    add_dots_of_pair(sums[row] + vector, slab + row * kSlabDepth, columns + vector);
        } else if constexpr (F::kUsesDot) {
            constexpr uint32_t kMask = Whole ? 0xffffffffu : 0xffffu;
            Words columns[kVectors];
            UNROLLED for (int vector = 0; vector < kVectors; ++vector)
                columns[vector] = load_words(right, panel_stride, vector) & kMask;
            UNROLLED for (int row = 0; row < Rows; ++row) {
                const Words left = Words{} + (load<uint32_t>(slab + row * kSlabDepth) & kMask);
                UNROLLED for (int vector = 0; vector < kVectors; ++vector)
                    add_dot_of_pairs(sums[row][vector], left, columns[vector]);
            }
        } else {
            UNROLLED for (int part = 0; part < (Whole ? F::kPerWord : 1); ++part) {
                Floats columns[kVectors];
                UNROLLED for (int vector = 0; vector < kVectors; ++vector) {
                    const Words words = load_words(right, panel_stride, vector);
                    columns[vector] = F::kPerWord == 1 ? (Floats)words
                                      : part == 0      ? first_of_pairs(words)
                                                       : second_of_pairs(words);
                }
                UNROLLED for (int row = 0; row < Rows; ++row) {
                    const Floats left = broadcast(slab[row * kSlabDepth + part]);
                    UNROLLED for (int vector = 0; vector < kVectors; ++vector)
                        add_product(sums[row][vector], left, columns[vector]);
                }
                // Without this the compiler keeps both parts' operands, and spills sums.
                asm volatile("" ::: "memory");
            }
        }
    }

    static ALWAYS_INLINE Words load_words(const Stored* right, size_t panel_stride, int vector) {
        const Stored* source = right + vector / 2 * panel_stride + vector % 2 * kLanes * F::kPerWord;
        if constexpr (sizeof(Stored) == 1) return load_widened(source);
        else return load<Words>(source);
    }
};

// Rows cut into tiles of nearly equal height: 8 rows run faster as 4 + 4 than as 6 + 2.
struct RowTiles {
    int num_rows;
    int count;

    explicit RowTiles(int rows, int most = kTileRows) : num_rows(rows), count(divide_up(rows, most)) {}
    int start(int tile) const { return tile * num_rows / count; }
    int height(int tile) const { return start(tile + 1) - start(tile); }
    int tile_of(int row) const { return ((row + 1) * count - 1) / num_rows; }
};

template <int Value>
struct Constant {
    static constexpr int value = Value;
};

// Calls `function` with `rows` as a compile-time constant.
template <int Rows = kTileRows, class Function>
ALWAYS_INLINE void with_constant_rows(int rows, const Function& function) {
    if (rows == Rows) return function(Constant<Rows>{});
    if constexpr (Rows > 1) with_constant_rows<Rows - 1>(rows, function);
}

// Where a row's entry at `depth` lies in a tile's run of slabs.
constexpr int slab_offset(int tile_height, int row, int depth) {
    return (depth / kSlabDepth * tile_height + row) * kSlabDepth + depth % kSlabDepth;
}

constexpr int padded(int width) { return round_up(width, kWidthMultiple); }

}  // namespace
}  // namespace chatcore

// The functions by which one vector gates another.
#pragma once

#include "program.h"
#include "simd.h"

namespace chatcore {
namespace {

// numerator * sigmoid(x)
ALWAYS_INLINE Floats times_sigmoid(Floats numerator, Floats x) {
    return numerator / (1.0f + power_of_two(lesser(x * -kLog2E, broadcast(80.0f))));
}

ALWAYS_INLINE Floats activate(Activation activation, Floats x) {
    if (activation == kIdentity) return x;
    // GELU's x / 2 * (1 + tanh(y)) is x * sigmoid(2 * y).
    return times_sigmoid(activation == kSigmoid ? broadcast(1.0f) : x,
                         activation == kGelu ? 1.5957691216f * (x + 0.044715f * x * x * x) : x);
}

}  // namespace
}  // namespace chatcore

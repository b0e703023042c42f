// Finds strings among strings, which is how the ids in a user's files become node numbers.
#pragma once

#include "common/kernel.h"

// String i of a list is bytes[starts[i]:starts[i + 1]], as in Arrow. An empty one equals no other.
CGL_CPU_KERNEL(void, find_texts,
               (const Context& ctx,
                const Tensor& starts,  // int64 [known + 1], with known < 2^31
                const Tensor& bytes,   // uint8
                const Tensor& asked_starts, const Tensor& asked_bytes,
                int64_t seed,           // of the hash; the result does not depend on it
                const Tensor& table,    // int64 scratch; its length is a power of two above `known`
                const Tensor& found));  // out, int64 [asked]: the first equal known string, or -1

// Kernels for the CPU device's own tests.
#include <cassert>
#include <cstdio>

__device__ unsigned answer = 42;

// Order-sensitive: the result shows which digits were appended, and in what order.
extern "C" __global__ void append(unsigned *number, unsigned digit) { *number = *number * 10 + digit; }

extern "C" __global__ void count_down(unsigned *left, unsigned by) { *left -= by; }

extern "C" __global__ void await_value(volatile unsigned *flag, unsigned value) {
    while (*flag != value) {}
}

extern "C" __global__ void copy_answer(unsigned *to, unsigned) { *to = answer; }

extern "C" __global__ void expect_value(unsigned *found, unsigned expected) {
    printf("found %u\n", *found);
    assert(*found == expected);
}

#include <cassert>
#include <cstdio>

extern "C" __global__ void greet(int number) { printf("hello %d and %.1f\n", number, number / 2.0); }

extern "C" __global__ void insist(int number) { assert(number == 42); }

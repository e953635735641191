#include <cassert>
#include <cstdio>

extern "C" __global__ void formats() {
    printf("%d|%5d|%-5d|%05d|%+d|% d|%.3d|%.0d|%u|%%\n", -7, 42, 42, -42, 3, 3, 5, 0, -1);
    printf("%x|%#X|%#o|%hd|%lld|%llx|%c|%*d|%p\n", 255, 255, 8, short(-2), -(1ll << 40), 1ull << 63, 'A', -4, 1, (void *)0x10);
    printf("%f|%.2f|%8.3f|%#.0f|%e|%.1E|%a|%.1a\n", 1.5f, 2.675, -3.14159, 2.0, 12345.678, 0.00012, 3.0, 0.1);
    printf("%g|%g|%g|%g|%.3g|%G|%05f|%F\n", 100000.0, 1e6, 0.0001, 0.0, 999.9, 1e-5, 1 / 0.0, -1 / 0.0);
    printf("%s|%6s|%-6s|%.2s|é\n", "text", "ab", "ab", "abcdef");
}

extern "C" __global__ void greet() {
    printf("thread %d of block %d\n", threadIdx.x, blockIdx.x);
    assert(blockIdx.x + threadIdx.x < 2);
}

extern "C" __global__ void flood() { printf("%10000d\n", 1); }

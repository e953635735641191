// nvcc: -G
#include "corpus.cuh"

__device__ u32 gcd(u32 a, u32 b) { return b ? gcd(b, a % b) : a; }

KERNEL(unoptimized) {
    __shared__ u32 divisors[256];
    OPERANDS(u32, word)
    divisors[threadIdx.x] = gcd(a % 13, c % 8);
    __syncthreads();
    put(divisors[threadIdx.x ^ 1]);
}

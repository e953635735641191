__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Order-sensitive, so that a dropped, repeated or reordered launch shows.
__device__ unsigned fold(unsigned hash, unsigned key) { return (hash ^ key) * 16777619u + 1; }

// More rounds make it slow, so that work which should wait for it would overtake it.
extern "C" __global__ void stir(unsigned *values, unsigned key, unsigned rounds) {
    unsigned value = values[thread_index()];
#pragma unroll 1
    for (unsigned round = 0; round < rounds; round++) value = fold(value, key);
    values[thread_index()] = value;
}

extern "C" __global__ void mix(unsigned *to, const unsigned *from, unsigned key) {
    to[thread_index()] = fold(to[thread_index()], from[thread_index()] + key);
}

struct Padded {
    unsigned char small;
    double *out;
    short middle;
    double large;
};

extern "C" __global__ void unpack(char first, Padded padded, float last) {
    *padded.out = first + padded.small + padded.middle + padded.large + last;
}

struct Wide {
    unsigned words[3000];
};

extern "C" __global__ void pick(unsigned *out, Wide wide) { *out = wide.words[0] + wide.words[2999]; }

extern "C" __global__ void reverse(unsigned *values, unsigned n) {
    extern __shared__ unsigned shared[];
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) shared[i] = values[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) values[i] = shared[n - 1 - i];
}

extern "C" __global__ void __launch_bounds__(64) narrow() {}

extern "C" __global__ void store(unsigned *address) { *address = 1; }

extern "C" __global__ void count_down(unsigned *left, unsigned *flag) { *flag = --*left != 0; }

__device__ unsigned total = 5;
__constant__ unsigned weights[4];

extern "C" __global__ void weigh() { atomicAdd(&total, weights[threadIdx.x]); }

// Raises its own flag and gives the other a bounded time to rise.
extern "C" __global__ void meet(volatile unsigned *flags, unsigned own) {
    flags[own] = 1;
    for (unsigned tries = 0; tries < 2000000 && !flags[1 - own]; tries++) {}
    flags[2 + own] = flags[1 - own];
}

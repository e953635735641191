// The `launch` workload: `scale` alone, or all four kernels in turn for `varying`.

// One thread folds the launch into the hash. It sits in the first block, which retires long before
// the last, so the kernel is no slower for it. check.rs does the same on the host.
__device__ __forceinline__ void fold(unsigned long long *hash, unsigned kernel, unsigned scalar) {
    unsigned long long token = (unsigned long long)kernel << 32 | scalar;
    unsigned long long mixed = (*hash ^ token) * 0x9E3779B97F4A7C15ull + 1;
    *hash = mixed ^ (mixed >> 29);
}

#define KERNEL(name, number, value)                                                            \
    extern "C" __global__ void name(float *out, const float *in, unsigned long long *hash,     \
                                    unsigned count, unsigned scalar) {                         \
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;                                    \
        if (i < count) out[i] = value;                                                         \
        if (i == 0) fold(hash, number, scalar);                                                \
    }

KERNEL(scale, 0, 1.23f * in[i])
KERNEL(shift, 1, in[i] + (float)scalar)
KERNEL(mirror, 2, (float)scalar - in[i])
KERNEL(stretch, 3, (float)scalar * in[i])

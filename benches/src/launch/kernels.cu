// The `launch` workload: `scale` alone, or all four kernels in turn for `varying`.

// One thread folds the launch into the hash. check.rs does the same on the host.
__device__ __forceinline__ unsigned long long fold(unsigned long long hash, unsigned kernel,
                                                   unsigned scalar) {
    unsigned long long token = (unsigned long long)kernel << 32 | scalar;
    unsigned long long mixed = (hash ^ token) * 0x9E3779B97F4A7C15ull + 1;
    return mixed ^ (mixed >> 29);
}

// The hash is read first, so that its load overlaps the element's and the kernel is no slower.
#define KERNEL(name, number, value)                                                            \
    extern "C" __global__ void name(float *out, const float *in, unsigned long long *hash,     \
                                    unsigned count, unsigned scalar) {                         \
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;                                    \
        unsigned long long so_far = i == 0 ? *hash : 0;                                        \
        if (i < count) out[i] = value;                                                         \
        if (i == 0) *hash = fold(so_far, number, scalar);                                      \
    }

KERNEL(scale, 0, 1.23f * in[i])
KERNEL(shift, 1, in[i] + (float)scalar)
KERNEL(mirror, 2, (float)scalar - in[i])
KERNEL(stretch, 3, (float)scalar * in[i])

// rows += scale * vector, for each entry of a table that is passed by value.
// Every table size does the same arithmetic, so merging calls never changes a bit.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename T> struct Entry {
    T *rows;
    const T *vector;
    float scale;
    unsigned row_count;
};

template <typename T, int N> struct Table {
    Entry<T> entries[N];
};

// The grid is columns by entries by stripes of rows.
template <typename T> __device__ __forceinline__ void steer(Entry<T> entry, unsigned width) {
    unsigned column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= width) return;
    float direction = entry.vector[column];
#pragma unroll 1
    for (unsigned row = blockIdx.z; row < entry.row_count; row += gridDim.z) {
        T *cell = entry.rows + (size_t)row * width + column;
        *cell = T(__fmaf_rn(entry.scale, direction, float(*cell)));
    }
}

#define KERNEL(NAME, T, N)                                                              \
    extern "C" __global__ void steer_##NAME##_##N(const Table<T, N> table, unsigned width) { \
        steer(table.entries[N == 1 ? 0 : blockIdx.y], width);                           \
    }
#define KERNELS(NAME, T) KERNEL(NAME, T, 1) KERNEL(NAME, T, 8) KERNEL(NAME, T, 32) KERNEL(NAME, T, 128)

KERNELS(f32, float)
KERNELS(f16, __half)
KERNELS(bf16, __nv_bfloat16)

// nvcc: -arch=compute_90
#include "corpus.cuh"
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;
constexpr u32 ALL = ~0u;

KERNEL(shuffles) {
    OPERANDS(u32, word)
    put(__shfl_sync(ALL, a, c), __shfl_sync(ALL, c, b, 8), __shfl_up_sync(ALL, c, 3), __shfl_up_sync(ALL, c, a % 8, 4));
    put(__shfl_down_sync(ALL, c, 5), __shfl_down_sync(ALL, c, b % 32, 16), __shfl_xor_sync(ALL, c, 21), __shfl_xor_sync(ALL, c, 9, 8));
    put(__shfl_xor_sync(ALL, input.real[2], 1));
    ASM(r, "{ .reg .pred p; shfl.sync.up.b32 %0|p, %1, 7, 0x1000, -1; @!p mov.u32 %0, 0; }", "r"(c))
}

KERNEL(votes_and_matches) {
    OPERANDS(u32, word)
    int alike;
    put(__ballot_sync(ALL, c & 1), __all_sync(ALL, c % 29), __any_sync(ALL, c % 29 == 0), __uni_sync(ALL, c % 29 != 0));
    put(__match_any_sync(ALL, c % 5), __match_any_sync(ALL, input.wide[0]), __match_all_sync(ALL, c % 29 == 0, &alike));
    put(alike, __reduce_add_sync(ALL, c), __reduce_min_sync(ALL, int(c)), __reduce_max_sync(ALL, c));
    put(__reduce_and_sync(ALL, c | a), __reduce_or_sync(ALL, c & b), __reduce_xor_sync(ALL, c));
}

KERNEL(divergent_warps) {
    __shared__ u32 slots[256];
    OPERANDS(u32, word)
    u32 odd = __ballot_sync(ALL, c & 1), lane = threadIdx.x % 32;
    if (c & 1) {
        put(__shfl_sync(odd, a, __ffs(odd) - 1));
        slots[threadIdx.x] = a / (b | 1);
        __syncwarp();
    } else {
        put(__reduce_add_sync(~odd, b));
        slots[threadIdx.x] = in[a % 1024].word[2];
        __syncwarp();
    }
    put(slots[threadIdx.x ^ 5], __ballot_sync(lane < 16 ? 0xffff : 0xffff0000, b & 1));
    if (lane >= 20) return;
    put(__ballot_sync(ALL, 1), __shfl_sync(ALL, c, lane / 2));
}

KERNEL(block_scan) {
    __shared__ u32 sums[2][256];
    OPERANDS(u32, word)
    int side = 0;
    sums[0][threadIdx.x] = c;
    for (u32 step = 1; step < blockDim.x; step *= 2, side ^= 1) {
        __syncthreads();
        sums[side ^ 1][threadIdx.x] = sums[side][threadIdx.x] + (threadIdx.x >= step ? sums[side][threadIdx.x - step] : 0);
    }
    put(sums[side][threadIdx.x]);
}

KERNEL(bitonic_sort) {
    __shared__ float keys[1024];
    OPERANDS(float, tame)
    u32 own = threadIdx.x;
    keys[own] = a;
    for (u32 run = 2; run <= 1024; run *= 2) {
        for (u32 step = run / 2; step; step /= 2) {
            __syncthreads();
            u32 other = own ^ step;
            if (other > own && (keys[own] > keys[other]) == !(own & run)) {
                float key = keys[own];
                keys[own] = keys[other];
                keys[other] = key;
            }
        }
    }
    __syncthreads();
    put(keys[own]);
}

KERNEL(barrier_kinds) {
    __shared__ u32 parcels[128];
    OPERANDS(u32, word)
    put(__syncthreads_count(c & 1), __syncthreads_and(c % 301), __syncthreads_or(c % 301 == 0));
    if (threadIdx.x >= 128) {
        parcels[threadIdx.x - 128] = a;
        asm volatile("bar.arrive 1, 256;" ::: "memory");
        return;
    }
    asm volatile("bar.sync 1, 256;" ::: "memory");
    u32 parcel = parcels[127 - threadIdx.x];
    asm volatile("bar.sync 2, 128;" ::: "memory");
    parcels[threadIdx.x] = parcel + b;
    asm volatile("bar.sync 2, 128;" ::: "memory");
    put(parcel, parcels[c % 128]);
}

KERNEL(tiled_groups) {
    OPERANDS(u32, word)
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    put(tile.shfl(c, 3), cg::reduce(tile, c, cg::plus<u32>()), cg::reduce(tile, input.tame[0], cg::greater<float>()), tile.ballot(c & 2));
    auto team = cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), c % 3);
    put(team.size(), team.thread_rank(), team.shfl(a, 0));
}

KERNEL(grid_sync) {
    cg::grid_group grid = cg::this_grid();
    u32 own = thread_rank();
    u64 value = in[own].wide[2];
    for (int round = 0; round < 4; round++) {
        out[own] = value;
        grid.sync();
        value = value * 31 + out[(own * 37 + round + 300) % thread_count()];
        grid.sync();
    }
    out[own] = value;
}

// Only operations that commute share a cell, so the order in which threads come does not show.
KERNEL(global_atomics) {
    u32 width = thread_count(), own = thread_rank();
    u32 value = in[own].word[2];
    u64 wide = in[own].wide[2];
    auto cell = [&](int row) { return out + row * width + value % 61; };
    auto word = [&](int row) { return reinterpret_cast<u32 *>(cell(row)); };
    atomicAdd(word(0), value);
    atomicSub(word(1), value);
    atomicMin(reinterpret_cast<int *>(word(2)), int(value));
    atomicMax(word(3), value);
    atomicOr(word(4), 1 << own % 32);
    atomicXor(word(5), value);
    atomicInc(word(6), 6);
    atomicDec(word(7), 4);
    atomicAdd(cell(8), wide);
    atomicMin(reinterpret_cast<i64 *>(cell(9)), i64(wide));
    for (u32 seen = 0, expected = 1; seen != expected;) {
        expected = seen;
        seen = atomicCAS(word(10), expected, (expected | 1) * (value | 1));
    }
    u64 *mine = out + 11 * width + own;
    atomicExch(mine, wide);
    mine[width] = atomicAnd(mine, in[own].wide[0]);
    mine[2 * width] = atomicCAS(reinterpret_cast<u16 *>(mine), u16(wide), u16(value));
}

KERNEL(shared_histogram) {
    __shared__ u32 bins[64];
    if (threadIdx.x < 64) bins[threadIdx.x] = 0;
    __syncthreads();
    const unsigned char *bytes = reinterpret_cast<const unsigned char *>(in);
    for (u32 i = thread_rank(); i < 1024 * sizeof(Input); i += thread_count()) atomicAdd(&bins[bytes[i] / 4], 1);
    __syncthreads();
    if (threadIdx.x < 64) atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

// Every thread takes the same lock, so lanes wait for their own warp.
KERNEL(spin_lock) {
    u32 *lock = reinterpret_cast<u32 *>(out);
    volatile u64 *total = out + 1;
    while (atomicCAS(lock, 0, 1)) __nanosleep(20);
    __threadfence();
    *total = *total + in[thread_rank()].wide[2];
    __threadfence();
    atomicExch(lock, 0);
}

// One addition a cell at a time: the rounding is under test, and not the order.
KERNEL(float_atomics_alone) {
    __shared__ float shared[256];
    OPERANDS(float, single)
    float *single = reinterpret_cast<float *>(put.cell);
    __half2 *halves = reinterpret_cast<__half2 *>(put.cell + put.width);
    __nv_bfloat16 *bfloat = reinterpret_cast<__nv_bfloat16 *>(put.cell + 2 * put.width);
    double *real = reinterpret_cast<double *>(put.cell + 3 * put.width);
    shared[threadIdx.x] = a;
    for (int i = 0; i < 2; i++) {
        atomicAdd(single, input.single[i]);
        atomicAdd(halves, reinterpret_cast<const __half2 &>(input.halves[i]));
        atomicAdd(bfloat, __ushort_as_bfloat16(input.bfloats[i]));
        atomicAdd(real, input.tame[i] / 3.0);
    }
    atomicAdd(&shared[threadIdx.x], b);
    put.cell[4 * put.width] = __float_as_uint(shared[threadIdx.x]);
}

KERNEL(float_atomics_contended) {
    for (u32 i = thread_rank(); i < 1024; i += thread_count()) {
        atomicAdd(reinterpret_cast<float *>(out + in[i].word[2] % 16), fabsf(in[i].tame[0]));
    }
}

#include "corpus.cuh"

KERNEL(vector_accesses) {
    __shared__ uint4 tile[256];
    OPERANDS(u32, word)
    uint4 quad = reinterpret_cast<const uint4 *>(in)[a % 4096];
    double2 pair = __ldg(reinterpret_cast<const double2 *>(&input) + 2);
    short4 shorts = reinterpret_cast<const short4 *>(in)[b % 4096];
    char4 chars = reinterpret_cast<const char4 *>(in)[c % 4096];
    tile[threadIdx.x] = quad;
    __syncthreads();
    uint4 other = tile[255 - threadIdx.x];
    put(other.x, other.y, other.z, other.w, pair.x, shorts.x, shorts.y + shorts.z * shorts.w, chars.x, chars.y * chars.z - chars.w);
    reinterpret_cast<ulonglong2 *>(out + 9 * put.width)[thread_rank()] = {a, input.wide[0]};
    reinterpret_cast<uchar4 *>(out + 11 * put.width)[thread_rank()] = make_uchar4(a, b, c, a >> 8);
}

KERNEL(narrow_accesses) {
    OPERANDS(u32, word)
    const char *bytes = reinterpret_cast<const char *>(in) + a % 4096 * 4;
    ASM(l, "ld.s8 %0, [%1+1];", "l"(bytes)) ASM(r, "ld.u8 %0, [%1+3];", "l"(bytes)) ASM(h, "ld.s8 %0, [%1];", "l"(bytes))
    ASM(l, "ld.s16 %0, [%1+2];", "l"(bytes)) ASM(r, "ld.u16 %0, [%1];", "l"(bytes))
    ASM(l, "ld.s32 %0, [%1];", "l"(bytes)) ASM(l, "ld.u32 %0, [%1];", "l"(bytes))
    put(__ldcg(&input.word[1]), __ldcs(&input.wide[1]), in[5].word[2]);
    reinterpret_cast<char *>(put.cell)[b % 8] = a;
    reinterpret_cast<short *>(put.cell + put.width)[c % 4] = a;
}

KERNEL(local_insertion_sort) {
    Rows put(out);
    u32 values[24];
    int count = 1 + thread_rank() % 24;
    for (int i = 0; i < count; i++) {
        u32 value = in[(thread_rank() + 37 * i) % 1024].word[2];
        int at = i;
        for (; at > 0 && values[at - 1] > value; at--) values[at] = values[at - 1];
        values[at] = value;
    }
    put(values[0], values[count / 2], values[count - 1]);
}

struct Station { short code; double weight; const char *name; };
__constant__ float filter[2][3] = {{0.25f, 0.5f, 0.25f}, {-1, 0, 1}};
__device__ Station stations[3] = {{-7, 1.5, "north"}, {300, -2.25, "south"}};
__device__ int primes[8] = {2, 3, 5, 7, 11, 13};
__device__ int *third_prime = &primes[2];
__device__ u32 mailboxes[1024];

KERNEL(module_variables) {
    OPERANDS(u32, word)
    const Station &station = stations[c % 3];
    put(filter[a % 2][b % 3], station.code, station.weight, station.name ? station.name[a % 6] : 0, third_prime[c % 6]);
    put(mailboxes[thread_rank()]);
    mailboxes[thread_rank()] = a;
    __syncthreads();
    put(mailboxes[thread_rank() ^ 77]);
}

__device__ __noinline__ u32 bump(u32 *anywhere, u32 by) {
    u32 space = __isShared(anywhere) + 2 * __isLocal(anywhere) + 4 * __isGlobal(anywhere);
    *anywhere += by;
    return space;
}

KERNEL(generic_pointers) {
    __shared__ u32 shared[256];
    OPERANDS(u32, word)
    u32 local[2] = {a, b};
    shared[threadIdx.x] = b;
    u32 *choices[] = {&shared[threadIdx.x], &local[a % 2], reinterpret_cast<u32 *>(put.cell + 4 * put.width)};
    put(bump(choices[c % 3], c));
    put(shared[threadIdx.x], local[0], local[1]);
}

extern __shared__ u32 dynamic[];

__device__ __noinline__ u32 rotate_through_shared(u32 value) {
    __shared__ u32 ring[256];
    ring[threadIdx.x] = value;
    __syncthreads();
    return ring[(threadIdx.x + 1) % 256];
}

// Uses 64 KiB of dynamic shared memory beside static arrays.
KERNEL(dynamic_shared) {
    __shared__ char tags[5];
    OPERANDS(u32, word)
    if (threadIdx.x < 5) tags[threadIdx.x] = c;
    for (int row = 0; row < 64; row++) dynamic[row * 256 + threadIdx.x] = a * row + c;
    u32 neighbour = rotate_through_shared(b), size;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
    put(dynamic[threadIdx.x * 64 + c % 64], tags[a % 5], neighbour, size);
}

// With the two pointers, this is the most that a kernel can be passed.
struct Blob { short head[2]; u32 words[8186]; };

__device__ __noinline__ u32 blob_word(const Blob &blob, u32 index) { return blob.words[index]; }

extern "C" __global__ void largest_parameters(const Input *in, u64 *out, const __grid_constant__ Blob blob) {
    OPERANDS(u32, word)
    put(blob.head[1], blob.words[8185], blob.words[c % 8186], blob_word(blob, a % 8186));
}

extern "C" __global__ void __launch_bounds__(256, 2) tiled_matrix_product(const Input *in, u64 *out) {
    __shared__ float left[16][16], right[16][17];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int tile = 0; tile < 32; tile += 16) {
        left[y][x] = in[row * 32 + tile + x].tame[0];
        right[y][x] = in[(tile + y) * 32 + column].tame[1];
        __syncthreads();
        for (int i = 0; i < 16; i++) sum += left[y][i] * right[i][x];
        __syncthreads();
    }
    Rows put(out);
    put(sum);
}

KERNEL(jacobi_stencil) {
    __shared__ double field[16][16];
    int x = threadIdx.x, y = threadIdx.y;
    double value = in[thread_rank()].tame[0];
    for (int sweep = 0; sweep < 20; sweep++) {
        field[y][x] = value;
        __syncthreads();
        if (x % 15 && y % 15) value = (field[y][x - 1] + field[y][x + 1] + field[y - 1][x] + field[y + 1][x]) / 4;
        __syncthreads();
    }
    Rows put(out);
    put(value);
}

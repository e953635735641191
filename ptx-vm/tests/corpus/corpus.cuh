// What every kernel of the conformance corpus shares. `tests/vm/cases.rs` fills the inputs.
#pragma once

typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

// Three operands of each kind. In the first EDGES * EDGES inputs, operands 0 and 1 go through
// every pair of edge values; the rest are random.
struct Input {
    u64 wide[3];
    double real[3];
    u32 word[3];
    float single[3];
    float tame[3];  // From -8 to 8.
    u32 halves[3];
    u32 bfloats[3];
    u32 padding;
};
constexpr int EDGES = 24;

#define KERNEL(name) extern "C" __global__ void name(const Input *in, u64 *out)
#define INLINE __device__ __forceinline__

INLINE u32 thread_rank() {
    u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    return ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

INLINE u32 thread_count() {
    return gridDim.x * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z;
}

// For kernels of few threads: each edge value once, then random ones.
INLINE const Input &sample(const Input *in) {
    u32 rank = thread_rank();
    return in[rank < EDGES ? rank * (EDGES + 1) : EDGES * EDGES + rank];
}

// The output is a table with a column for each thread. Each call fills the thread's next row.
struct Rows {
    u64 *cell;
    u32 width;

    INLINE Rows(u64 *out) : cell(out + thread_rank()), width(thread_count()) {}
    INLINE void operator()(u64 value) { *cell = value; cell += width; }
    INLINE void operator()(i64 value) { (*this)(u64(value)); }
    INLINE void operator()(u32 value) { (*this)(u64(value)); }
    INLINE void operator()(int value) { (*this)(u32(value)); }
    INLINE void operator()(float value) { (*this)(__float_as_uint(value)); }
    // Which NaN an f64 instruction passes on depends on how the driver orders its operands.
    INLINE void operator()(double value) { (*this)(value != value ? -1ll : __double_as_longlong(value)); }

    template <class First, class Second, class... Rest>
    INLINE void operator()(First first, Second second, Rest... rest) {
        (*this)(first);
        (*this)(second, rest...);
    }
};

// One row from one instruction. `to` and `from` are constraint letters of inline assembly.
typedef u16 type_h;
typedef u32 type_r;
typedef u64 type_l;
typedef float type_f;
typedef double type_d;
#define ASM(to, text, ...) { type_##to result; asm volatile(text : "=" #to(result) : __VA_ARGS__); put(result); }
#define OP1(op, to, from, a) ASM(to, op " %0, %1;", #from(a))
#define OP2(op, to, from, a, b) ASM(to, op " %0, %1, %2;", #from(a), #from(b))
#define OP3(op, to, from, a, b, c) ASM(to, op " %0, %1, %2, %3;", #from(a), #from(b), #from(c))
#define TEST(op, from, a, b) ASM(r, "{ .reg .pred p; " op " p, %1, %2; selp.u32 %0, 1, 0, p; }", #from(a), #from(b))
#define ROUNDED(OP, op, type, ...) \
    OP(op ".rn" type, __VA_ARGS__) OP(op ".rz" type, __VA_ARGS__) OP(op ".rm" type, __VA_ARGS__) OP(op ".rp" type, __VA_ARGS__)
#define WHOLE(type, ...) \
    OP1("cvt.rni" type, __VA_ARGS__) OP1("cvt.rzi" type, __VA_ARGS__) OP1("cvt.rmi" type, __VA_ARGS__) OP1("cvt.rpi" type, __VA_ARGS__)

// Declares `put`, the thread's `input`, and its operands `a`, `b` and `c` of one kind.
#define OPERANDS_OF(source, type, kind) \
    Rows put(out); \
    const Input &input = source; \
    [[maybe_unused]] type a = input.kind[0], b = input.kind[1], c = input.kind[2];
#define OPERANDS(type, kind) OPERANDS_OF(in[thread_rank()], type, kind)
#define SAMPLES(type, kind) OPERANDS_OF(sample(in), type, kind)

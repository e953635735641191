// nvcc: -arch=compute_90
#include "corpus.cuh"
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define ARITHMETIC(type, letter) \
    OP2("add.rn" type, letter, letter, a, b) OP2("sub.rn" type, letter, letter, a, b) OP2("mul.rn" type, letter, letter, a, b) \
    OP3("fma.rn" type, letter, letter, a, b, c) OP3("fma.rn.relu" type, letter, letter, a, b, c) \
    OP2("min" type, letter, letter, a, b) OP2("max" type, letter, letter, a, b) OP2("max.NaN" type, letter, letter, a, b) \
    OP1("abs" type, letter, letter, a) OP1("neg" type, letter, letter, a)
#define PAIR_TEST(op) \
    ASM(r, "{ .reg .pred p, q; " op " p|q, %1, %2; selp.u32 %0, 1, 0, p; @q add.u32 %0, %0, 2; }", "r"(a), "r"(b))

KERNEL(f16_arithmetic) {
    OPERANDS(u16, halves)
    ARITHMETIC(".f16", h)
    OP2("add.sat.f16", h, h, a, b) OP2("mul.ftz.f16", h, h, a, b) OP2("set.lt.f16.f16", h, h, a, b)
    TEST("setp.le.f16", h, a, b) TEST("setp.neu.f16", h, a, b)
}

KERNEL(f16x2_arithmetic) {
    OPERANDS(u32, halves)
    ARITHMETIC(".f16x2", r)
    OP3("fma.rn.sat.f16x2", r, r, a, b, c) OP2("set.ge.f16x2.f16x2", r, r, a, b) OP2("set.eq.u32.f16x2", r, r, a, b)
    PAIR_TEST("setp.gt.f16x2")
}

KERNEL(bf16_arithmetic) {
    OPERANDS(u16, bfloats)
    ARITHMETIC(".bf16", h)
    TEST("setp.lt.bf16", h, a, b)
}

KERNEL(bf16x2_arithmetic) {
    OPERANDS(u32, bfloats)
    ARITHMETIC(".bf16x2", r)
    OP2("set.ne.bf16x2.bf16x2", r, r, a, b) PAIR_TEST("setp.geu.bf16x2")
}

KERNEL(half_conversions) {
    OPERANDS(float, single)
    u16 half = input.halves[0], bfloat = input.bfloats[0];
    ROUNDED(OP1, "cvt", ".f16.f32", h, f, a) ROUNDED(OP1, "cvt", ".bf16.f32", h, f, a)
    ROUNDED(OP1, "cvt", ".f16.s32", h, r, input.word[0]) WHOLE(".s32.f16", r, h, half) WHOLE(".f16.f16", h, h, half)
    OP1("cvt.f32.f16", f, h, half) OP1("cvt.f32.bf16", f, h, bfloat) OP1("cvt.f64.f16", d, h, half)
    OP1("cvt.rn.f16.f64", h, d, input.real[0]) OP1("cvt.rn.bf16.f64", h, d, input.real[0])
    OP1("cvt.rn.bf16.u32", h, r, input.word[0]) OP1("cvt.rzi.s32.bf16", r, h, bfloat)
    OP2("cvt.rn.f16x2.f32", r, f, a, b) OP2("cvt.rn.bf16x2.f32", r, f, a, b) OP2("cvt.rn.relu.f16x2.f32", r, f, a, b)
    OP2("min.NaN.f32", f, f, a, b)
}

KERNEL(half_math) {
    SAMPLES(float, tame)
    __half h = a, g = b;
    __half results[] = {hexp(h), hlog(__habs(h)), hsqrt(__habs(h)), hrcp(h), hsin(h), htanh(h), h / g, h2exp2({h, g}).y};
    for (__half result : results) put(float(result));
}

KERNEL(bfloat_math) {
    SAMPLES(float, tame)
    __nv_bfloat16 h = a, g = b;
    __nv_bfloat16 results[] = {hexp(h), hlog2(__habs(h)), hrsqrt(__habs(h)), htanh(h), h / g};
    for (__nv_bfloat16 result : results) put(float(result));
}

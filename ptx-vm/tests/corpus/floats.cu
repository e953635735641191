#include "corpus.cuh"

KERNEL(f32_arithmetic) {
    OPERANDS(float, single)
    put(a + b, a - b, a * b, a / b, fmaf(a, b, c), 1 / a, sqrtf(a), fminf(a, b), fmaxf(a, b), copysignf(a, b));
    put(fabsf(a), -a, __saturatef(a), fmaf(a, b, -__fmul_rn(a, b)));
    OP2("add.sat.f32", f, f, a, b) OP3("fma.rn.sat.f32", f, f, a, b, c)
}

#define EVERY_ROUNDING(type, letter) \
    ROUNDED(OP2, "add", type, letter, letter, a, b) ROUNDED(OP2, "sub", type, letter, letter, a, b) \
    ROUNDED(OP2, "mul", type, letter, letter, a, b) ROUNDED(OP2, "div", type, letter, letter, a, b) \
    ROUNDED(OP3, "fma", type, letter, letter, a, b, c) \
    ROUNDED(OP1, "rcp", type, letter, letter, a) ROUNDED(OP1, "sqrt", type, letter, letter, a)

KERNEL(f32_roundings) {
    OPERANDS(float, single)
    EVERY_ROUNDING(".f32", f)
}

KERNEL(f32_flush_to_zero) {
    OPERANDS(float, single)
    OP2("add.rn.ftz.f32", f, f, a, b) OP2("mul.rn.ftz.f32", f, f, a, b) OP3("fma.rn.ftz.f32", f, f, a, b, c)
    OP2("div.rn.ftz.f32", f, f, a, b) OP1("sqrt.rn.ftz.f32", f, f, a) OP2("min.ftz.f32", f, f, a, b)
    OP1("abs.ftz.f32", f, f, a) OP1("neg.ftz.f32", f, f, a) TEST("setp.lt.ftz.f32", f, a, b)
    OP1("cvt.rpi.ftz.s32.f32", r, f, a) OP1("cvt.ftz.f64.f32", d, f, a) OP1("cvt.rn.ftz.f32.f64", f, d, input.real[0])
}

KERNEL(f64_arithmetic) {
    OPERANDS(double, real)
    put(a + b, a - b, a * b, a / b, fma(a, b, c), 1 / a, sqrt(a), fmin(a, b), fmax(a, b), copysign(a, b), fabs(a), -a);
}

KERNEL(f64_roundings) {
    OPERANDS(double, real)
    EVERY_ROUNDING(".f64", d)
}

#define EVERY_COMPARISON(type, letter, a, b) \
    TEST("setp.eq" type, letter, a, b) TEST("setp.ne" type, letter, a, b) TEST("setp.lt" type, letter, a, b) \
    TEST("setp.le" type, letter, a, b) TEST("setp.gt" type, letter, a, b) TEST("setp.ge" type, letter, a, b) \
    TEST("setp.equ" type, letter, a, b) TEST("setp.neu" type, letter, a, b) TEST("setp.ltu" type, letter, a, b) \
    TEST("setp.leu" type, letter, a, b) TEST("setp.gtu" type, letter, a, b) TEST("setp.geu" type, letter, a, b) \
    TEST("setp.num" type, letter, a, b) TEST("setp.nan" type, letter, a, b)
#define CLASS(op, letter, a) ASM(r, "{ .reg .pred p; testp." op " p, %1; selp.u32 %0, 1, 0, p; }", #letter(a))

KERNEL(float_comparisons) {
    OPERANDS(float, single)
    double x = input.real[0], y = input.real[1];
    EVERY_COMPARISON(".f32", f, a, b)
    EVERY_COMPARISON(".f64", d, x, y)
    CLASS("finite.f32", f, a) CLASS("infinite.f32", f, a) CLASS("number.f32", f, a)
    CLASS("notanumber.f64", d, x) CLASS("normal.f64", d, x) CLASS("subnormal.f32", f, a)
    OP2("set.le.f32.f32", f, f, a, b) OP3("slct.f32.f32", f, f, c, b, a)
}

KERNEL(float_to_integer) {
    OPERANDS(float, single)
    double x = input.real[0];
    WHOLE(".s32.f32", r, f, a) WHOLE(".u32.f32", r, f, a) WHOLE(".s64.f32", l, f, a) WHOLE(".u64.f32", l, f, a)
    WHOLE(".s32.f64", r, d, x) WHOLE(".u32.f64", r, d, x) WHOLE(".s64.f64", l, d, x) WHOLE(".u64.f64", l, d, x)
    OP1("cvt.rzi.s16.f32", h, f, a) OP1("cvt.rzi.u16.f32", h, f, a) OP1("cvt.rni.u8.f32", r, f, a)
}

KERNEL(integer_to_float) {
    OPERANDS(u32, word)
    u64 x = input.wide[0];
    ROUNDED(OP1, "cvt", ".f32.s32", f, r, a) ROUNDED(OP1, "cvt", ".f32.u32", f, r, a)
    ROUNDED(OP1, "cvt", ".f32.s64", f, l, x) ROUNDED(OP1, "cvt", ".f32.u64", f, l, x)
    ROUNDED(OP1, "cvt", ".f64.s64", d, l, x) ROUNDED(OP1, "cvt", ".f64.u64", d, l, x)
    put(double(a), double(int(a)), float(short(a)), float((unsigned char)a));
}

KERNEL(float_to_float) {
    OPERANDS(float, single)
    double x = input.real[0];
    put(double(a));
    ROUNDED(OP1, "cvt", ".f32.f64", f, d, x)
    WHOLE(".f32.f32", f, f, a) WHOLE(".f64.f64", d, d, x)
}

// nvcc leaves these as a multiplication and a subtraction, and the driver fuses the two.
KERNEL(contraction) {
    Rows put(out);
    const float *t = in[thread_rank()].tame;
    put(t[0] * t[1] - t[2]);
    put(t[0] - t[1] * t[2]);
    put(t[0] * t[0] - t[1] * t[1]);
    put(double(t[0]) / 3 * t[1] - t[2]);
}

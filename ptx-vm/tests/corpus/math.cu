#include "corpus.cuh"

KERNEL(approximate_instructions) {
    SAMPLES(float, single)
    OP1("ex2.approx.f32", f, f, a) OP1("ex2.approx.ftz.f32", f, f, a) OP1("rcp.approx.f32", f, f, a)
    OP1("rsqrt.approx.f32", f, f, a) OP1("sqrt.approx.ftz.f32", f, f, a)
    OP2("div.approx.f32", f, f, input.tame[0], a) OP2("div.full.f32", f, f, input.tame[0], a)
}

// PTX bounds the absolute error of these, and not the relative one.
KERNEL(approximate_near_zero) {
    SAMPLES(float, tame)
    put(__sinf(a), __cosf(a), __log2f(input.single[0]));
    OP1("tanh.approx.f32", f, f, a)
}

KERNEL(approximate_f64_seeds) {
    SAMPLES(double, real)
    OP1("rcp.approx.ftz.f64", d, d, a) OP1("rsqrt.approx.ftz.f64", d, d, a)
}

KERNEL(f32_math) {
    SAMPLES(float, single)
    float t = input.tame[0];
    put(expf(a), logf(a), powf(fabsf(a), t), tanhf(t), erff(t), atan2f(a, t), cbrtf(a), hypotf(a, t), asinf(t / 8), log1pf(a));
}

// Large arguments take the slow reduction, which uses local memory and carry chains.
KERNEL(f32_trigonometry) {
    OPERANDS(float, single)
    put(sinf(a), cosf(input.tame[0]), sinpif(a));
}

KERNEL(f64_math) {
    SAMPLES(double, real)
    double t = input.tame[0];
    put(exp(t), log(a), sin(a), pow(fabs(t), t), atan(a), rsqrt(a));
}

KERNEL(exact_math) {
    OPERANDS(float, single)
    double x = input.real[0];
    int exponent;
    put(roundf(a), llroundf(input.tame[0]), fmodf(a, b), fdimf(a, b), nextafterf(a, b), ldexpf(a, input.word[0] % 64 - 32));
    put(round(x), frexp(x, &exponent), ilogb(x), fmod(x, input.real[1]));
    put(exponent);
}

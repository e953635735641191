#include "corpus.cuh"

KERNEL(int32_arithmetic) {
    OPERANDS(u32, word)
    put(a + b, a - b, a * b, a * b + c, -a, min(a, b), max(a, b), min(int(a), int(b)), max(int(a), int(b)));
    put(__umulhi(a, b), __mulhi(a, b), u64(a) * b, i64(int(a)) * int(b), u64(a) * 8, i64(int(a)) * 16);
    put(__mul24(a, b), __umul24(a, b), __sad(a, b, c), __usad(a, b, c), __hadd(int(a), int(b)), __urhadd(a, b));
    OP1("abs.s32", r, r, a) OP2("add.sat.s32", r, r, a, b) OP2("sub.sat.s32", r, r, a, b)
    OP3("mad.hi.u32", r, r, a, b, c) OP3("mad.hi.s32", r, r, a, b, c) OP2("mul24.hi.s32", r, r, a, b)
    OP3("mad24.lo.u32", r, r, a, b, c)
    ASM(l, "mad.wide.s32 %0, %1, %2, %3;", "r"(a), "r"(b), "l"(input.wide[0]))
}

KERNEL(int64_arithmetic) {
    OPERANDS(u64, wide)
    put(a + b, a - b, a * b, a * b + c, -a, min(a, b), max(a, b), min(i64(a), i64(b)), max(i64(a), i64(b)));
    put(__umul64hi(a, b), __mul64hi(a, b), a & b, a | b, a ^ b, ~a, a << 13, a >> 45, i64(a) >> 7);
    put(__popcll(a), __clzll(a), __ffsll(a), __brevll(a));
    OP1("abs.s64", l, l, a)
}

KERNEL(int16_arithmetic) {
    OPERANDS(u16, word)
    OP2("add.s16", h, h, a, b) OP2("sub.s16", h, h, a, b) OP2("mul.lo.s16", h, h, a, b)
    OP2("mul.hi.s16", h, h, a, b) OP2("mul.hi.u16", h, h, a, b) OP3("mad.lo.s16", h, h, a, b, c)
    OP2("mul.wide.s16", r, h, a, b) OP2("mul.wide.u16", r, h, a, b)
    OP2("min.s16", h, h, a, b) OP2("max.u16", h, h, a, b) OP1("neg.s16", h, h, a) OP1("abs.s16", h, h, a)
    OP1("not.b16", h, h, a) OP1("cnot.b16", h, h, a) OP2("xor.b16", h, h, a, b)
    ASM(h, "shr.s16 %0, %1, 3;", "h"(a)) ASM(h, "shr.u16 %0, %1, 3;", "h"(a)) ASM(h, "shl.b16 %0, %1, 5;", "h"(a))
    TEST("setp.lt.s16", h, a, b) TEST("setp.ge.u16", h, a, b) TEST("setp.eq.b16", h, a, b)
}

KERNEL(division) {
    OPERANDS(u32, word)
    // PTX leaves the result of a zero divisor open.
    b += b == 0;
    u64 x = input.wide[0], y = input.wide[1] + (input.wide[1] == 0);
    u16 p = a, q = u16(b) + (u16(b) == 0);
    OP2("div.u32", r, r, a, b) OP2("div.s32", r, r, a, b) OP2("rem.u32", r, r, a, b) OP2("rem.s32", r, r, a, b)
    OP2("div.u64", l, l, x, y) OP2("div.s64", l, l, x, y) OP2("rem.u64", l, l, x, y) OP2("rem.s64", l, l, x, y)
    OP2("div.u16", h, h, p, q) OP2("rem.s16", h, h, p, q)
    put(a / 7, int(a) / 10, a % 1000, int(a) % 16, x / 1000003, i64(x) % 12);
}

KERNEL(shifts) {
    OPERANDS(u32, word)
    u32 count = b % 80;
    OP2("shl.b32", r, r, a, count) OP2("shr.u32", r, r, a, count) OP2("shr.s32", r, r, a, count)
    ASM(l, "shl.b64 %0, %1, %2;", "l"(input.wide[0]), "r"(count))
    ASM(l, "shr.u64 %0, %1, %2;", "l"(input.wide[0]), "r"(count))
    ASM(l, "shr.s64 %0, %1, %2;", "l"(input.wide[0]), "r"(count))
    put(__funnelshift_l(a, c, count), __funnelshift_lc(a, c, count), __funnelshift_r(a, c, count), __funnelshift_rc(a, c, count));
    put(a << 5 | a >> 27, input.wide[0] << 23 | input.wide[0] >> 41);
}

KERNEL(bit_fields) {
    OPERANDS(u32, word)
    u32 start = b % 40, len = c % 40;
    u64 wide = input.wide[0];
    put(__popc(a), __clz(a), __ffs(a), __brev(a), __byte_perm(a, c, b), __fns(a, b % 32, int(c % 9) - 4));
    OP1("bfind.u32", r, r, a) OP1("bfind.s32", r, r, a) OP1("bfind.shiftamt.u32", r, r, a) OP1("bfind.s64", r, l, wide)
    OP3("bfe.u32", r, r, a, start, len) OP3("bfe.s32", r, r, a, start, len) OP3("prmt.b32", r, r, a, c, b)
    ASM(l, "bfe.s64 %0, %1, %2, %3;", "l"(wide), "r"(start), "r"(len))
    ASM(r, "bfi.b32 %0, %1, %2, %3, %4;", "r"(a), "r"(c), "r"(start), "r"(len))
    ASM(l, "bfi.b64 %0, %1, %2, %3, %4;", "l"(wide), "l"(input.wide[2]), "r"(start), "r"(len))
    ASM(r, "lop3.b32 %0, %1, %2, %3, 0xb4;", "r"(a), "r"(b), "r"(c))
    OP2("bmsk.clamp.b32", r, r, start, len) OP2("bmsk.wrap.b32", r, r, start, len)
    OP2("szext.clamp.s32", r, r, a, len) OP2("szext.wrap.u32", r, r, a, len)
}

KERNEL(carry_chains) {
    OPERANDS(u64, wide)
    typedef unsigned __int128 u128;
    u128 x = u128(a) << 64 | b, y = u128(c) << 64 | a;
    u128 results[] = {x + y, x - y, x * y, x / (c | 1)};
    for (u128 result : results) put(u64(result), u64(result >> 64));
    u32 p = input.word[0], q = input.word[1], r = input.word[2], low, middle, high;
    asm("mad.lo.cc.u32 %0, %3, %4, %5; madc.hi.cc.u32 %1, %3, %4, %5; addc.u32 %2, 0, 0;"
        : "=&r"(low), "=&r"(middle), "=r"(high) : "r"(p), "r"(q), "r"(r));
    put(low, middle, high);
    asm("sub.cc.u32 %0, %3, %4; subc.cc.u32 %1, %4, %5; subc.u32 %2, 0, 0;"
        : "=&r"(low), "=&r"(middle), "=r"(high) : "r"(p), "r"(q), "r"(r));
    put(low, middle, high);
}

KERNEL(dot_products) {
    OPERANDS(u32, word)
    put(__dp4a(a, b, c), __dp4a(int(a), int(b), int(c)), __dp2a_lo(a, b, c), __dp2a_hi(int(a), int(b), int(c)));
    OP3("dp4a.u32.s32", r, r, a, b, c) OP3("dp2a.lo.s32.u32", r, r, a, b, c)
}

KERNEL(integer_conversions) {
    OPERANDS(u32, word)
    u64 wide = input.wide[0];
    OP1("cvt.s32.s8", r, r, a) OP1("cvt.s32.s16", r, r, a) OP1("cvt.u32.u8", r, r, a) OP1("cvt.u32.u16", r, r, a)
    OP1("cvt.s64.s32", l, r, a) OP1("cvt.u64.u32", l, r, a) OP1("cvt.s64.s8", l, l, wide) OP1("cvt.s64.s32", l, l, wide)
    OP1("cvt.u32.u64", r, l, wide) OP1("cvt.u16.u64", h, l, wide) OP1("cvt.u16.u32", h, r, a) OP1("cvt.s16.s8", h, h, u16(a))
    OP1("cvt.sat.u8.s32", r, r, a) OP1("cvt.sat.s8.s32", r, r, a) OP1("cvt.sat.s16.u32", h, r, a)
    OP1("cvt.sat.u32.s32", r, r, a) OP1("cvt.sat.s32.s64", r, l, wide) OP1("cvt.sat.u32.u64", r, l, wide)
    ASM(l, "mov.b64 %0, {%1, %2, %2, %1};", "h"(u16(a)), "h"(u16(b)))
    ASM(h, "{ .reg .b16 t<3>; mov.b64 {t0, t1, %0, t2}, %1; }", "l"(wide))
}

KERNEL(integer_comparisons) {
    OPERANDS(u32, word)
    u64 x = input.wide[0], y = input.wide[1];
    TEST("setp.eq.s32", r, a, b) TEST("setp.ne.s32", r, a, b) TEST("setp.lt.s32", r, a, b) TEST("setp.le.s32", r, a, b)
    TEST("setp.gt.u32", r, a, b) TEST("setp.ge.u32", r, a, b) TEST("setp.lo.u32", r, a, b) TEST("setp.hs.u32", r, a, b)
    TEST("setp.lt.s64", l, x, y) TEST("setp.le.u64", l, x, y) TEST("setp.ne.b64", l, x, y)
    OP2("set.lt.u32.s32", r, r, a, b) OP2("set.gt.f32.u32", f, r, a, b) OP3("slct.b32.s32", r, r, a, b, c)
    ASM(r, "{ .reg .pred p, q, s; setp.gt.s32 s, %3, 0; setp.lt.and.s32 p|q, %1, %2, !s; selp.u32 %0, 1, 0, p; @q add.u32 %0, %0, 2; }",
        "r"(a), "r"(b), "r"(c))
    put((a < b) ^ (x > y) ? x : y);
}

#include "corpus.cuh"

KERNEL(collatz) {
    OPERANDS(u32, word)
    u64 value = c % 100000 + 1, peak = 0;
    int steps = 0;
    for (; value != 1; steps++) {
        value = value % 2 ? 3 * value + 1 : value / 2;
        if (value < peak) continue;
        peak = value;
        if (peak > 5000000) break;
    }
    put(steps, peak);
}

KERNEL(mandelbrot) {
    OPERANDS(float, tame)
    float x = 0, y = 0;
    int steps = 0;
    for (; steps < 200 && fmaf(x, x, y * y) < 4; steps++) {
        float next = fmaf(x, x, fmaf(-y, y, a / 8));
        y = fmaf(2 * x, y, b / 8);
        x = next;
    }
    put(steps, x, y);
}

KERNEL(state_machine) {
    OPERANDS(u32, word)
    for (int step = 0; step < 12; step++, c = c * 5 + 1) {
        switch (c >> 4 & 15) {
            case 0: a += b; break;
            case 1: a ^= in[a % 1024].word[0]; break;
            case 2: b = a / (b | 1);
            case 3: b -= 17; break;
            case 4: while (a % 4 == 1) a /= 4; break;
            case 5: a = __brev(a); break;
            case 6: b = in[b % 1024].word[1]; break;
            case 7: a *= b | 3; break;
            case 8: b = __popc(a); break;
            case 9: if (a > b) goto done; break;
            case 10: a = in[c % 1024].word[2]; break;
            case 11: b %= a | 1; break;
            default: a++;
        }
    }
done:
    put(a, b, c);
}

__device__ __noinline__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ u32 descend(u32 *trail, int depth);
__device__ __noinline__ u32 turn(u32 *trail, int depth) { return depth % 2 ? descend(trail, depth) + 1 : descend(trail + 1, depth) * 3; }
__device__ __noinline__ u32 descend(u32 *trail, int depth) {
    u32 own[2] = {*trail * 7, *trail + depth};
    return depth ? turn(own, depth - 1) ^ own[*trail % 2] : *trail;
}

KERNEL(recursion) {
    OPERANDS(u32, word)
    put(fibonacci(c % 9), descend(&a, b % 5));
}

__device__ __noinline__ int twice(int x) { return 2 * u32(x); }
__device__ __noinline__ int halve(int x) { return x / 2; }
__device__ __noinline__ int flip(int x) { return ~x; }
__device__ int (*operations[3])(int) = {twice, halve, flip};

struct Shape { __device__ virtual float area() const = 0; };
struct Square : Shape { float side; __device__ float area() const override { return side * side; } };
struct Disc : Shape { float radius; __device__ float area() const override { return 3.14f * radius * radius; } };
__device__ __noinline__ float area_of(const Shape &shape) { return shape.area(); }

KERNEL(indirect_calls) {
    OPERANDS(u32, word)
    Square square;
    Disc disc;
    square.side = disc.radius = input.tame[0];
    put(operations[c % 3](operations[b % 3](a)), area_of(c % 2 ? static_cast<Shape &>(square) : disc));
}

struct Particle { char kind; double mass; float position[5]; short age; };

__device__ __noinline__ Particle moved(Particle particle, int axis, float by, bool ages) {
    particle.position[axis] += by;
    particle.age += ages;
    particle.mass /= 2;
    return particle;
}

KERNEL(structs_by_value) {
    OPERANDS(u32, word)
    Particle before = {char(a), input.real[0], {1, 2, 3, 4, input.tame[0]}, short(b)};
    Particle after = moved(before, c % 5, input.tame[1], a & 1);
    put(after.kind, after.mass, after.position[b % 5], after.age, before.position[c % 5]);
}

KERNEL(grid_coordinates) {
    Rows put(out);
    put(threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z, blockDim.y, gridDim.z, warpSize);
#define SPECIAL(name) { u32 value; asm("mov.u32 %0, %%" name ";" : "=r"(value)); put(value); }
    SPECIAL("laneid") SPECIAL("lanemask_eq") SPECIAL("lanemask_lt") SPECIAL("lanemask_le") SPECIAL("lanemask_gt") SPECIAL("lanemask_ge")
    put(__ballot_sync(__activemask(), 1));
}

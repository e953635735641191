// Folds `step` into a hash that depends on order, so a lost, repeated or reordered launch shows.
extern "C" __global__ void fold(unsigned long long *hash, unsigned step) {
    *hash = (*hash ^ step) * 1099511628211ull + 1;
}

extern "C" __global__ void store_to(unsigned long long address) {
    *(volatile int *)address = 1;
}

// Stands in for an endless kernel. The bound frees a real GPU even if nothing else does.
extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < nanoseconds);
}

// nvcc: -arch=compute_90
#include "corpus.cuh"
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

KERNEL(packed_integers) {
    OPERANDS(u32, word)
    put(__vadd2(a, b), __vsub4(a, b), __vmaxs2(a, b), __vminu2(a, b), __vcmpeq4(a, b), __vaddss2(a, b), __vavgu4(a, b));
    put(__vimax3_s32(a, b, c), __vimin_s32_relu(a, b), __vimax3_s16x2_relu(a, b, c));
}

KERNEL(groups_of_several_warps) {
    OPERANDS(u32, word)
    auto pair = cg::tiled_partition<64>(cg::this_thread_block());
    put(cg::reduce(pair, c, cg::plus<u32>()), pair.shfl(a, 40), cg::inclusive_scan(pair, b));
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    cg::invoke_one(warp, [&] { atomicAdd(out + 3 * put.width, 1); });
}

// Everything in GPT-2 but its matrix products. A row is one token of one request, and the kernels
// find its position in device memory, so that one graph serves every decoding step.
//
// The cache gives each request and head `capacity` positions. Keys are stored with the position
// running fastest and values with it running slowest, which is how neighbouring threads read them.

constexpr unsigned WHOLE_WARP = 0xffffffff;
constexpr int ATTENTION_THREADS = 512;

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};
struct Most {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <typename Combine> __device__ float over_warp(float value, Combine combine) {
    for (int distance = 16; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    return value;
}

// Gives every thread the result. Blocks are whole warps.
template <typename Combine> __device__ float over_block(float value, float neutral, Combine combine) {
    __shared__ float of_warp[32];
    unsigned lane = threadIdx.x % 32;
    value = over_warp(value, combine);
    __syncthreads();
    if (lane == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return over_warp(lane < blockDim.x / 32 ? of_warp[lane] : neutral, combine);
}

__device__ float4 operator+(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

// This and the other element-wise kernels have a grid of rows by groups of columns.
extern "C" __global__ void embed(float* hidden, const float* of_token, const float* of_position,
                                 const unsigned* tokens, const unsigned* positions, int width) {
    size_t row = blockIdx.x;
    int column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= width) return;
    hidden[row * width + column] = of_token[(size_t)tokens[row] * width + column] +
                                   of_position[(size_t)positions[row] * width + column];
}

// Layer normalization, one block a row. It then adds `next_bias` to the row, for the product that
// is about to accumulate there.
extern "C" __global__ void normalize(float* __restrict__ normal, float* __restrict__ hidden,
                                     const float* __restrict__ gain, const float* __restrict__ shift,
                                     const float* __restrict__ next_bias, int width, float epsilon) {
    hidden += (size_t)blockIdx.x * width, normal += (size_t)blockIdx.x * width;
    float sum = 0.0f, squares = 0.0f;
#pragma unroll 1
    for (int i = threadIdx.x; i < width; i += blockDim.x) sum += hidden[i];
    float mean = over_block(sum, 0.0f, Sum{}) / width;
#pragma unroll 1
    for (int i = threadIdx.x; i < width; i += blockDim.x)
        squares += (hidden[i] - mean) * (hidden[i] - mean);
    float scale = rsqrtf(over_block(squares, 0.0f, Sum{}) / width + epsilon);
#pragma unroll 1
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        normal[i] = (hidden[i] - mean) * scale * gain[i] + shift[i];
        hidden[i] += next_bias[i];
    }
}

// Sizes are in groups of four floats.
struct Heads {
    int count;
    int size;
    int capacity;
};

// Adds their bias to each row's key and value, and stores them in the cache.
extern "C" __global__ void remember(float4* keys, float4* values, const float4* __restrict__ qkv,
                                    const float4* __restrict__ bias, const unsigned* requests,
                                    const unsigned* positions, Heads heads) {
    size_t row = blockIdx.x;
    int width = heads.count * heads.size, column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= width) return;
    int head = column / heads.size, part = column % heads.size, position = positions[row];
    size_t start = ((size_t)requests[row] * heads.count + head) * heads.size * heads.capacity;
    qkv += row * 3 * width + column, bias += column;
    keys[start + part * heads.capacity + position] = qkv[width] + bias[width];
    values[start + position * heads.size + part] = qkv[2 * width] + bias[2 * width];
}

// One block for each row and head, with a float of dynamic shared memory for each position.
extern "C" __global__ void __launch_bounds__(ATTENTION_THREADS)
    attend(float4* out, const float4* __restrict__ keys, const float4* __restrict__ values,
           const float4* qkv, const float4* bias, const unsigned* requests,
           const unsigned* positions, Heads heads, float scale) {
    extern __shared__ float weights[];
    __shared__ float4 shared[ATTENTION_THREADS];
    size_t row = blockIdx.x;
    int head = blockIdx.y, thread = threadIdx.x, threads = blockDim.x;
    int width = heads.count * heads.size, length = positions[row] + 1;
    int column = head * heads.size + thread;
    size_t start = ((size_t)requests[row] * heads.count + head) * heads.size * heads.capacity;
    keys += start, values += start;

    if (thread < heads.size) shared[thread] = qkv[row * 3 * width + column] + bias[column];
    __syncthreads();
    float most = -INFINITY, sum = 0.0f;
#pragma unroll 1
    for (int position = thread; position < length; position += threads) {
        float score = 0.0f;
#pragma unroll 16
        for (int part = 0; part < heads.size; part++) {
            float4 query = shared[part], key = keys[part * heads.capacity + position];
            score += query.x * key.x + query.y * key.y + query.z * key.z + query.w * key.w;
        }
        most = fmaxf(most, weights[position] = score * scale);
    }
    most = over_block(most, -INFINITY, Most{});
#pragma unroll 1
    for (int position = thread; position < length; position += threads)
        sum += weights[position] = expf(weights[position] - most);
    sum = over_block(sum, 0.0f, Sum{});

    // Each group of threads mixes a share of the positions, and the first then adds the shares.
    int groups = min(threads / heads.size, length), group = thread / heads.size;
    float4 mixed = {};
    if (group < groups) {
#pragma unroll 4
        for (int position = group; position < length; position += groups) {
            float weight = weights[position];
            float4 value = values[position * heads.size + thread % heads.size];
            mixed = mixed + float4{weight * value.x, weight * value.y, weight * value.z, weight * value.w};
        }
    }
    shared[thread] = mixed;
    __syncthreads();
    if (group > 0) return;
    for (int other = 1; other < groups; other++) mixed = mixed + shared[other * heads.size + thread];
    out[row * width + column] = {mixed.x / sum, mixed.y / sum, mixed.z / sum, mixed.w / sum};
}

// Adds the bias, and applies GELU in its tanh form.
extern "C" __global__ void activate(float* inner, const float* bias, int width) {
    int column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= width) return;
    float* cell = inner + (size_t)blockIdx.x * width + column;
    float x = *cell + bias[column];
    *cell = 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
}

// Feeds each row's likeliest token back, one position further on. Ties go to the lowest id.
extern "C" __global__ void choose(unsigned* tokens, unsigned* positions,
                                  const float* __restrict__ logits, int vocabulary) {
    logits += (size_t)blockIdx.x * vocabulary;
    float best = -INFINITY;
    int choice = 0;
#pragma unroll 8
    for (int token = threadIdx.x; token < vocabulary; token += blockDim.x) {
        float logit = logits[token];
        if (logit > best) best = logit, choice = token;
    }
    // A float holds any token's id exactly.
    bool is_best = best == over_block(best, -INFINITY, Most{});
    float lowest = -over_block(is_best ? -(float)choice : -INFINITY, -INFINITY, Most{});
    if (threadIdx.x == 0) tokens[blockIdx.x] = (unsigned)lowest, positions[blockIdx.x]++;
}

// Steering without Farwarp: one launch for one request's row.
extern "C" __global__ void steer(float *hidden, const float *vectors, unsigned row, unsigned vector,
                                 unsigned width, float scale) {
    unsigned column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column < width) hidden[row * width + column] += scale * vectors[vector * width + column];
}

// Each thread takes CHAINS values through `steps` of x = x * x + offset: 2 operations a step.
// Every block starts from the same values, and adds its results to its own row of `sums`.
// REAL and CHAINS are defined by cuda.py.
extern "C" __global__ void maxflops(REAL* sums, const REAL* starts, REAL offset, long long steps) {
    // Unrolled this far, the loop's own instructions take under 1% of the issue slots.
    constexpr int UNROLL = 64;

    REAL x[CHAINS];
#pragma unroll
    for (int j = 0; j < CHAINS; j++) x[j] = starts[j * blockDim.x + threadIdx.x];

#pragma unroll 1
    for (long long left = steps / UNROLL; left > 0; left--) {
#pragma unroll
        for (int step = 0; step < UNROLL; step++) {
#pragma unroll
            for (int j = 0; j < CHAINS; j++) x[j] = fma(x[j], x[j], offset);
        }
    }
#pragma unroll 1
    for (int left = steps % UNROLL; left > 0; left--) {
#pragma unroll
        for (int j = 0; j < CHAINS; j++) x[j] = fma(x[j], x[j], offset);
    }

    REAL* row = sums + blockIdx.x * blockDim.x * CHAINS;
#pragma unroll
    for (int j = 0; j < CHAINS; j++) row[j * blockDim.x + threadIdx.x] += x[j];
}

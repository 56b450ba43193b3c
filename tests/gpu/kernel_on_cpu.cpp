// Runs the CUDA source on the CPU, one simulated thread after another.
#include <algorithm>
#include <cmath>
#include <cstddef>

#define __device__
#define __global__
using std::max;
using std::min;

static struct { int x, y; } blockIdx, blockDim, threadIdx;

#include "preprocess.cu"

extern "C" void launch(const int* shape, const Header* crop, float* tensor, int side, int bicubic,
                       float a, float b, float c, float d, float e, float f) {
  blockDim = {shape[2], shape[3]};
  for (blockIdx.y = 0; blockIdx.y < shape[1]; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < shape[0]; ++blockIdx.x)
      for (threadIdx.y = 0; threadIdx.y < blockDim.y; ++threadIdx.y)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
          preprocess(crop, tensor, side, bicubic, a, b, c, d, e, f);
}

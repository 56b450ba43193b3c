// Pad, antialiased resize and normalise in one pass, as eyedge.imaging.Preprocess defines them.
// One thread makes one output pixel.

// The crop's size travels with its pixels, so one captured launch serves crops of any shape.
struct Header {
  int width;
  int height;
};

__device__ float filter_weight(float x, int bicubic) {
  x = fabsf(x);
  if (!bicubic) return fmaxf(1.0f - x, 0.0f);
  if (x < 1.0f) return (1.5f * x - 2.5f) * x * x + 1.0f;  // Catmull-Rom
  return x < 2.0f ? ((2.5f - 0.5f * x) * x - 4.0f) * x + 2.0f : 0.0f;
}

// The pixels of the padded square, along one axis, that make up one output pixel.
struct Taps {
  int first, end, bicubic;
  float centre, shrink, total;

  __device__ Taps(int index, float scale, int square, int is_bicubic) {
    const float stretch = fmaxf(scale, 1.0f);
    const float reach = (is_bicubic ? 2.0f : 1.0f) * stretch;
    bicubic = is_bicubic;
    centre = (index + 0.5f) * scale;
    shrink = 1.0f / stretch;
    first = max((int)(centre - reach + 0.5f), 0);
    end = min((int)(centre + reach + 0.5f), square);
    total = 0.0f;
    for (int i = first; i < end; ++i) total += weight(i);
  }

  __device__ float weight(int i) const {
    return filter_weight((i + 0.5f - centre) * shrink, bicubic);
  }

  // Pillow rounds to 8 bits after each axis.
  __device__ float level(float sum) const {
    return fminf(fmaxf(floorf(sum / total + 0.5f), 0.0f), 255.0f);
  }
};

extern "C" __global__ void preprocess(const Header* crop, float* tensor, int side, int bicubic,
                                      float gain_r, float gain_g, float gain_b,
                                      float offset_r, float offset_g, float offset_b) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= side || y >= side) return;

  const int width = crop->width, height = crop->height, square = max(width, height);
  const int left = (square - width) / 2, top = (square - height) / 2;
  const unsigned char* pixels = (const unsigned char*)(crop + 1);
  const Taps across(x, (float)square / side, square, bicubic);
  const Taps down(y, (float)square / side, square, bicubic);

  // Padding is black: it counts in each axis's total weight, but is never read.
  float sum[3] = {0.0f, 0.0f, 0.0f};
  for (int row = max(down.first, top); row < min(down.end, top + height); ++row) {
    const unsigned char* line = pixels + (size_t)(row - top) * width * 3;
    float part[3] = {0.0f, 0.0f, 0.0f};
    for (int column = max(across.first, left); column < min(across.end, left + width); ++column) {
      const float weight = across.weight(column);
      for (int c = 0; c < 3; ++c) part[c] += weight * line[(column - left) * 3 + c];
    }
    const float weight = down.weight(row);
    for (int c = 0; c < 3; ++c) sum[c] += weight * across.level(part[c]);
  }

  const int plane = side * side, at = y * side + x;
  tensor[at] = down.level(sum[0]) * gain_r + offset_r;
  tensor[at + plane] = down.level(sum[1]) * gain_g + offset_g;
  tensor[at + 2 * plane] = down.level(sum[2]) * gain_b + offset_b;
}

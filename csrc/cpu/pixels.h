// Moves pixels without changing them. Word is an unsigned integer as wide as a value.
#pragma once

#include "cpu/simd.h"

namespace adamix {

template <class T>
using WordOf = std::conditional_t<sizeof(T) == 1, uint8_t,
                                  std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>;

// Lines are often so short that calling memcpy would take longer than the copy.
template <int Chunk = kVectorBytes>
ADAMIX_SHARED void copy_bytes(void* to, const void* from, int64_t count) {
  auto* out = static_cast<char*>(to);
  const auto* in = static_cast<const char*>(from);
  if (count >= Chunk) {
    for (int64_t at = 0; Chunk == kVectorBytes && at + Chunk < count; at += Chunk) {
      std::memcpy(out + at, in + at, Chunk);
      asm("");  // or the compiler turns the loop into that call
    }
    if (Chunk < kVectorBytes) std::memcpy(out, in, Chunk);
    std::memcpy(out + count - Chunk, in + count - Chunk, Chunk);
  } else if constexpr (Chunk > 1) {
    copy_bytes<Chunk / 2>(to, from, count);
  }
}

// Reverses the whole pixels that end a vector of Lanes values, and puts them at its start.
template <int Lanes, int Channels>
constexpr int mirrored_lane(int lane) {
  return lane < Lanes / Channels * Channels
             ? Lanes - (lane / Channels + 1) * Channels + lane % Channels
             : 0;
}

// `Channels` is 0 where it is known only at run time.
template <int Channels, class Word>
ADAMIX_SHARED void mirror(Word* to, const Word* from, int64_t pixels, int64_t channels) {
  int64_t done = 0;
  if constexpr (Channels > 0) {
    // In 16 bytes, which one instruction shuffles. What is left over in them needs one more pixel.
    constexpr int kCount = 16 / sizeof(Word), kPixels = kCount / Channels,
                  kSpare = kCount % Channels > 0;
    using V = typename VectorOf<Word, kCount>::type;
    const auto move = [=](int64_t at) {
      const V values = read_bytes<V>(from + (pixels - at) * Channels - kCount, Whole{}, 0);
      write_bytes(to + at * Channels, shuffle<mirrored_lane<kCount, Channels>>(values, values),
                  Whole{}, 0);
    };
    for (; done + kPixels + kSpare <= pixels; done += kPixels) move(done);
    if (!kSpare && done > 0) return move(pixels - kPixels);
    channels = Channels;
  }
  for (; done < pixels; ++done) {
    std::memcpy(to + done * channels, from + (pixels - 1 - done) * channels,
                channels * sizeof(Word));
  }
}

#ifdef __AVX2__
// Interleaves 32 pixels. Each half of a vector makes 48 bytes, in which a plane's 16 values all
// fall in different lanes: so one shuffle of each plane, and blends, take half the compiler's time.
ADAMIX_SHARED void interleave_colours(uint8_t* pixels, const uint8_t* planes, int64_t stride) {
  const auto bytes = [](auto value_of) {
    VectorOf<uint8_t, 32>::type values{};
    ADAMIX_UNROLL
    for (int lane = 0; lane < 32; ++lane) values[lane] = value_of(lane % 16);
    return (__m256i)values;
  };
  __m256i colours[3], thirds[3];
  ADAMIX_UNROLL
  for (int c = 0; c < 3; ++c) {
    // Pixel p goes to lane (3p + c) % 16, and 11 is the inverse of 3.
    colours[c] = _mm256_shuffle_epi8(read_bytes<__m256i>(planes + c * stride, Whole{}, 0),
                                     bytes([=](int lane) { return 11 * (lane + 16 - c) % 16; }));
  }
  ADAMIX_UNROLL
  for (int k = 0; k < 3; ++k) {
    const auto has = [=](int c) {
      return bytes([=](int lane) { return (k + lane) % 3 == c ? 255 : 0; });
    };
    thirds[k] =
        _mm256_blendv_epi8(_mm256_blendv_epi8(colours[0], colours[1], has(1)), colours[2], has(2));
  }
  write_bytes(pixels, _mm256_permute2x128_si256(thirds[0], thirds[1], 0x20), Whole{}, 0);
  write_bytes(pixels + 32, _mm256_blend_epi32(thirds[2], thirds[0], 0xF0), Whole{}, 0);
  write_bytes(pixels + 64, _mm256_permute2x128_si256(thirds[1], thirds[2], 0x31), Whole{}, 0);
}
#endif

// The compiler turns the loops over three channels into shuffles.
template <class Word>
void interleave(Word* __restrict pixels, const Word* __restrict planes, int64_t stride,
                int64_t count, int64_t channels) {
#ifdef __AVX2__
  if constexpr (sizeof(Word) == 1) {
    if (channels == 3 && count >= 32) {
      for (int64_t done = 0; done < count; done += 32) {
        const int64_t at = smaller(done, count - 32);
        interleave_colours(pixels + 3 * at, planes + at, stride);
      }
      return;
    }
  }
#endif
  if (channels == 3) {
    for (int64_t i = 0; i < count; ++i) {
      pixels[3 * i] = planes[i];
      pixels[3 * i + 1] = planes[stride + i];
      pixels[3 * i + 2] = planes[2 * stride + i];
    }
    return;
  }
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = 0; i < count; ++i) pixels[i * channels + c] = planes[c * stride + i];
  }
}

template <class Word>
void deinterleave(Word* __restrict planes, const Word* __restrict pixels, int64_t count,
                  int64_t channels) {
  if (channels == 3) {
    for (int64_t i = 0; i < count; ++i) {
      planes[i] = pixels[3 * i];
      planes[count + i] = pixels[3 * i + 1];
      planes[2 * count + i] = pixels[3 * i + 2];
    }
    return;
  }
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = 0; i < count; ++i) planes[c * count + i] = pixels[i * channels + c];
  }
}

}  // namespace adamix

#include "cases.h"

#include <vector>

namespace tensorslice::bench {

std::span<const Case> Cases() {
  using enum DataType;
  static const std::vector<Case> kCases = {
      {"feature-rows", kFloat32, {1, 80, 46, 40}, ":,:,13:33"},
      {"weight-shard", kFloat16, {8192, 28672}, ":,3584:7168"},
      {"batch-crop", kFloat32, {32, 3, 512, 512}, ":,:,144:368,144:368"},
      {"volume-patch", kFloat32, {512, 512, 512}, "100:196,128:384,200:296"},
      {"rotary-half", kFloat16, {8, 32, 2048, 128}, "...,64:"},
      {"rotary-even", kFloat16, {8, 32, 2048, 128}, "...,::2"},
      {"every-second", kFloat32, {4096, 8192}, ":,::2"},
      {"space-to-depth", kFloat32, {16, 3, 640, 640}, "...,::2,::2"},
      {"mirror", kFloat32, {4096, 4096}, ":,::-1"},
      {"bgr-to-rgb", kUint8, {8, 1080, 1920, 3}, "...,::-1"},
      {"drop-alpha", kUint8, {8, 1080, 1920, 4}, "...,:3"},
      {"one-channel", kUint8, {8, 1080, 1920, 3}, "...,1"},
      {"mirror-pixels", kUint8, {8, 1080, 1920, 3}, ":,:,::-1"},
      {"half-size", kUint8, {8, 1080, 1920, 3}, ":,::2,::2"},
      {"left-channel", kInt16, {33554432, 2}, ":,0"},
      {"boxes", kFloat32, {64, 8400, 85}, "...,:4"},
      {"column", kFloat32, {262144, 256}, ":,7"},
      {"rank-eight", kInt8, {8, 8, 8, 8, 8, 8, 16, 16}, "1:7,::-1,:,::2,1:,:,2:14,::2"},
  };
  return kCases;
}

}  // namespace tensorslice::bench

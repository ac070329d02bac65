tensorslice_module(decode
  SOURCES checksums.cc chunk_decoder.cc decompressor.cc filters.cc shard_index.cc
  PUBLIC tensorslice::format tensorslice::plan
  PRIVATE PkgConfig::compressors PkgConfig::isal)

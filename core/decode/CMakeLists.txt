tensorslice_module(decode
  SOURCES checksums.cc chunk_decoder.cc decompressor.cc filters.cc hdf5_filters.cc
  PUBLIC tensorslice::format tensorslice::plan
  PRIVATE PkgConfig::compressors PkgConfig::isal ${SZIP_LIBRARY} ${LZF_LIBRARY})
target_include_directories(tensorslice_decode SYSTEM PRIVATE ${LZF_INCLUDE_DIRECTORY})

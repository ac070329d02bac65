tensorslice_module(decode
  SOURCES checksums.cc chunk_decoder.cc filters.cc image_rows.cc variable_text.cc
  PUBLIC tensorslice::format tensorslice::plan
  PRIVATE PkgConfig::isal)

if(tensorslice_builds_server)
  target_sources(tensorslice_decode PRIVATE bit_planes.cc decompressor.cc image_compressors.cc)
  target_link_libraries(tensorslice_decode
    PRIVATE JPEG::JPEG PkgConfig::compressors ${SZIP_LIBRARY} ${LZF_LIBRARY})
  target_include_directories(tensorslice_decode SYSTEM PRIVATE ${LZF_INCLUDE_DIRECTORY})
else()
  target_sources(tensorslice_decode PRIVATE no_decompressor.cc)
endif()

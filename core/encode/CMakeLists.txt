tensorslice_module(encode
  SOURCES colormap.cc csv.cc encoder.cc float_text.cc json.cc numbers.cc png.cc text_encoder.cc
          time_text.cc
  PUBLIC tensorslice::format
  PRIVATE tensorslice::io tensorslice::view absl::time PNG::PNG)

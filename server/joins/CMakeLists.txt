tensorslice_module(joins
  SOURCES agreement.cc concatenation.cc coordinates.cc glob.cc joins.cc members.cc time_units.cc
  PUBLIC tensorslice::catalog)

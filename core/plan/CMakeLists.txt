tensorslice_module(plan
  SOURCES boxes.cc copy_backend.cc footprint.cc plan.cc strided_copy.cc summary_blocks.cc
          transfer.cc view_transfers.cc
  PUBLIC tensorslice::view absl::function_ref)

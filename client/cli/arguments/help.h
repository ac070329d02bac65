// What follows the list of options in each command's help.
#pragma once

namespace tensorslice::cli::help {

inline constexpr const char* kProgram = R"(Examples:
  tensorslice show scans/a 100
  tensorslice slice scans/a '[10:20, ::-1, 3]' -o patch.npy
  tensorslice slice @local.npy '-3:'
  tensorslice range 0 1 0.25
  tensorslice --server tensors.internal:50051 ls scans/

'tensorslice COMMAND --help' explains a command. The options above may also
follow the command.
)";

inline constexpr const char* kShow =
    R"(It fetches only what it prints, and sums up a very large result from a sample. On a
terminal, a matrix is drawn too. INDEX is as for 'slice'.

Examples:
  tensorslice show scans/a
  tensorslice show scans/a '100, ::-1' --colormap magma --range 0,4000
)";

inline constexpr const char* kSlice =
    R"help(INDEX is what Python allows in x[...]: integers, slices, None, ..., lists and
masks. Its outer brackets are optional, so a list on its own needs two pairs.
Steps may follow: .T, .transpose(), .reshape(), .pad(), .astype(), .windows(),
.decode(), .oindex[], .vindex[], further indexes, and one summary: .sum(),
.mean(), .min(), .max(), .std(), .var(), their nan forms, .count() or .coarsen().

Examples:
  tensorslice slice scans/a '10:20, ::-1, 3' -o patch.npy
  tensorslice slice scans/a "[10:74].pad(8, mode='edge').T.astype('float16')"
  tensorslice slice scans/a .T
  tensorslice slice scans/a '[100:200].max(axis=0)' -o projection.png
  tensorslice slice embeddings '[7, 3, 7], :64'
  tensorslice slice embeddings '[[7, 3, 7]]'
  tensorslice slice embeddings @rows.txt -o rows.safetensors
  tensorslice slice scans/a 100 -o plane.png --colormap viridis
  tensorslice slice 'model/*.bias' -o biases.npz
  tensorslice slice 'daily/*/tas' ':, 60, 10' --concat time -o series.csv
  tensorslice slice @model.safetensors --key lm_head.weight -1
)help";

inline constexpr const char* kConcat =
    "Join the glob's matches along a name, a number, new or new=NAME";

inline constexpr const char* kTake =
    R"(The result is numpy.take(SOURCE, IDS, axis): order and repeats are kept, and so is
the axis. In text, ids stand one on a line, or with commas between them.

Examples:
  tensorslice take embeddings ids.txt -o rows.npy
  echo 4,0,2 | tensorslice take scans/a - --axis -1
)";

inline constexpr const char* kStridedSlice =
    R"(Bit i of a mask belongs to entry i of --begin. Masks may be written as 5, 0b101
or 0x5.

Examples:
  tensorslice strided-slice scans/a --begin 1,0 --end 3,0 --strides 1,-1 \
      --begin-mask 2 --end-mask 2                                # x[1:3, ::-1]
  tensorslice strided-slice scans/a --begin 0,-1 --end 0,0 \
      --ellipsis-mask 0b01 --shrink-axis-mask 0b10               # x[..., -1]
)";

inline constexpr const char* kOnnxSlice = R"(Example:
  tensorslice onnx-slice scans/a --starts 1 --ends 9 --axes -1 --steps 2
)";

inline constexpr const char* kArmSlice =
    R"(Coordinate 0 is the innermost axis. A negative end means "through the last".

Example:
  tensorslice arm-slice scans/a --starts 1,0 --ends -1,2      # x[..., 0:2, 1:]
)";

inline constexpr const char* kRange = R"(Examples:
  tensorslice range 10 0 -2
  tensorslice range 0 0.3 0.1 --like onnx
  tensorslice range 0 1e9 --dtype int32 -o big.npy
)";

inline constexpr const char* kPut = R"(Examples:
  tensorslice put scans/a a.npy
  tensorslice put head model.safetensors --key lm_head.weight --replace
  tensorslice put tokens train.bin --raw uint16 --dims position --attrs '{"tokenizer": "gpt2"}'
  gunzip -c b.npy.gz | tensorslice put scans/b -
)";

inline constexpr const char* kList =
    R"(In a glob, * also matches /. The listing ends with a count, on standard error, of
what cannot be served.

Examples:
  tensorslice ls scans/
  tensorslice ls --depth 1
  tensorslice ls --names '*.weight'
  tensorslice ls --skipped
  tensorslice ls --json | jq -r '.tensors[].name'
)";

inline constexpr const char* kInfo = R"(Examples:
  tensorslice info scans/a --json
  tensorslice info weather/
)";

inline constexpr const char* kRemove = R"(Example:
  tensorslice rm scans/a
)";

inline constexpr const char* kHealth = R"(Example:
  tensorslice health --timeout 2
)";

inline constexpr const char* kServerInfo = R"(Example:
  tensorslice server-info --json
)";

inline constexpr const char* kCompare = R"(Example:
  tensorslice load --json > before.json
  tensorslice load --json > after.json
  tensorslice compare before.json after.json --html both.html
)";

inline constexpr const char* kCompletion =
    R"help(It completes commands, options, and the names on the server.

Examples:
  source <(tensorslice completion bash)
  source <(tensorslice completion zsh)     # after compinit
)help";

}  // namespace tensorslice::cli::help

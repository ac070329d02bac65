#include "arguments/command_line.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "arguments/access_flags.h"
#include "arguments/help.h"
#include "arguments/ids.h"
#include "arguments/load_flags.h"
#include "arguments/parser.h"
#include "arguments/values.h"
#include "commands/commands.h"
#include "output/file_format.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {
namespace {

absl::StatusOr<std::vector<std::string>> SplitNames(const std::string& text) {
  std::vector<std::string> names = absl::StrSplit(text, ',');
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  return names;
}

absl::StatusOr<std::string> CompletionFor(const std::string& shell) {
  if (shell == "bash") {
    return
#include "completion.bash.inc"
        ;
  }
  if (shell != "zsh") return Invalid("it is bash or zsh");
  return
#include "completion.zsh.inc"
      ;
}

Argument Positional(std::string name, std::string help) {
  return {.name = std::move(name), .help = std::move(help), .required = true};
}

Argument RequiredList(std::string name, std::string help) {
  return {std::move(name), std::move(help), "LIST", /*required=*/true};
}

// Declares each command's arguments, and collects their values.
class CommandLine {
 public:
  CommandLine() {
    const Syntax program = parser_.program();
    program.Add(
        {.name = "--server",
         .help = "HOST:PORT, a URL or unix:PATH, or a list of them; by default " + settings_.server,
         .placeholder = "ADDRESS",
         .environment_variable = "TENSORSLICE_SERVER"},
        Into(settings_.server, NotEmpty));
    program.Add({"--timeout", "Give up after this long: 30, 250ms, 5m", "TIME"},
                Into(settings_.timeout, ParseTimeout));
    program.AddFlag("-v,--verbose", "Report the bytes moved and the source's version",
                    settings_.verbose);
    AddAccessFlags(program, access_);
    AddShow();
    AddSlice();
    AddTake();
    AddStridedSlice();
    AddOnnxSlice();
    AddArmSlice();
    AddRange();
    AddStoreCommands();
    AddServerCommands();
    AddLoad();
    AddCompletion();
  }

  // The last of `words` is being typed.
  Invocation Complete(std::span<const char* const> words) && {
    const std::string start = words.back();
    const auto [candidates, positional, options] =
        parser_.CompletionsAfter(words.first(words.size() - 1), start.starts_with('-'));
    std::string text;
    for (const std::string& candidate : candidates) {
      if (candidate.starts_with(start)) text += candidate + '\n';
    }
    const bool wants_name =
        positional == "SOURCE" || positional == "NAME" || positional == "PATTERN";
    if (!wants_name || start.starts_with('-') || start.starts_with('@')) return {.text = text};
    std::vector<const char*> line(options.size() + 1, "health");  // Any command takes the options.
    std::ranges::transform(options, line.begin(), [](const auto& word) { return word.c_str(); });
    absl::StatusOr<Invocation> parsed = std::move(*this).Parse(line);
    if (!parsed.ok()) return {};
    return {std::move(parsed->settings), std::bind_front(CompleteName, start)};
  }

  absl::StatusOr<Invocation> Parse(std::span<const char* const> arguments) && {
    command_line_ = DescribeCommandLine(arguments);
    TS_ASSIGN_OR_RETURN(std::optional<std::string> text, parser_.Parse(arguments));
    if (text) return Invocation{.text = *std::move(text)};
    TS_ASSIGN_OR_RETURN(settings_.client, ClientOptionsFor(access_));
    return Invocation{std::move(settings_), std::move(command_), std::move(text_)};
  }

 private:
  void AddShow() {
    const Syntax syntax = AddCommand(
        "show", "Describe, summarise and draw a tensor or a part of it", help::kShow,
        [this]() -> absl::StatusOr<Command> {
          TS_ASSIGN_OR_RETURN(auto source, ChosenSource());
          return std::bind_front(RunShow, std::move(source), std::move(index_), output_, draws_);
        });
    AddSource(syntax);
    AddIndex(syntax);
    AddFileOptions(syntax);
    AddShading(syntax);
    AddAsStored(syntax);
    syntax.AddFlag("--draw", "Draw a matrix even if the output is no terminal", draws_);
  }

  void AddSlice() {
    const Syntax syntax =
        AddSliceCommand("slice", "Slice with a NumPy index", help::kSlice, index_);
    AddIndex(syntax);
    AddSliceOptions(syntax);
  }

  void AddIndex(const Syntax& syntax) {
    syntax.Add({"INDEX", "Such as '1:3, ::-1', or @FILE to read it from a file; by default all"},
               [this](const std::string& text) {
                 index_text_ = text;
                 return Into(index_, ReadIndex)(text);
               });
  }

  void AddTake() {
    const Syntax syntax = AddCommand(
        "take", "Pick rows by a list of ids", help::kTake, [this]() -> absl::StatusOr<Command> {
          TS_ASSIGN_OR_RETURN(Index index, TakeAlong(std::move(ids_), axis_));
          return MakeSlice({std::move(index)});
        });
    AddSource(syntax);
    syntax.Add(Positional("IDS", "A text file, a JSON list or a .npy file; - is standard input"),
               Into(ids_, ReadIds));
    syntax.Add({"--axis", "The axis to pick along; by default 0", "N"}, Into(axis_, ParseInteger));
    AddSliceOptions(syntax);
  }

  void AddStridedSlice() {
    const Syntax syntax = AddSliceCommand("strided-slice", "Slice as TensorFlow and MindSpore do",
                                          help::kStridedSlice, strided_);
    syntax.Add(RequiredList("--begin", "Where each entry starts"),
               Into(strided_.begin, ParseIntegers));
    syntax.Add(RequiredList("--end", "Where each entry stops"), Into(strided_.end, ParseIntegers));
    syntax.Add({"--strides", "By default all 1", "LIST"}, Into(strided_.strides, ParseIntegers));
    const auto add_mask = [&syntax](const char* name, const char* help, uint64_t& mask) {
      syntax.Add({name, help, "MASK"}, Into(mask, ParseMask));
    };
    add_mask("--begin-mask", "Entries whose begin is omitted", strided_.begin_mask);
    add_mask("--end-mask", "Entries whose end is omitted", strided_.end_mask);
    add_mask("--ellipsis-mask", "The entry that is ...", strided_.ellipsis_mask);
    add_mask("--new-axis-mask", "Entries that add an axis", strided_.new_axis_mask);
    add_mask("--shrink-axis-mask", "Entries that pick one position", strided_.shrink_axis_mask);
    AddSliceOptions(syntax);
  }

  void AddOnnxSlice() {
    const Syntax syntax =
        AddSliceCommand("onnx-slice", "Slice as ONNX and OpenVINO do", help::kOnnxSlice, onnx_);
    syntax.Add(RequiredList("--starts", "Where each axis starts"),
               Into(onnx_.starts, ParseIntegers));
    syntax.Add(RequiredList("--ends", "Where each axis stops"), Into(onnx_.ends, ParseIntegers));
    syntax.Add({"--axes", "By default 0,1,2,...", "LIST"}, Into(onnx_.axes, ParseIntegers));
    syntax.Add({"--steps", "By default all 1", "LIST"}, Into(onnx_.steps, ParseIntegers));
    AddSliceOptions(syntax);
  }

  void AddArmSlice() {
    const Syntax syntax =
        AddSliceCommand("arm-slice", "Slice as Arm Compute Library does", help::kArmSlice, arm_);
    syntax.Add(RequiredList("--starts", "Where each axis starts"),
               Into(arm_.starts, ParseIntegers));
    syntax.Add(RequiredList("--ends", "Where each axis stops"), Into(arm_.ends, ParseIntegers));
    AddSliceOptions(syntax);
  }

  void AddRange() {
    const Syntax syntax =
        AddCommand("range", "Generate evenly spaced values", help::kRange, [this] {
          range_.type = range_type_.value_or(DefaultType(range_));
          return std::bind_front(RunRange, range_, output_);
        });
    syntax.Add(Positional("START", "The first value"), Into(range_.start, ParseScalar));
    syntax.Add(Positional("LIMIT", "Where to stop, exclusive"), Into(range_.limit, ParseScalar));
    syntax.Add({"DELTA", "The step; by default 1"}, Into(range_.delta, ParseScalar));
    syntax.Add({"--dtype", "Such as int32; by default the framework's choice", "TYPE"},
               Into(range_type_, ParseDataType));
    syntax.Add({"--like", "numpy (default), onnx, openvino, tensorflow, pytorch", "FRAMEWORK"},
               Into(range_.like, ParseFramework));
    AddOutputOptions(syntax);
  }

  void AddStoreCommands() {
    const Syntax put = AddCommand("put", "Store a local file's tensor", help::kPut, [this] {
      upload_.if_version = stored_.version;
      return std::bind_front(RunPut, stored_.name, file_, upload_, attributes_);
    });
    put.Add(Positional("NAME", "The name to store it under"), Into(stored_.name));
    put.Add(
        Positional("FILE", "Such as a .npy, .npz, .safetensors or .pt file; - is standard input"),
        Into(file_.path));
    AddFileOptions(put);
    put.Add({"--dims", "The names of its axes, such as time,y,x", "NAMES"},
            Into(upload_.dimension_names, SplitNames));
    put.Add({"--attrs", "Its attributes; by default those in the file", "JSON"}, Into(attributes_));
    put.AddFlag("--replace", "Replace an earlier upload of that name", upload_.replace);
    AddIfVersion(put, "Replace only this version");

    const Syntax list = AddCommand("ls", "List the stored tensors", help::kList,
                                   [this] { return std::bind_front(RunList, list_); });
    list.Add({"PATTERN", "A prefix of the names, or a glob"}, Into(list_.pattern));
    list.Add({"--depth", "Show what lies deeper as folders, with counts and sizes", "N"},
             Into(list_.depth, ParsePositive));
    list.AddFlag("--names", "Print names alone, which is much faster", list_.names_only);
    list.AddFlag("--skipped", "List what cannot be served instead, with the reasons",
                 list_.skipped);

    const Syntax info =
        AddCommand("info", "Show a tensor's type, shape, version and attributes", help::kInfo,
                   [this] { return std::bind_front(RunInfo, ChosenStored()); });
    info.Add(Positional("NAME", "A stored tensor, or a group or a file that has attributes"),
             Into(stored_.name));
    info.Add({"--concat", help::kConcat, "AXIS"}, Into(concat_, JoinAxis::Parse));

    const Syntax remove = AddCommand("rm", "Remove an uploaded tensor", help::kRemove,
                                     [this] { return std::bind_front(RunRemove, stored_); });
    remove.Add(Positional("NAME", "An uploaded tensor"), Into(stored_.name));
    AddIfVersion(remove, "Remove only this version");

    for (const Syntax& syntax : {put, list, info, remove}) AddJson(syntax);
  }

  void AddServerCommands() {
    AddCommand("health", "Succeed if the server is serving", help::kHealth,
               [] { return Command(RunHealth); });
    AddJson(AddCommand("server-info", "Show the server's version, device and limits",
                       help::kServerInfo, [] { return Command(RunServerInfo); }));
  }

  void AddLoad() {
    const Syntax syntax = AddCommand("load", "Measure throughput and latency under load",
                                     LoadFlags::kHelp, [this]() -> absl::StatusOr<Command> {
                                       TS_ASSIGN_OR_RETURN(LoadCommand load, load_.ToCommand());
                                       load.options.command = command_line_;
                                       return std::bind_front(RunLoad, std::move(load));
                                     });
    load_.Declare(syntax);
    AddJson(syntax);

    const Syntax compare =
        AddCommand("compare", "Show two runs of 'load' side by side", help::kCompare,
                   [this] { return std::bind_front(RunCompare, reports_, html_path_); });
    compare.Add(Positional("FIRST", "What 'load --json' printed"), Into(reports_[0]));
    compare.Add(Positional("SECOND", "The same of another run"), Into(reports_[1]));
    compare.Add({"--html", "Also write a page with plots", "FILE"}, Into(html_path_, NotEmpty));
  }

  void AddCompletion() {
    AddCommand("completion", "Print a shell's completion of this command", help::kCompletion, [] {
      return Command();
    }).Add(Positional("SHELL", "bash or zsh"), Into(text_, CompletionFor));
  }

  Syntax AddCommand(const char* name, const char* summary, const char* footer,
                    std::function<absl::StatusOr<Command>()> make) {
    return parser_.program().AddCommand(name, summary, footer, [this, make = std::move(make)] {
      TS_ASSIGN_OR_RETURN(command_, make());
      return absl::OkStatus();
    });
  }

  template <typename Dialect>
  Syntax AddSliceCommand(const char* name, const char* summary, const char* footer,
                         Dialect& slice) {
    const Syntax syntax = AddCommand(name, summary, footer, [this, &slice] {
      if constexpr (std::is_same_v<Dialect, Operation>) output_.index_text = index_text_;
      return MakeSlice({std::move(slice)});
    });
    AddSource(syntax);
    return syntax;
  }

  void AddSource(const Syntax& syntax) {
    syntax.Add(Positional("SOURCE", "A stored name, or @FILE to send a local file"),
               Into(stored_.name));
    syntax.Add({"--concat", help::kConcat, "AXIS"}, Into(concat_, JoinAxis::Parse));
  }

  Stored ChosenStored() const {
    if (!concat_) return stored_;
    return {stored_.name, stored_.version, Concat{stored_.name, *concat_}};
  }

  absl::StatusOr<SourceArgument> ChosenSource() const {
    if (!stored_.name.starts_with('@')) {
      if (!file_.key && !file_.raw) return ChosenStored();
      return Invalid("%s needs a SOURCE that is an @FILE", file_.key ? "--key" : "--raw");
    }
    if (!stored_.version.empty() || concat_)
      return Invalid("%s needs a SOURCE that is stored", concat_ ? "--concat" : "--if-version");
    return LocalFile{stored_.name.substr(1), file_.key, file_.raw};
  }

  absl::StatusOr<Command> MakeSlice(Operation slice) const {
    TS_ASSIGN_OR_RETURN(auto source, ChosenSource());
    TS_RETURN_IF_ERROR(CheckShading());
    return std::bind_front(RunSlice, std::move(source), std::move(slice), output_);
  }

  absl::Status CheckShading() const {
    const bool is_picture = ExtensionOf(output_.path.value_or("")) == ".png";
    if (is_picture || !output_.shading.is_asked_for()) return absl::OkStatus();
    return Invalid("--range and --colormap need -o FILE.png");
  }

  void AddShading(const Syntax& syntax) {
    syntax.Add({"--range", "The values of a picture's first and last shade, or auto", "LOW,HIGH"},
               std::bind_front(&Shading::ParseRange, &output_.shading));
    syntax.Add({"--colormap", "gray, viridis, magma or coolwarm", "NAME"},
               std::bind_front(&Shading::ParseColormap, &output_.shading));
  }

  void AddSliceOptions(const Syntax& syntax) {
    AddFileOptions(syntax);
    AddIfVersion(syntax, "Fail unless the stored source has this version");
    AddOutputOptions(syntax);
    AddShading(syntax);
    AddAsStored(syntax);
  }

  void AddAsStored(const Syntax& syntax) {
    syntax.AddFlag("--as-stored", "Print, draw or tabulate packed values without decoding them",
                   output_.as_stored);
  }

  void AddOutputOptions(const Syntax& syntax) {
    syntax.Add({"-o,--output",
                "Write .npy, .npz, .safetensors, .csv, .tsv or .png; - is standard output", "FILE"},
               Into(output_.path, ParseOutputPath));
    syntax.Add(
        {"--output-key", "The name in a .safetensors or .npz; by default " + output_.key, "KEY"},
        Into(output_.key));
    syntax.AddFlag("--dry-run", "Only print the result's type and shape", output_.dry_run);
  }

  void AddFileOptions(const Syntax& syntax) {
    syntax.Add({"--key", "Which tensor of a local file, such as run/model/weight", "KEY"},
               Into(file_.key));
    syntax.Add({"--raw", "The layout of a local file that has no header", "TYPE[:SHAPE[:OFFSET]]"},
               Into(file_.raw, format::RawLayout::Parse));
  }

  void AddIfVersion(const Syntax& syntax, const char* help) {
    syntax.Add({"--if-version", help, "VERSION"}, Into(stored_.version, NotEmpty));
  }

  void AddJson(const Syntax& syntax) { syntax.AddFlag("--json", "Print JSON", settings_.json); }

  Parser parser_{"tensorslice", TENSORSLICE_VERSION,
                 "Slices tensors and generates ranges on a tensorslice server.", help::kProgram};
  std::string command_line_;
  Settings settings_;
  AccessFlags access_;
  Command command_;
  LoadFlags load_;

  // Only one command is chosen, so the commands can share the fields below.
  Stored stored_;
  std::optional<JoinAxis> concat_;
  LocalFile file_;
  OutputOptions output_;
  Operation index_;
  std::string index_text_;
  bool draws_ = false;
  IndexList ids_;
  int64_t axis_ = 0;
  StridedSlice strided_;
  OnnxSlice onnx_;
  ArmSlice arm_;
  Range range_;
  std::optional<DataType> range_type_;
  UploadOptions upload_;
  std::optional<std::string> attributes_;
  ListCommand list_;
  std::array<std::string, 2> reports_;
  std::optional<std::string> html_path_;
  std::string text_;
};

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(std::span<const char* const> arguments) {
  if (arguments.size() > 1 && arguments.front() == std::string_view("--complete"))
    return CommandLine().Complete(arguments.subspan(1));
  return CommandLine().Parse(arguments);
}

}  // namespace tensorslice::cli

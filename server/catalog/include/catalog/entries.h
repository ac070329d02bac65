// The naming rules: what part a file or folder has in tensors' names. Nothing here touches a file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/formats.h"
#include "mounts/mount.h"

namespace tensorslice::server {

// Of several claims to a name, those that come first here win. Two that are level are in conflict.
enum class Precedence : uint8_t {
  kFirstRank,
  kSecondRank,
  kStaleIndex,  // The index's shard is gone.
  kWholeName,
  kWholeNameOfData,  // The name is that of a file without a header, which another file describes.
  kThirdRank,
  kUnnamed,  // The file's name says nothing of its format.
};

// One way in which a child of a folder gives names: `label`, and those that start with it and '/'.
struct Entry {
  enum class Kind : uint8_t {
    kFile,        // "a.npy" is "a".
    kFolder,      // A folder under its own name.
    kStore,       // The folder "g.zarr" is also "g".
    kArchive,     // "g.zarr.zip" and "g.zip" are "g".
    kRepository,  // "models--ORG--NAME" is also "ORG/NAME", at the revision of refs/main.
    kUnserved,    // A file named like another format, whose label is its name.
  };

  Kind kind;
  std::string label;
  std::string file_name;
  const format::Format* format = nullptr;       // For a file.
  const format::FolderFormat* store = nullptr;  // If the child is named like a store.
  Precedence precedence = Precedence::kSecondRank;
  bool may_be_link = false;  // If so, only opening the child tells a file from a folder.
  bool has_alias = false;    // For a folder: whether it also has an entry of another kind.
};

// What a folder lies in. No store or repository lies in another of its kind, so that no name can
// lead very many ways.
enum class Scope : uint8_t { kMount, kRepository, kStore };

Scope ScopeBelow(const Entry& entry, Scope outer);
bool CountsIn(Scope scope, Entry::Kind kind);

// Appends the child's entries. Here and below, `folder` is the path of the folder that has them.
void AddEntries(const format::FormatTable& formats, std::string_view folder, const Child& child,
                std::vector<Entry>& entries);

// The entries that a name could go through, whose first part is `part`, if their files exist.
// Files come in the table's order, and only in their likeliest spellings.
struct EntryGuesser {
  void AddFiles(format::Rank worst_rank);
  // The part is a file's name. Unless `of_any_file`, it must have an extension that a row takes.
  void AddWholeName(bool of_any_file);
  void AddOwnFolder();
  void AddStores();
  void AddRepositories(std::string_view name);

  const format::FormatTable& formats;
  std::string_view folder;
  std::string part;
  bool has_key;  // Whether the name goes on after the part.
  std::vector<Entry> entries = {};
};

}  // namespace tensorslice::server

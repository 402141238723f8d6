// Decides what becomes of each file of a folder that is to be compressed.

#include <algorithm>
#include <array>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/compression.h"
#include "mxq/checkpoint/compress/folder.h"
#include "mxq/checkpoint/compress/opaque.h"
#include "mxq/checkpoint/store/routes.h"

namespace mxq::checkpoint {
namespace {

// Configs and logs stay readable. They would save a block or two of a disk.
constexpr int64_t kLeastPackedBytes = 64 << 10;

// A lone file need not be named so. A damaged one, or a stand-in for one, must not pass as opaque.
absl::StatusOr<bool> ShouldBeSafetensors(const File& file, const Path& name) {
  if (!name.empty()) return IsSafetensors(name);
  if (IsSafetensors(file.path().filename())) return true;
  MXQ_ASSIGN_OR_RETURN(const std::string start, file.ReadStart(kLfsPointerStart.size()));
  const bool has_header = start.size() > kHeaderLengthBytes &&
                          start.compare(4, 5, std::string_view("\0\0\0\0{", 5)) == 0;
  return has_header || start.starts_with(kCompressedMagic) || start == kLfsPointerStart;
}

bool IsPlainText(const Path& name) {
  constexpr std::array kExtensions = {".jinja", ".json", ".md", ".txt", ".yaml"};
  return std::ranges::count(kExtensions, name.extension().native()) > 0;
}

// The output would be next to empty, and its user would then delete the only copy. Two folders may
// well have links to one file, though.
absl::Status CheckIsNoBase(const Path& input, const Inputs& bases) {
  MXQ_ASSIGN_OR_RETURN(const Path root, Resolve(input));
  for (const auto& [base, stamp] : bases.stamps()) {
    MXQ_ASSIGN_OR_RETURN(const Path file, Resolve(base));
    MXQ_ASSIGN_OR_RETURN(const Path folder, Resolve(FolderOf(base)));
    if (file != root && !IsWithin(folder, root)) continue;
    return InvalidArgument("the base needs %s, which is of the input itself",
                           Quoted(base.native()));
  }
  return absl::OkStatus();
}

class CompressionPlanner {
 public:
  CompressionPlanner(Path destination, CompressOptions options)
      : destination_(std::move(destination)), options_(std::move(options)) {
    if (options_.method.base) chooser_.emplace(*options_.method.base);
  }

  absl::StatusOr<Compression> Plan(const Path& input) && {
    MXQ_ASSIGN_OR_RETURN(compression_.tree, ListTree(input));
    const Tree& tree = compression_.tree;
    if (tree.Has(kCompressedListingName)) {
      return InvalidArgument("%s is already compressed", Quoted(input.native()));
    }
    if (tree.files.empty()) return InvalidArgument("%s holds no file", Quoted(input.native()));
    MXQ_RETURN_IF_ERROR(compression_.inputs.Add(tree));
    for (const Path& name : tree.files) MXQ_RETURN_IF_ERROR(AddFile(name));
    MXQ_RETURN_IF_ERROR(CheckShards(tree, tree.files));
    MXQ_RETURN_IF_ERROR(CheckAllMatched());
    if (chooser_) {
      MXQ_RETURN_IF_ERROR(CheckIsNoBase(input, chooser_->inputs()));
      compression_.inputs.Add(chooser_->inputs());
      chooser_->Tell(compression_.findings);
    }
    return std::move(compression_);
  }

 private:
  absl::Status AddFile(const Path& name) {
    if (!CanBeListed(name)) {
      return InvalidArgument("the file's name %s is not UTF-8", Quoted(name.native()));
    }
    MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(Under(compression_.tree.root, name)));
    MXQ_ASSIGN_OR_RETURN(const bool has_tensors, ShouldBeSafetensors(*file, name));
    if (has_tensors) {
      MXQ_ASSIGN_OR_RETURN(const Safetensors source, OpenSafetensors(file));
      MXQ_RETURN_IF_ERROR(CheckNotCompressed(source));
      MXQ_RETURN_IF_ERROR(AddCompressor(source, name));
    } else if (IsWorthPacking(*file, name)) {
      MXQ_RETURN_IF_ERROR(AddCompressor(AsOpaque(file, file->size()), name));
    }
    if (!has_tensors && options_.method.preset != Preset::kExact && !IsPlainText(name)) {
      compression_.findings.files[FileFate::kUnreached].push_back(FileNameOf(name));
    }
    if (has_tensors || file->size() >= kLeastPackedBytes) LinkIfSeen(file->entry().id, name);
    return absl::OkStatus();
  }

  bool IsWorthPacking(const File& file, const Path& name) const {
    if (name.empty()) return true;
    return options_.method.zstd && file.size() >= kLeastPackedBytes &&
           name.extension() != kCompressedExtension && !compression_.tree.Has(CompressedName(name));
  }

  absl::Status AddCompressor(const Safetensors& source, const Path& name) {
    FileCompressor& file =
        compression_.files.try_emplace(name, source, name, options_.method).first->second;
    if (chooser_) {
      MXQ_RETURN_IF_ERROR(
          file.ChooseBases(*chooser_, FileNameOf(name), Under(destination_, CompressedName(name))));
    }
    if (IsOpaque(source)) return absl::OkStatus();
    file.ChooseTreatments(std::bind_front(&CompressionPlanner::WishOf, this));
    return absl::OkStatus();
  }

  void LinkIfSeen(const FileId& id, const Path& name) {
    const auto [seen, is_new] = first_names_.try_emplace(id, name);
    if (is_new) return;
    auto& files = compression_.files;
    const auto own = files.find(name);
    const auto holders = files.find(seen->second);
    const bool are_alike = own == files.end() || holders == files.end()
                               ? own == holders
                               : own->second.RoundsAs(holders->second);
    if (!are_alike) return;
    files.erase(name);
    compression_.links[name] = seen->second;
  }

  // The patterns learn what they match.
  Wish WishOf(const Outcome& each) {
    const std::string full_name = each.FullName();
    const bool kept = options_.keep.Match({each.tensor.name, full_name});
    const bool named_with_file = options_.lossy.MatchQualified(full_name);
    return {.path = each.tensor.name,
            .lossy = options_.lossy.Match({each.tensor.name}) || named_with_file,
            .reason_to_keep = kept ? std::optional("matches --keep") : std::nullopt};
  }

  // A mistyped --keep would cost the tensors that it was meant for.
  absl::Status CheckAllMatched() const {
    for (const Patterns* patterns : {&options_.lossy, &options_.keep}) {
      const std::vector<std::string> complaints = patterns->Unused();
      if (!complaints.empty()) return absl::InvalidArgumentError(complaints.front());
    }
    return absl::OkStatus();
  }

  Path FileNameOf(const Path& name) const {
    return name.empty() ? compression_.tree.root.filename() : name;
  }

  const Path destination_;
  CompressOptions options_;
  std::optional<BaseChooser> chooser_;
  std::map<FileId, Path> first_names_;
  Compression compression_;
};

}  // namespace

absl::StatusOr<Compression> PlanCompression(const Path& input, const Path& destination,
                                            CompressOptions options) {
  return CompressionPlanner(destination, std::move(options)).Plan(input);
}

}  // namespace mxq::checkpoint

#include "mxq/checkpoint/inspect/inspection.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/bases.h"
#include "mxq/checkpoint/compress/folder.h"
#include "mxq/checkpoint/convert/side_files.h"
#include "mxq/checkpoint/inspect/compare.h"
#include "mxq/checkpoint/inspect/originals.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/checkpoint/model/tensors.h"
#include "mxq/checkpoint/quantized/dequantize_file.h"
#include "mxq/checkpoint/tasks/checksum_task.h"

namespace mxq::checkpoint {
namespace {

// A tensor, however it is stored.
struct Held {
  Outcome outcome;
  StoredType read_as = outcome.tensor.type;
  std::function<Steps(const Consumer&)> read;
  bool has_checksums = false;
};

Held HeldExactly(const StoredTensor& tensor, const Path& file) {
  return {.outcome = {.tensor = tensor,
                      .file = file,
                      .action = Action::kExact,
                      .input_bytes = tensor.bytes,
                      .output_bytes = tensor.bytes},
          .read = std::bind_front(ReadSteps, ViewOf(tensor))};
}

// It stands for bf16, which is what engines make of it.
Held HeldWithScales(const ModelTensor& tensor) {
  int64_t bytes = 0;
  for (const StoredTensor* part : tensor.quantized->tensors()) bytes += part->bytes;
  return {.outcome = {.tensor = tensor.stored,
                      .action = Action::kLossy,
                      .reason = BlockFormatOf(tensor.quantized->format).name,
                      .input_bytes = bytes,
                      .output_bytes = tensor.Values(Dtype::kBf16).bytes},
          .read_as = StoredType::kF32,
          .read = std::bind_front(ReadSteps, tensor.Values(Dtype::kF32))};
}

Kind KindOfModel(Format format) {
  static_assert(static_cast<size_t>(Kind::kMxfp8Model) + std::size(kBlockFormats) ==
                EnumNames<Kind>::kNames.size());
  return static_cast<Kind>(static_cast<int>(Kind::kMxfp8Model) + static_cast<int>(format));
}

absl::Status CheckTypeOfScales(const QuantizedWeight& weight) {
  const StoredType expected = StoredTypeOf(ScaleType::kE8M0);
  if (BlockFormatOf(weight.format).scale != ScaleType::kE8M0 || weight.scales.type == expected)
    return absl::OkStatus();
  return InvalidArgument("tensor %s is %s, which engines would misread; expected %s",
                         Quoted(weight.scales.name), NameOf(weight.scales.type), NameOf(expected));
}

absl::StatusOr<Held> HeldQuantized(const QuantizedParts& tensor, const Path& file) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, tensor.DecodingPlan({}));
  const QuantizeSpec& spec = tensor.made_by;
  const char* type = spec.encoding.format == Format::kMxfp8 ? NameOf(spec.encoding.element)
                                                            : NameOf(spec.encoding.format);
  Outcome outcome = {
      .tensor = HeaderOfPart(plan, Part::kValues, tensor.name),
      .file = file,
      .action = Action::kLossy,
      .reason = absl::StrFormat("%s, %s, %s scales", type, NameOf(spec.encoding.direction),
                                NameOf(spec.encoding.scale_layout)),
      .output_bytes = plan.output_bytes()};
  if (spec.block != ScaleBlock::k1x32)
    absl::StrAppendFormat(&outcome.reason, ", %s blocks", NameOf(spec.block));
  if (spec.encoding.transpose_colwise) outcome.reason += ", colwise data transposed";
  if (spec.fusion.activation != Activation::kNone) {
    absl::StrAppendFormat(&outcome.reason, ", after %s", NameOf(spec.fusion.activation));
  }
  for (const auto& [part, view] : tensor.parts) outcome.input_bytes += view.bytes;
  return Held{.outcome = outcome, .read = std::bind_front(DecodeSteps, plan, tensor.parts)};
}

absl::StatusOr<Statistics> Discard(Worker&, int64_t, std::span<const std::byte>) {
  return Statistics();
}

// A report that is damaged shows by its checksum.
absl::StatusOr<std::vector<LoadingEngine>> RecordedEngines(const Path& folder) {
  constexpr int64_t kStartBytes = 16 << 20;
  MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(folder / kReportName));
  MXQ_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(kStartBytes));
  return EnginesIn(start);
}

class Inspector {
 public:
  Inspector(std::optional<Path> original, std::optional<Path> base)
      : original_(std::move(original)), bases_(std::move(base)) {}

  absl::StatusOr<Inspection> Inspect(const Path& path) && {
    MXQ_ASSIGN_OR_RETURN(const bool is_model, IsModel(path));
    MXQ_RETURN_IF_ERROR(is_model ? AddModel(path) : AddTree(path));
    // A broken link in a model's folder is no fault of the model.
    if (const auto bytes = CountBytesUnder(path); bytes.ok()) inspection_.stored_bytes = *bytes;
    return std::move(inspection_);
  }

 private:
  static absl::StatusOr<bool> IsModel(const Path& path) {
    MXQ_ASSIGN_OR_RETURN(const bool is_folder, IsFolder(path));
    if (!is_folder) return false;
    MXQ_ASSIGN_OR_RETURN(const std::vector<Path> names, ListFolder(path));
    const auto has = [&](const Path& name) { return std::ranges::binary_search(names, name); };
    if (has(kJournalName) && !has(kConfigName)) {
      return absl::FailedPreconditionError(
          Quoted(path.native()) + " is an unfinished conversion; run the same `mxq convert` again");
    }
    return has(kConfigName) && !has(kCompressedListingName) &&
           (has(kIndexName) || has(kLoneShardName));
  }

  absl::Status AddModel(const Path& folder) {
    MXQ_ASSIGN_OR_RETURN(const ModelFolder model, OpenModelFolder(folder));
    MXQ_ASSIGN_OR_RETURN(const ModelTensors tensors, GatherTensors(model));
    const ModelConfig& config = model.config;
    const std::optional<Format> format = MainFormatOf(tensors);
    inspection_.kind = format ? KindOfModel(*format) : Kind::kModel;
    auto& facts = inspection_.findings.facts;
    facts[Fact::kModelType] = config.model_type;
    if (format) {
      facts[Fact::kFormat] = NameOf(*format);
      facts[Fact::kDialect] = NameOf(*config.dialect);
      inspection_.findings.engines = RecordedEngines(folder).value_or(std::vector<LoadingEngine>());
    }

    std::vector<Held> held;
    for (const auto& [name, tensor] : tensors) {
      held.push_back(tensor.quantized ? HeldWithScales(tensor) : HeldExactly(tensor.stored, ""));
      if (tensor.quantized) MXQ_RETURN_IF_ERROR(CheckTypeOfScales(*tensor.quantized));
    }
    inspection_.inputs.Add(model.inputs);
    MXQ_RETURN_IF_ERROR(AddConvertedFiles(folder, model.shards));
    return original_ ? Add(held, Originals::OfModel(*original_)) : Add(held);
  }

  absl::Status AddConvertedFiles(const Path& folder,
                                 const std::map<Path, Safetensors>& shards = {}) {
    MXQ_ASSIGN_OR_RETURN(const Listing listing, ReadConvertedListing(folder));
    if (listing.empty()) return absl::OkStatus();
    inspection_.has_checksums = true;
    for (const auto& [name, shard] : shards) {
      if (listing.contains(name) || !CanBeListed(name)) continue;
      return absl::DataLossError(Quoted((folder / name).native()) +
                                 " is no part of the conversion, but engines would load it");
    }
    for (const auto& [name, listed] : listing) {
      MXQ_RETURN_IF_ERROR(inspection_.inputs.Add(folder / name));
      MXQ_ASSIGN_OR_RETURN(inspection_.tasks.emplace_back(),
                           VerifyingTask(folder / name, listed, kConvertedListingName));
    }
    return absl::OkStatus();
  }

  absl::Status AddTree(const Path& path) {
    MXQ_ASSIGN_OR_RETURN(Tree tree, ListTree(path));
    MXQ_ASSIGN_OR_RETURN(ListedTree source, ListedTree::Open(std::move(tree)));
    const std::vector<Path>& names = source.tree().files;
    MXQ_RETURN_IF_ERROR(CheckShards(source.tree(), names));
    for (const Path& name : names) MXQ_RETURN_IF_ERROR(AddMember(source, name));
    const bool is_compressed = !inspection_.compressed.empty() || !source.listing().empty();
    if (!inspection_.kind && !is_compressed) {
      return InvalidArgument("%s holds no .safetensors file", Quoted(path.native()));
    }
    inspection_.has_checksums |= is_compressed;
    inspection_.inputs.Add(bases_.inputs());
    for (const std::string& warning : source.warnings()) Warn(warning);
    if (source.tree().is_folder) {
      inspection_.kind = is_compressed ? Kind::kCompressedFolder : Kind::kFolder;
    }
    return absl::OkStatus();
  }

  absl::Status AddMember(ListedTree& source, const Path& name) {
    const Path path = Under(source.tree().root, source.HolderOf(name));
    MXQ_ASSIGN_OR_RETURN(const int64_t linked, source.HolderOf(name) != name ? FileSize(path) : 0);
    inspection_.linked_bytes += linked;
    MXQ_ASSIGN_OR_RETURN(ListedTree::Member member, source.OpenMember(name));
    if (auto* const compressed = std::get_if<CompressedFile>(&member)) {
      return AddCompressed(std::move(*compressed), name);
    }
    if (auto* const plain = std::get_if<Safetensors>(&member)) {
      MXQ_ASSIGN_OR_RETURN(const std::vector<Held> held, ListUncompressed(std::move(*plain), name));
      return AddFile(held, name);
    }
    inspection_.findings.files[FileFate::kOther].push_back(name);
    if (!source.listing().contains(name)) {
      const bool is_listing = name.filename() == kConvertedListingName;
      return is_listing ? AddConvertedFiles(path.parent_path()) : absl::OkStatus();
    }
    MXQ_RETURN_IF_ERROR(inspection_.inputs.Add(path));
    MXQ_ASSIGN_OR_RETURN(inspection_.tasks.emplace_back(), source.ReadingTask(name, std::nullopt));
    return absl::OkStatus();
  }

  absl::Status AddFile(const std::vector<Held>& held, const Path& name) {
    return original_ ? Add(held, Originals::OfFile(Under(*original_, name))) : Add(held);
  }

  absl::Status AddCompressed(CompressedFile opened, const Path& stored_name) {
    inspection_.kind = Kind::kCompressedFile;
    MXQ_RETURN_IF_ERROR(bases_.AttachTo(opened));
    const CompressedFile& file = inspection_.compressed.emplace_back(std::move(opened));
    inspection_.inputs.Add(*file.file);
    if (const Path& route = file.manifest.base_route; !route.empty()) {
      inspection_.findings.facts.try_emplace(
          Fact::kBase, (stored_name.parent_path() / route).lexically_normal());
    }
    const Path name = RestoredName(stored_name, file.manifest);
    std::vector<Held> held;
    held.reserve(file.manifest.tensors.size());
    for (const CompressedTensor& tensor : file.manifest.tensors) {
      const auto read = [&](const Consumer& consume) { return file.Restore(tensor, consume); };
      held.push_back({.outcome = file.Describe(tensor, name), .read = read, .has_checksums = true});
    }
    if (!file.manifest.is_opaque) return AddFile(held, name);
    if (!name.empty()) inspection_.findings.files[FileFate::kPacked].push_back(name);
    for (const Held& part : held) AddTask(part, Discard).is_file = true;
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Held>> ListUncompressed(Safetensors file, const Path& name) {
    const bool is_quantized = IsQuantized(file);
    inspection_.kind = is_quantized ? Kind::kQuantizedFile : Kind::kSafetensorsFile;
    inspection_.inputs.Add(*file.file);
    std::vector<Held> held;
    if (is_quantized) {
      MXQ_ASSIGN_OR_RETURN(const auto quantized,
                           WithContext(TakeQuantized(file), Quoted(file.file->path().native())));
      for (const QuantizedParts& tensor : quantized) {
        MXQ_ASSIGN_OR_RETURN(held.emplace_back(), HeldQuantized(tensor, name));
      }
    }
    for (const auto& [tensor_name, tensor] : file.tensors) {
      held.push_back(HeldExactly(tensor, name));
    }
    return held;
  }

  absl::Status Add(const std::vector<Held>& held) {
    for (const Held& tensor : held) AddTask(tensor, tensor.has_checksums ? Discard : Consumer());
    return absl::OkStatus();
  }

  absl::Status Add(const std::vector<Held>& held, absl::StatusOr<Originals> originals) {
    MXQ_RETURN_IF_ERROR(WithContext(originals.status(), "the original"));
    inspection_.inputs.Add(originals->inputs());
    for (const Held& tensor : held) {
      const TensorHeader& header = tensor.outcome.tensor;
      const View* original = originals->Find(header.name);
      if (original == nullptr) {
        Warn("the original has no tensor " + Quoted(tensor.outcome.FullName()));
        MXQ_RETURN_IF_ERROR(Add({tensor}));
        continue;
      }
      const auto compare = CompareWith(*original, {header.name, tensor.read_as, header.shape});
      MXQ_RETURN_IF_ERROR(AboutTensor(compare.status(), tensor.outcome.FullName()));
      Task& task = AddTask(tensor, *compare);
      task.counted = Direction::kRowwise;
      task.measured = true;
    }
    for (const std::string& name : originals->unclaimed()) {
      Warn("only the original has tensor " + Quoted(name));
    }
    return absl::OkStatus();
  }

  // With no consumer, the tensor is not read.
  Task& AddTask(const Held& tensor, const Consumer& consume) {
    Task& task = inspection_.tasks.emplace_back(Task{tensor.outcome});
    if (consume) task.cut = [read = tensor.read, consume](Task&) { return read(consume); };
    return task;
  }

  void Warn(std::string warning) { inspection_.findings.warnings.push_back(std::move(warning)); }

  const std::optional<Path> original_;
  Bases bases_;
  Inspection inspection_;
};

}  // namespace

absl::StatusOr<Inspection> PlanInspection(const Path& path, const std::optional<Path>& original,
                                          const std::optional<Path>& base) {
  return Inspector(original, base).Inspect(path);
}

absl::StatusOr<Report> RunInspection(Inspection& inspection, Client& client, Progress& progress) {
  MXQ_RETURN_IF_ERROR(RunTasks(inspection.tasks, client, progress));
  MXQ_RETURN_IF_ERROR(inspection.inputs.CheckUnchanged());
  Report report = inspection.findings;
  report.facts[Fact::kKind] = NameOf(*inspection.kind);
  report.facts[Fact::kChecksums] = inspection.has_checksums ? "verified" : "none";
  report.Add(inspection.tasks);
  if (const std::optional<int64_t> stored = inspection.stored_bytes) {
    const int64_t saved = report.total.output_bytes - report.total.input_bytes +
                          report.packed_bytes.output - report.packed_bytes.input;
    report.file_bytes = {*stored, *stored + inspection.linked_bytes + saved};
  }
  for (const Outcome* outcome : report.tensors) {
    if (outcome->statistics.nonfinite_blocks() == 0) continue;
    report.warnings.push_back(absl::StrFormat("tensor %s differs from the original in NaN or Inf",
                                              Quoted(outcome->FullName())));
  }
  return report;
}

}  // namespace mxq::checkpoint

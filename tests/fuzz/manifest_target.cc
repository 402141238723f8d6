// The input is a letter for the kind of manifest, its text, a zero byte, and any data.
//
// A manifest that parses gets the files and checksums that it asks for, which mutation would never
// hit upon. The safetensors target covers files that disagree with theirs.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "mxq/base/json.h"
#include "mxq/checkpoint/compress/decompression.h"
#include "mxq/checkpoint/convert/journal.h"
#include "mxq/checkpoint/quantized/dequantize_file.h"
#include "mxq/checkpoint/quantized/manifest.h"
#include "mxq/checkpoint/store/checksum.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/files.h"
#include "mxq/tests/fuzz/hollow_worker.h"
#include "mxq/tests/fuzz/targets.h"

namespace mxq::fuzz {
namespace {

using checkpoint::ChecksumOf;
using checkpoint::Path;
using checkpoint::TensorHeader;

void FuzzQuantized(const std::string& text) {
  const auto manifest = checkpoint::DecodeManifest(text);
  if (!Accepted(manifest)) return;
  std::vector<TensorHeader> parts;
  for (const auto& [name, spec] : *manifest) {
    const absl::StatusOr<Plan> plan = Plan::Create(spec);
    if (!Accepted(plan)) return;
    const auto again = Must(checkpoint::DecodeManifest(checkpoint::EncodeManifest({{name, spec}})));
    MXQ_REQUIRE(Must(Plan::Create(again.at(name))).spec() == plan->spec());
    for (const Part part : plan->outputs()) {
      parts.push_back(checkpoint::HeaderOfPart(*plan, part, checkpoint::NameOfPart(name, part)));
      MXQ_REQUIRE(Must(parts.back().CountBytes()) == plan->bytes(part));
    }
  }
  const Path& folder = EmptyFolder();
  if (!PutTensors(folder / "in", parts, {{checkpoint::kManifestKey, text}})) return;
  checkpoint::FilePlan plan = Must(checkpoint::PlanDequantize(folder / "in", {}));
  Must(CarryOut(plan, folder / "out"));
}

// Gives each chunk the checksums of what is there for it, and tells whether one is a frame.
bool MendChecksums(checkpoint::CompressedFile& compressed) {
  bool has_frames = false;
  HollowWorker worker;
  for (checkpoint::CompressedTensor& tensor : compressed.manifest.tensors) {
    for (int64_t i = 0; i < std::ssize(tensor.chunks); ++i) {
      checkpoint::StoredChunk& chunk = tensor.chunks[i];
      std::string stored;
      for (const auto [at, size] : chunk.runs) stored += Must(compressed.file->ReadText(at, size));
      chunk.checksum = ChecksumOf(stored);
      has_frames |= chunk.packed;
      if (!chunk.codec().takes_base) continue;
      const checkpoint::ChunkLayout layout(tensor.original, compressed.manifest.chunk_bytes, i);
      std::vector<std::byte> base(layout.bytes);
      Must(tensor.base.value().read(worker, layout.at, base));
      chunk.base_checksum = ChecksumOf(base);
    }
  }
  return has_frames;
}

// A route must not lead the fuzzer out of its folder.
bool NamesAnotherBase(const Path& path) {
  const auto opened = checkpoint::OpenTensorFile(path);
  const auto* file = opened.ok() ? std::get_if<checkpoint::CompressedFile>(&*opened) : nullptr;
  return file != nullptr && std::ranges::count(file->manifest.base_route, "..") > 0;
}

// Beside it is a file "base".
void Restore(const std::string& bytes, const std::string& base = "") {
  const Path& folder = EmptyFolder();
  const Path path = Put(folder / "in", bytes);
  if (NamesAnotherBase(path)) return;
  Put(folder / "base", base);
  auto restoring = checkpoint::PlanDecompression(path);
  if (!Accepted(restoring)) return;
  const bool has_frames = MendChecksums(restoring->files.at(""));
  const bool restored = Accepted(CarryOut(restoring->plans.at(""), folder / "out"));
  MXQ_REQUIRE(restored || has_frames);  // Only a frame can still be wrong.
}

// The original's header comes before the data. In the manifest, HEADER stands for what is said of
// it, and without that the file is opaque. Its base has the same header.
void FuzzCompressed(const std::string& draft, std::string_view rest) {
  const std::string header = WithLength(TakeUntil('\0', rest));
  const Json about_header = {{"size", header.size()}, {"checksum", ChecksumOf(header)}};
  const std::string text = absl::StrReplaceAll(draft, {{"HEADER", Dump(about_header)}});
  const std::string magic(checkpoint::kCompressedMagic);
  const std::string length = WithLength(text).substr(0, checkpoint::kHeaderLengthBytes);
  const std::string lead = absl::StrContains(draft, "HEADER") ? header : "";
  const auto original = checkpoint::DecodeHeader(header);
  int64_t base_bytes = 0;
  for (const auto& [name, tensor] : original.ok() ? original->tensors : checkpoint::TensorMap()) {
    base_bytes += tensor.bytes;
  }
  std::string base(rest);
  base.resize(std::min(base_bytes, kMaxDataBytes));
  Restore(magic + lead + std::string(rest) + text + ChecksumOf(text) + length + magic, lead + base);
}

// The file's own header comes before the data. In it, METADATA stands for the manifest.
void FuzzCompressedVersion1(const std::string& text, std::string_view rest) {
  const Json metadata = {{checkpoint::kCompressedKey, text},
                         {checkpoint::kCompressedChecksumKey, ChecksumOf(text)}};
  const std::string draft(TakeUntil('\0', rest));
  Restore(WithLength(absl::StrReplaceAll(draft, {{"METADATA", Dump(metadata)}})).append(rest));
}

void FuzzListing(const std::string& text) {
  const Path& folder = EmptyFolder();
  const Path own = checkpoint::kCompressedListingName;
  Put(folder / own, text);
  const std::vector<Path> present = {".metadata", "rank0/model.safetensors", "z"};
  checkpoint::Tree tree = {folder, /*is_folder=*/true, present, /*folders=*/{"rank0"}};
  tree.files.insert(tree.files.begin() + 1, own);
  const auto listed = checkpoint::ListedTree::Open(tree);
  if (!Accepted(listed)) return;
  // Each file is listed or warned of, and nothing else is either, but for links to them.
  size_t links = 0;
  for (const auto& [name, entry] : listed->listing()) {
    MXQ_REQUIRE(std::ranges::count(present, listed->HolderOf(name)) == 1);
    MXQ_REQUIRE(checkpoint::StaysInside(name) && listed->tree().Has(name));
    links += listed->HolderOf(name) != name ? 1 : 0;
  }
  MXQ_REQUIRE(listed->listing().size() + listed->warnings().size() == present.size() + links);
}

void FuzzJournal(const std::string& text) {
  const Path& folder = EmptyFolder();
  const Path journal = folder / checkpoint::kJournalName;
  std::filesystem::create_directory(journal);
  Put(journal / (ChecksumOf("shard") + ".json"), text);
  Put(folder / "shard", "data");
  Put(folder / "stranger", "data");
  const auto opened =
      checkpoint::Journal::Open(folder, {{"shard", "print"}}, /*claim=*/{},
                                [](const Path&) { return absl::StatusOr<bool>(false); });
  MXQ_REQUIRE(checkpoint::Exists(folder / "stranger").value());  // Whatever the record names.
  std::vector<checkpoint::Task> tasks(2);
  const bool kept = !Accepted(opened) || (*opened)->Recall("shard", tasks);
  MXQ_REQUIRE(checkpoint::Exists(folder / "shard").value() == kept);
}

}  // namespace

void FuzzManifest(std::string_view input) {
  if (input.empty()) return;
  const char kind = input.front();
  input.remove_prefix(1);
  const std::string text(TakeUntil('\0', input));
  if (kind == 'q') FuzzQuantized(text);
  if (kind == 'c') FuzzCompressed(text, input);
  if (kind == '1') FuzzCompressedVersion1(text, input);
  if (kind == 'l') FuzzListing(text);
  if (kind == 'j') FuzzJournal(text);
}

}  // namespace mxq::fuzz

// The input is a letter for the kind of manifest, its text, a zero byte, and any data.
//
// A manifest that parses gets the files and checksums that it asks for, which mutation would never
// hit upon. The safetensors target covers files that disagree with theirs.

#include <algorithm>
#include <string>
#include <vector>

#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/compress/compression.h"
#include "mxq/client/checkpoint/convert/journal.h"
#include "mxq/client/checkpoint/dequantize_file.h"
#include "mxq/client/checkpoint/manifest.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/files.h"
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

// Gives each chunk the checksum of what `file` holds for it.
void Vouch(const checkpoint::Safetensors& file, checkpoint::CompressedManifest& manifest) {
  using Stream = checkpoint::ChunkLayout::Stream;
  for (checkpoint::CompressedTensor& tensor : manifest.tensors) {
    const std::vector<TensorHeader> parts = StoredPartsOf(tensor, manifest.zstd);
    Stream frame = {0, 0};
    for (int64_t chunk = 0; chunk < std::ssize(tensor.chunks); ++chunk) {
      frame = {frame.at + frame.bytes, tensor.chunks[chunk].frame_bytes};
      const std::vector<Stream> streams =
          manifest.zstd ? std::vector{frame}
                        : checkpoint::ChunkLayout(tensor, manifest.chunk_bytes, chunk).streams;
      checkpoint::RunningChecksum checksum;
      for (size_t i = 0; i < streams.size(); ++i) {
        std::vector<std::byte> bytes(streams[i].bytes);
        Must(file.tensors.at(parts[i].name).Read(streams[i].at, bytes));
        checksum.Add(bytes);
      }
      tensor.chunks[chunk].checksum = checksum.text();
    }
  }
}

void FuzzCompressed(const std::string& text, std::string_view data) {
  auto manifest = checkpoint::DecodeCompressed(
      {{checkpoint::kCompressedKey, text}, {checkpoint::kCompressedChecksumKey, ChecksumOf(text)}});
  if (!Accepted(manifest)) return;
  std::vector<TensorHeader> parts;
  for (const checkpoint::CompressedTensor& tensor : manifest->tensors) {
    std::ranges::move(StoredPartsOf(tensor, manifest->zstd), std::back_inserter(parts));
  }
  const Path& folder = EmptyFolder();
  if (!PutTensors(folder / "draft", parts, {}, data)) return;
  Vouch(Must(checkpoint::OpenSafetensors(folder / "draft")), *manifest);
  PutTensors(folder / "in", parts, EncodeCompressed(*manifest), data);

  checkpoint::Decompression restoring = Must(checkpoint::PlanDecompression(folder / "in"));
  const bool restored = Accepted(CarryOut(restoring.plans.at(""), folder / "out"));
  MXQ_REQUIRE(restored || manifest->zstd);  // Only a frame can still be wrong.
}

void FuzzListing(const std::string& text) {
  const Path& folder = EmptyFolder();
  Put(folder / checkpoint::kListingName, text);
  const std::vector<Path> present = {".metadata", "rank0/model.safetensors", "z"};
  checkpoint::Tree tree = {folder, /*is_folder=*/true, present, /*folders=*/{"rank0"}};
  tree.files.insert(tree.files.begin() + 1, checkpoint::kListingName);
  std::vector<std::string> warnings;
  const auto listing = TakeListing(tree, warnings);
  if (!Accepted(listing)) return;
  // Each file is listed or warned of, and nothing else is either.
  for (const auto& [name, checksum] : *listing) {
    MXQ_REQUIRE(name == checkpoint::kListingName || std::ranges::count(present, name) == 1);
  }
  const size_t listed = listing->size() - listing->count(checkpoint::kListingName);
  MXQ_REQUIRE(listed + warnings.size() == present.size());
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
  if (kind == 'l') FuzzListing(text);
  if (kind == 'j') FuzzJournal(text);
}

}  // namespace mxq::fuzz

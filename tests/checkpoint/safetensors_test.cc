#include "mxq/checkpoint/safetensors/safetensors.h"

#include <array>
#include <string>
#include <utility>

#include "gmock/gmock.h"
#include "mxq/tests/checkpoint/scratch.h"

namespace mxq::checkpoint {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

std::string Entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return absl::StrFormat(R"("%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s]})", name, dtype,
                         shape, offsets);
}

std::string FileOf(const std::string& entries, const std::string& data) {
  return WithHeader("{" + entries + "}", data);
}

class SafetensorsTest : public ScratchTest {
 protected:
  absl::StatusOr<Safetensors> Open(const std::string& bytes) const {
    return OpenSafetensors(Write("model.safetensors", bytes));
  }

  // Each tensor's bytes.
  std::map<std::string, std::string> Contents(const std::string& bytes) const {
    const Safetensors file = Open(bytes).value();
    std::map<std::string, std::string> contents;
    for (const auto& [name, tensor] : file.tensors) {
      contents[name] = tensor.file->ReadText(tensor.offset, tensor.bytes).value();
    }
    return contents;
  }
};

TEST_F(SafetensorsTest, ReadsHeadersHoweverTheyAreSaved) {
  const std::string x = Entry("x", "F32", "1", "0,4");
  std::string pickle_lookalike = "{" + x + "}";
  pickle_lookalike.resize(0x280, ' ');
  for (const std::string& header : {
           "{" + x + "}",
           "{" + x + "} ",  // One of these two leaves the data at an odd offset.
           " \n\t{\r\n" + x + "\r\n}\n",
           "{\"__metadata__\":null," + x + "}",
           "{" + x + ",\"__metadata__\":{}}",
           std::string(R"({"x":{"data_offsets":[0,4],"new":{"a":[1]},"shape":[],"dtype":"F32"}})"),
           pickle_lookalike,
       }) {
    EXPECT_THAT(Contents(WithHeader(header, "abcd")), ElementsAre(Pair("x", "abcd"))) << header;
  }
}

TEST_F(SafetensorsTest, ReadsEmptyTensorsSubByteTypesAndAnyNames) {
  EXPECT_THAT(Contents(FileOf("", "")), IsEmpty());
  EXPECT_THAT(Contents(FileOf(Entry("重み", "F4", "2,2", "3,5") + "," +
                                  Entry("", "F64", "4611686018427387904,0", "3,3") + "," +
                                  Entry(R"(\u00e9\"{)", "F6_E2M3", "4", "0,3"),
                              "abcde")),
              ElementsAre(Pair("", ""), Pair("é\"{", "abc"), Pair("重み", "de")));
}

TEST_F(SafetensorsTest, NamesTheCauseOfEachRefusal) {
  const std::string a = Entry("a", "U8", "4", "0,4");
  const std::pair<std::string, std::string> cases[] = {
      {"", "truncated: it has 0 bytes"},
      {FileOf(a, "abcd").substr(0, 20), "truncated"},
      {FileOf(a, "abc"), "truncated"},
      {FileOf(a, "abcde"), "1 trailing bytes"},
      {FileOf(a + "," + Entry("b", "U8", "1", "5,6"), "abcdef"),
       "hole of 1 bytes before tensor \"b\""},
      {FileOf(a + "," + Entry("b", "U8", "2", "3,5"), "abcde"), "tensor \"b\" overlaps"},
      {FileOf(a + "," + a, "abcd"), "\"a\" appears twice"},
      {FileOf(Entry("w", "F32", "1000,1000", "0,4"), "abcd"),
       "tensor \"w\": F32 [1000, 1000] takes 4000000 bytes, but its offsets give 4"},
      {FileOf(Entry("w", "F32", "4294967296,4294967296", "0,0"), ""), "too large"},
      {FileOf(Entry("w", "F4", "3", "0,2"), "ab"), "ends inside a byte"},
      {FileOf(Entry("w", "U8", "-1", "0,0"), ""), "\"shape\" must be"},
      {FileOf(Entry("w", "U8", "1.5", "0,1"), "a"), "\"shape\" must be"},
      {FileOf(Entry("w", "U8", "0", "4,0"), ""), "\"data_offsets\" must be"},
      {FileOf(Entry("w", "U8", "0", "9223372036854775807,9223372036854775807"), ""),
       "\"data_offsets\" must be"},
      {FileOf(Entry(R"(\u001b[2J)", "Q4", "0", "0,0"), ""), R"("\x1b[2J": unknown dtype "Q4")"},
      {FileOf(R"("w":[])", ""), "tensor \"w\": \"dtype\" must be a string"},
      {FileOf(R"("__metadata__":{"step":7})", ""), "__metadata__: \"step\" must be a string"},
      {FileOf(R"("__metadata__":"x")", ""), "expected an object of strings"},
      {FileOf("\"w\":" + std::string(1'000'000, '['), ""), "nested more than 64 deep"},
      {FileOf("\"\xFF\":1", ""), "invalid JSON"},
      {WithHeader("[]"), "expected an object"},
      {WithHeader("{} x"), "invalid JSON"},
      {WithHeader(std::string("{}\0x", 4)), "zero byte"},
      {"plain text, of some length", "the limit is 100000000"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"},
      {std::string("GGUF\3\0\0\0\1\0\0\0", 12), "GGUF"},
      {std::string("PK\3\4\0\0\10\10\0\0", 10), "PyTorch pickle"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9", "Python pickle"},
      {"<!DOCTYPE html>", "web page"},
  };
  for (const auto& [bytes, cause] : cases) {
    EXPECT_THAT(MessageOf(Open(bytes).status()),
                AllOf(HasSubstr("model.safetensors"), HasSubstr(cause)));
  }
}

TEST_F(SafetensorsTest, NoticesAFileThatShrinksWhileOpen) {
  const Safetensors file = Open(FileOf(Entry("a", "U8", "4", "0,4"), "abcd")).value();
  Write("model.safetensors", "");
  std::byte bytes[4];
  EXPECT_THAT(MessageOf(file.tensors.at("a").Read(0, bytes)), HasSubstr("became shorter"));
}

TEST_F(SafetensorsTest, WritesAlignedTensorsThatReadBack) {
  StoredTensor byte = {{"byte", StoredType::kU8, {3}}};
  StoredTensor wide = {{"wide", StoredType::kF64, {}}};
  ASSERT_TRUE(
      CreateSafetensors(folder_ / "out", std::array{&byte, &wide}, {{"ключ", "\"\n"}}).ok());
  const auto write = [](const StoredTensor& tensor, const std::string& bytes) {
    return tensor.Write(0, std::as_bytes(std::span(bytes)));
  };
  EXPECT_EQ(write(byte, "abc"), absl::OkStatus());
  EXPECT_EQ(write(wide, "12345678"), absl::OkStatus());
  EXPECT_EQ(write(wide, "123456789").code(), absl::StatusCode::kOutOfRange);

  EXPECT_EQ(wide.offset % 8, 0);
  EXPECT_THAT(Contents(Read("out")), ElementsAre(Pair("byte", "abc"), Pair("wide", "12345678")));
  EXPECT_THAT(Open(Read("out"))->metadata, ElementsAre(Pair("ключ", "\"\n")));
}

TEST_F(SafetensorsTest, RefusesToWriteANameTwice) {
  for (const std::string name : {"a", kMetadataKey}) {
    StoredTensor first = {{"a"}};
    StoredTensor second = {{name}};
    EXPECT_THAT(
        MessageOf(CreateSafetensors(folder_ / "out", std::array{&first, &second}, {}).status()),
        HasSubstr(Quoted(name) + " would be used twice"));
  }
  EXPECT_THAT(List(), IsEmpty());
}

}  // namespace
}  // namespace mxq::checkpoint

#include <discosphere/checkpoint/safetensors.h>

#include <discosphere/basis/spec_json.h>
#include <discosphere/support/integer.h>
#include <discosphere/support/names.h>

#include <algorithm>
#include <array>
#include <bit>

namespace discosphere::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read without swapping bytes");

constexpr uint64_t kLengthBytes = sizeof(uint64_t);  // the header's length, which its opening brace follows
constexpr uint64_t kMaxHeaderBytes = uint64_t{32} << 20;
constexpr uint64_t kHugeCount = uint64_t{1} << 62;  // two below this add up within int64_t
constexpr int64_t kJsonValuesPerTensor = 16;        // enough for its entry in the header
constexpr const char* kMetadataKey = "__metadata__";

constexpr std::array<Named<uint64_t>, 19> kTypeBytes{{{"BOOL", 1},
                                                      {"U8", 1},
                                                      {"I8", 1},
                                                      {"F8_E4M3", 1},
                                                      {"F8_E5M2", 1},
                                                      {"F8_E4M3FNUZ", 1},
                                                      {"F8_E5M2FNUZ", 1},
                                                      {"F8_E8M0", 1},
                                                      {"U16", 2},
                                                      {"I16", 2},
                                                      {"F16", 2},
                                                      {"BF16", 2},
                                                      {"U32", 4},
                                                      {"I32", 4},
                                                      {"F32", 4},
                                                      {"U64", 8},
                                                      {"I64", 8},
                                                      {"F64", 8},
                                                      {"C64", 8}}};

uint64_t bytes_of_type(const std::string& type) { return value_named(kTypeBytes, "tensor type", type); }

uint64_t count_from(const Json& number, const std::string& name) {
  require(number.is_number_unsigned() && number.get<uint64_t>() < kHugeCount, "tensor \"", name,
          "\" has a size or offset that is negative, fractional or huge", kDamagedFile);
  return number;
}

TensorEntry entry_from(const std::string& name, const Json& fields) {
  const Json& offsets = fields.at("data_offsets");
  require(offsets.size() == 2 && fields.at("shape").is_array(), "tensor \"", name,
          "\" lacks a shape or a pair of offsets", kDamagedFile);
  TensorEntry entry{
      fields.at("dtype"), {}, count_from(offsets.at(0), name), bytes_of_type(fields.at("dtype"))};
  uint64_t bound = entry.bytes;  // also of an empty tensor, whose strides must not overflow
  for (const Json& number : fields.at("shape")) {
    const uint64_t extent = count_from(number, name);
    require(extent < kHugeCount / bound, "tensor \"", name, "\" has an impossibly large shape", kDamagedFile);
    bound *= std::max<uint64_t>(extent, 1);
    entry.bytes *= extent;
    entry.shape.push_back(static_cast<int64_t>(extent));
  }
  require(entry.begin + entry.bytes == count_from(offsets.at(1), name), "tensor \"", name, "\" takes ",
          entry.bytes, " bytes, and its offsets are ", offsets.dump(), kDamagedFile);
  return entry;
}

void check_coverage(const std::map<std::string, TensorEntry>& tensors, uint64_t data_bytes) {
  std::vector<std::tuple<uint64_t, uint64_t, std::string_view>> spans;
  for (const auto& [name, entry] : tensors) spans.emplace_back(entry.begin, entry.bytes, name);
  std::ranges::sort(spans);
  uint64_t end = 0;
  for (const auto& [begin, bytes, name] : spans) {
    require(begin == end, "tensor \"", name, "\" starts at byte ", begin, " and the one before it ends at ",
            end, ", so they ", begin < end ? "overlap" : "leave a gap", kDamagedFile);
    end += bytes;
  }
  require(end == data_bytes, "the header describes ", end, " bytes of data and there are ", data_bytes,
          end > data_bytes ? ", so it is truncated" : "", kDamagedFile);
}

}  // namespace

// torch.save writes a zip archive, or in its older form a bare pickle.
bool is_pickle(std::string_view start) {
  return start.starts_with("PK\x03\x04") ||
         (start.starts_with('\x80') && start.size() > kLengthBytes && start[kLengthBytes] != '{');
}

SafetensorsReader::SafetensorsReader(std::unique_ptr<std::istream> stream) : stream_(std::move(stream)) {
  const auto size =
      static_cast<uint64_t>(std::max<std::streamoff>(stream_->seekg(0, std::ios::end).tellg(), 0));
  std::string start(std::min(size, kLengthBytes + 1), ' ');
  read(0, start.size(), start.data());
  require(!is_pickle(start),
          "it is a pickle, from torch.save, and C++ reads safetensors; convert it with "
          "`python -m discosphere to-safetensors FILE NEW_FILE`");
  require(!start.starts_with("version h"),
          "it is a Git LFS pointer and not the file itself; run `git lfs pull`");
  require(start.size() > kLengthBytes && start[kLengthBytes] == '{',
          "it does not start as a safetensors file does; check the path, or copy the file again");
  uint64_t header_bytes = 0;
  read(0, kLengthBytes, &header_bytes);
  require(header_bytes <= std::min(size - kLengthBytes, kMaxHeaderBytes), "its header claims ", header_bytes,
          " bytes, in a file of ", size, " and with a limit of ", kMaxHeaderBytes, kDamagedFile);
  std::string text(header_bytes, ' ');
  read(kLengthBytes, header_bytes, text.data());
  data_start_ = kLengthBytes + header_bytes;
  check_json_size(text);
  try {
    const Json header = Json::parse(text);
    for (const auto& [name, fields] : header.items()) {
      if (name != kMetadataKey) {
        tensors_[name] = entry_from(name, fields);
      } else if (!fields.is_null()) {
        metadata_ = fields.get<Metadata>();
      }
    }
  } catch (const Json::exception& error) {
    refuse("its header is not valid (", brief_message(error), ')', kDamagedFile);
  }
  check_coverage(tensors_, size - data_start_);
}

void SafetensorsReader::read(uint64_t begin, uint64_t bytes, void* to) const {
  stream_->seekg(static_cast<std::streamoff>(data_start_ + begin));
  stream_->read(static_cast<char*>(to), static_cast<std::streamsize>(bytes));
  require(!stream_->fail(), "reading ", bytes, " bytes at ", data_start_ + begin, " failed", kDamagedFile);
}

void write_safetensors(const Append& append, const TensorForms& tensors, const BytesOf& bytes_of,
                       const Metadata& metadata) {
  require(!tensors.contains(kMetadataKey), "a tensor is named ", kMetadataKey, "; rename it");
  Json header = {{kMetadataKey, metadata}};
  std::vector<std::pair<std::string, uint64_t>> sizes;  // in the file's order
  uint64_t end = 0;
  for (const uint64_t width : {8, 4, 2, 1}) {  // widest first, which aligns them all
    for (const auto& [name, tensor] : tensors) {
      if (bytes_of_type(tensor.type) != width) continue;
      uint64_t size = width;
      for (const int64_t extent : tensor.shape) size *= extent;
      header[name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {end, end + size}}};
      end += size;
      sizes.emplace_back(name, size);
    }
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();
  require(length <= kMaxHeaderBytes && std::ssize(tensors) <= kMaxJsonValues / kJsonValuesPerTensor,
          "the model has ", tensors.size(), " tensors and needs a header of ", length,
          " bytes, too much to read back; save it in parts");
  append({reinterpret_cast<const char*>(&length), sizeof(length)});
  append(text);
  for (const auto& [name, size] : sizes) {
    const std::string_view bytes = bytes_of(name);
    require(bytes.size() == size, "tensor \"", name, "\" takes ", size, " bytes, not ", bytes.size());
    append(bytes);
  }
}

}  // namespace discosphere::detail

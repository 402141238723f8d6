#include <iostream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/client/cli/commands.h"
#include "mxq/client/cli/units.h"
#include "mxq/kernels/plan/build_info.h"

namespace mxq::cli {
namespace {

std::string InfoJson(const ServerInfo& info) {
  Json json = {{"version", info.version}, {"features", info.features}, {"devices", Json::array()}};
  for (const DeviceInfo& device : info.devices) {
    json["devices"].push_back({{"name", device.name},
                               {"description", device.description},
                               {"memory_bytes", device.memory_bytes},
                               {"staging_limit_bytes", device.staging_limit_bytes},
                               {"resident_limit_bytes", device.resident_limit_bytes},
                               {"warning", device.warning}});
  }
  for (const auto& [name, limit] : kNamedLimits) json["limits"][name] = info.limits.*limit;
  return Dump(json, /*indent=*/2) + "\n";
}

std::string InfoText(const ServerInfo& info) {
  std::string text;
  const auto add_line = [&](const std::string& label, const std::string& value) {
    absl::StrAppendFormat(&text, "%-25s %s\n", label, value);
  };
  add_line("version", info.version);
  for (const DeviceInfo& device : info.devices) {
    std::string about =
        absl::StrFormat("%s; %s of memory, %s for staging", device.description,
                        SizeText(device.memory_bytes), SizeText(device.staging_limit_bytes));
    if (device.resident_limit_bytes > 0) {
      about += ", " + SizeText(device.resident_limit_bytes) + " for resident tensors";
    }
    add_line("device " + device.name, about);
    if (!device.warning.empty()) add_line("warning", device.warning);
  }
  std::map<std::string, std::vector<std::string>> features;
  for (const std::string& feature : info.features) {
    const std::pair<std::string, std::string> kind_and_name = absl::StrSplit(feature, ':');
    features[kind_and_name.first].push_back(kind_and_name.second);
  }
  for (const auto& [kind, names] : features) add_line(kind, absl::StrJoin(names, ", "));
  for (const auto& [name, limit] : kNamedLimits) {
    if (info.limits.*limit > 0) add_line(name, std::to_string(info.limits.*limit));
  }
  return text;
}

}  // namespace

absl::Status Info(const Call& call) {
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(call.engine, *call.console));
  MXQ_ASSIGN_OR_RETURN(const ServerInfo info, client->GetInfo());
  std::cout << (call.json ? InfoJson(info) : InfoText(info));
  return absl::OkStatus();
}

}  // namespace mxq::cli

#include "mxq/checkpoint/store/routes.h"

#include <algorithm>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/paths.h"
#include "mxq/checkpoint/store/urls.h"

namespace mxq::checkpoint {
namespace {

Path Normal(const Path& path) {
  const Path normal = path.lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

// With no link in its folder, though it may be one itself.
absl::StatusOr<Location> LocationOf(const Path& file) {
  if (UrlStorageOf(file) != nullptr) return Location(file);
  MXQ_ASSIGN_OR_RETURN(const Path folder, Resolve(FolderOf(file)));
  return Location(folder / file.filename());
}

Path Beside(Location file, const Path& route) {
  file.within = Normal(file.within.parent_path() / route);
  return file.Join();
}

}  // namespace

bool IsWithin(const Path& path, const Path& folder) {
  const Path relative = Normal(path).lexically_relative(Normal(folder));
  return !relative.empty() && *relative.begin() != "..";
}

absl::StatusOr<Path> RouteFrom(const Path& file, const Path& target) {
  MXQ_ASSIGN_OR_RETURN(const Location from, LocationOf(file));
  MXQ_ASSIGN_OR_RETURN(const Path resolved, Resolve(target));
  const Location to(resolved);
  if (from.store != to.store) return Normal(to.within).filename();
  return Normal(to.within).lexically_relative(Normal(from.within).parent_path());
}

absl::StatusOr<std::vector<Path>> FollowRoute(const Path& file, const Path& route) {
  MXQ_ASSIGN_OR_RETURN(const Location named, LocationOf(file));
  MXQ_ASSIGN_OR_RETURN(const Path resolved, Resolve(file));
  // The file may be a link to where it was written.
  std::vector places = {Beside(named, route), Beside(Location(resolved), route)};
  // Or the target may have been put beside it, or beside a folder that it is in.
  Path sibling = route.filename();
  for (auto ups = std::ranges::count(route, ".."); ups >= 0; --ups, sibling = ".." / sibling) {
    const Path place = Beside(named, sibling);
    if (!IsWithin(named.Join(), place)) places.push_back(place);
  }
  return places;
}

}  // namespace mxq::checkpoint

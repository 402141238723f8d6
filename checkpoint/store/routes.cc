#include "mxq/checkpoint/store/routes.h"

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
  // The file may be a link to where it was written, or the two may have been put side by side.
  return std::vector{Beside(named, route), Beside(Location(resolved), route),
                     Beside(named, route.filename())};
}

}  // namespace mxq::checkpoint

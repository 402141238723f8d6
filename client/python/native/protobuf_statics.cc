// Keeps the system's Protobuf apart from the copies in other packages, such as grpcio-tools.
//
// GCC marks the statics of inline functions as unique, and the loader then gives a whole process
// one of each, even across versions with different layouts. But it searches this module before the
// libraries that it needs, so these ordinary definitions win, and are shared with nobody.

#include <cstdint>

namespace mxq::python {

// A pointer, and the guard of its initialization.
#define MXQ_OWN_STATIC(name, mangled)                            \
  [[gnu::visibility("default")]] void* name asm("_ZZN" mangled); \
  [[gnu::visibility("default")]] int64_t name##_guard asm("_ZGVZN" mangled)

MXQ_OWN_STATIC(shutdown_data, "6google8protobuf8internal12ShutdownData3getEvE4data");
MXQ_OWN_STATIC(
    empty_tables,
    "6google8protobuf20FileDescriptorTables16GetEmptyInstanceEvE22file_descriptor_tables");

}  // namespace mxq::python

#include "mxq/engine/devices/open_device.h"
#include "mxq/server/program.h"

int main(int argc, char** argv) { return mxq::server::RunProgram(argc, argv, mxq::OpenDevices); }

# mxq-server and mxq, built by the same scripts as the README's. The targets are cuda (the default),
# rocm and cpu. Arguments after the image's name are flags of mxq-server.
#
#   docker build --target cuda --tag mxq .
#   docker run --gpus all -p 127.0.0.1:50051:50051 -p 127.0.0.1:9464:9464 mxq

FROM debian:12-slim AS build-cpu
WORKDIR /src
COPY scripts/common.sh scripts/setup scripts/
COPY cmake/system-packages.txt cmake/
RUN scripts/setup
COPY . .
RUN scripts/build -DMXQ_CUDA=OFF -DMXQ_TESTS=OFF package

FROM nvidia/cuda:13.0.0-devel-ubuntu24.04 AS build-cuda
WORKDIR /src
COPY scripts/common.sh scripts/setup scripts/
COPY cmake/system-packages.txt cmake/
RUN scripts/setup
COPY . .
ARG CUDAARCHS="80-real;89-real;90-real;100-real;120"
RUN scripts/build -DMXQ_CUDA=ON -DMXQ_TESTS=OFF package

FROM rocm/dev-ubuntu-24.04:7.0 AS rocm-base
ENV LD_LIBRARY_PATH=/opt/rocm/lib

FROM rocm-base AS build-rocm
WORKDIR /src
COPY scripts/common.sh scripts/setup scripts/
COPY cmake/system-packages.txt cmake/
RUN scripts/setup
COPY . .
RUN scripts/build hip -DMXQ_TESTS=OFF -DCPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS=/opt/rocm/lib package

FROM debian:12-slim AS cpu
COPY --from=build-cpu /src/build/mxq_*.deb /src/deploy/docker/* /opt/mxq/
RUN /opt/mxq/install
USER 65534:65534
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --start-period=60s CMD ["mxq-healthcheck"]
ENTRYPOINT ["mxq-server", "--listen=0.0.0.0:50051", "--metrics-listen=0.0.0.0:9464", "--health-listen=127.0.0.1:50052"]

FROM rocm-base AS rocm
COPY --from=build-rocm /src/build/hip/mxq_*.deb /src/deploy/docker/* /opt/mxq/
RUN /opt/mxq/install
# HIP compiles kernels of its own as it starts, in temporary files, and /tmp may be read-only.
ENV TMPDIR=/dev/shm
USER 65534:65534
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --start-period=60s CMD ["mxq-healthcheck"]
ENTRYPOINT ["mxq-server", "--listen=0.0.0.0:50051", "--metrics-listen=0.0.0.0:9464", "--health-listen=127.0.0.1:50052"]

# The CUDA runtime is linked statically, and the container's runtime brings the driver.
FROM ubuntu:24.04 AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build-cuda /src/build/mxq_*.deb /src/deploy/docker/* /opt/mxq/
RUN /opt/mxq/install
USER 65534:65534
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --start-period=60s CMD ["mxq-healthcheck"]
ENTRYPOINT ["mxq-server", "--listen=0.0.0.0:50051", "--metrics-listen=0.0.0.0:9464", "--health-listen=127.0.0.1:50052"]

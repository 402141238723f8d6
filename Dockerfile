# mxq-server and mxq, built by the same scripts as the README's.
#
#   docker build -t mxq .
#   docker run --gpus all -p 127.0.0.1:50051:50051 -p 127.0.0.1:9464:9464 mxq
#
# The CUDA runtime is linked statically, so the image also runs where there is no GPU.

FROM nvidia/cuda:13.0.0-devel-ubuntu24.04 AS build
WORKDIR /src
COPY scripts/common.sh scripts/setup scripts/
RUN scripts/setup
COPY . .
ARG CUDAARCHS="80-real;89-real;90-real;100-real;120"
RUN scripts/build -DMXQ_CUDA=ON -DMXQ_TESTS=OFF \
 && cmake --install build --component programs --prefix /opt/mxq --strip

FROM ubuntu:24.04
RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
      libgrpc++1.51t64 libhwy1t64 libprometheus-cpp-pull1.0 libre2-10 libspdlog1.12 \
      libxxhash0 libzstd1 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/mxq /usr/local
ENV NVIDIA_DRIVER_CAPABILITIES=compute
USER nobody
EXPOSE 50051 9464
ENTRYPOINT ["mxq-server"]
CMD ["--listen", "0.0.0.0:50051", "--metrics-listen", "0.0.0.0:9464"]

#   docker build -t spdrf-caffe -f docker/Dockerfile .
#   docker build -t spdrf-caffe:cuda -f docker/Dockerfile --target cuda .
# The base is any Debian 12.
ARG BASE=debian:12-slim

FROM ${BASE} AS python
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    ca-certificates python3-venv >/dev/null \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
ENV PIP_NO_CACHE_DIR=1


FROM python AS sources
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/spdrf && /opt/spdrf/bin/pip install --quiet 'pip>=25.1'


FROM sources AS build-cpu
RUN tools/wheel.sh /wheel && /opt/spdrf/bin/pip install --quiet /wheel/*.whl && rm -r build


FROM sources AS build-cuda
RUN /opt/spdrf/bin/pip install --quiet --group nvcc --target /opt/nvcc \
 && ln -s lib /opt/nvcc/nvidia/cu13/lib64 \
 && ln -s libcudart.so.13 /opt/nvcc/nvidia/cu13/lib/libcudart.so \
 && PATH=/opt/nvcc/nvidia/cu13/bin:$PATH SPDRF_CUDA=ON tools/wheel.sh /wheel \
 && /opt/spdrf/bin/pip install --quiet --group cuda /wheel/*.whl \
 && rm -r build /opt/nvcc


FROM python AS runtime
# Writable by anyone, so that --user can be any user.
RUN useradd --uid 1000 --home-dir /cache spdrf \
 && install -d -m 1777 /spdrf /spdrf/runs /cache
ENV PATH=/opt/spdrf/bin:$PATH SPDRF_VENV=/opt/spdrf HOME=/cache SPDRF_CACHE=/cache/spdrf
WORKDIR /spdrf
COPY tools/run_pace.sh tools/paths.sh tools/
COPY prototxt prototxt
COPY docs docs
COPY README.md LICENSE ./
USER spdrf
CMD ["./tools/run_pace.sh"]


FROM runtime AS cuda
COPY --from=build-cuda /opt/spdrf /opt/spdrf
ARG NVIDIA=/opt/spdrf/lib/python3.11/site-packages/nvidia
ENV LD_LIBRARY_PATH=${NVIDIA}/cu13/lib:${NVIDIA}/cudnn/lib NVIDIA_DRIVER_CAPABILITIES=compute,utility


# Last, so that it is the default.
FROM runtime AS cpu
COPY --from=build-cpu /opt/spdrf /opt/spdrf

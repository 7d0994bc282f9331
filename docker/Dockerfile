#   docker build -t spdrf-caffe -f docker/Dockerfile .
#   docker build -t spdrf-caffe:cuda -f docker/Dockerfile --build-arg SPDRF_CUDA=ON .
# CUDA is an argument and not a stage, since Docker's legacy builder builds every stage.
ARG BASE=python:3.14-slim-bookworm

FROM ${BASE} AS python
ENV PIP_NO_CACHE_DIR=1


FROM python AS build
ARG SPDRF_CUDA=OFF
ARG SPDRF_DEBIAN_MIRROR
ARG SPDRF_CAFFE_REPOSITORY
ARG SPDRF_CAFFE_SOURCE
WORKDIR /source
COPY . .
RUN bash docker/install.sh /opt/spdrf && rm -r build


FROM python
# Writable by anyone, so that --user can be any user.
RUN useradd --uid 1000 --home-dir /cache spdrf \
 && install -d -m 1777 /spdrf /spdrf/runs /cache
# The caches follow HOME, which Apptainer replaces with the user's own: its root is read-only.
ENV PATH=/opt/spdrf/bin:$PATH SPDRF_VENV=/opt/spdrf HOME=/cache \
    LD_LIBRARY_PATH=/opt/spdrf/nvidia/cu13/lib:/opt/spdrf/nvidia/cudnn/lib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /spdrf
COPY --from=build /opt/spdrf /opt/spdrf
COPY tools/run_pace.sh tools/paths.sh tools/
COPY prototxt prototxt
COPY docs docs
COPY README.md LICENSE ./
USER spdrf
CMD ["/spdrf/tools/run_pace.sh"]

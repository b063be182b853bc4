# From the repository root:
#   docker build -f docker/Dockerfile --target cpu  -t gpukm:cpu  .
#   docker build -f docker/Dockerfile --target cuda -t gpukm:cuda .

FROM python:3.12-slim-bookworm AS base
# Open to every user, so the kernel caches also work under `docker run --user`.
RUN useradd --create-home --uid 1000 gpukm \
    && install -d -m 1777 /cache \
    && install -d -o gpukm -g gpukm /data
ENV NUMBA_CACHE_DIR=/cache/numba \
    TRITON_CACHE_DIR=/cache/triton \
    CUPY_CACHE_DIR=/cache/cupy \
    CUDA_CACHE_PATH=/cache/cuda \
    MPLCONFIGDIR=/cache/matplotlib
COPY . /opt/gpukm
WORKDIR /data
CMD ["gpukm", "demo"]

FROM base AS cuda
# The CUDA libraries arrive as wheels, and the container toolkit mounts the host's driver.
ARG CUDA=12
RUN pip install --no-cache-dir "/opt/gpukm[cuda${CUDA},files,plot]"
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000

FROM base AS cpu
RUN pip install --no-cache-dir "/opt/gpukm[files,plot]"
USER 1000:1000

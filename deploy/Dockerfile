# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t forte-ray:cpu .
#   docker build -f deploy/Dockerfile --target gpu -t forte-ray:gpu .
FROM python:3.11-slim-bookworm AS base

# KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 forte

WORKDIR /opt/forte-ray
COPY pyproject.toml constraints.txt README.md ./
COPY forte_ray forte_ray
COPY jobs jobs

# The address of an index with another build of torch. One for CPUs alone makes the image far smaller.
# The default is for CUDA 13: older drivers and V100s need the build for CUDA 12.6.
ARG TORCH_INDEX
RUN pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch \
    && pip install --no-cache-dir --constraint constraints.txt '.[azure,gcs,heif,mri,serve]'

# With this file in its home, Ray doesn't ask cloud metadata addresses who hosts it.
RUN echo '{}' > /home/forte/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=forte_ray:proxy_middleware
WORKDIR /home/forte
CMD ["forte-ray", "--help"]

FROM base AS gpu
# torch.compile builds its GPU kernels' launchers with a C compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER 1000

FROM base AS cpu
USER 1000

# Targets: serve (the default; no torch), train, serve-gpu and train-gpu.
ARG BASE=python:3.11-slim-bookworm
# Its CUDA and cuDNN must be the major versions that the pinned onnxruntime-gpu was built for.
ARG GPU_BASE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY npga npga
COPY service service
RUN python3 -m venv /opt/npga && /opt/npga/bin/pip install .

# The service reads no tables, and the table library is a third of the installation.
FROM build AS build-serve
RUN /opt/npga/bin/pip uninstall --yes pyarrow setuptools pip

FROM build AS build-train
# For a far smaller image, point this at an index of CPU-only torch builds.
ARG TORCH_INDEX=""
ARG EXTRAS=train
RUN /opt/npga/bin/pip install ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} ".[${EXTRAS}]"

FROM ${BASE} AS runtime
ENV PATH=/opt/npga/bin:$PATH NPGA_MODELS=/models NPGA_HOST=0.0.0.0 NPGA_CACHE_DIR=/cache \
    HF_HOME=/cache/huggingface HOME=/tmp USER=npga
# Open to any user, so that a container can run as the owner of the mounted store.
RUN install -d -m 1777 /models /cache
USER 1000:1000
ENTRYPOINT ["npga"]

FROM runtime AS train
COPY --from=build-train /opt/npga /opt/npga
COPY configs /configs
CMD ["--help"]

# On Linux the standard torch wheel brings its own CUDA libraries, so only the device differs.
FROM train AS train-gpu
ENV NPGA_DEVICE=cuda

FROM ${GPU_BASE} AS serve-gpu
ENV PATH=/opt/npga/bin:$PATH NPGA_MODELS=/models NPGA_HOST=0.0.0.0 NPGA_DEVICE=cuda
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*
# The two onnxruntime wheels overwrite each other's files, so one goes before the other comes.
RUN --mount=from=build,source=/src,target=/src python3 -m venv /opt/npga \
    && pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && pip uninstall --yes onnxruntime \
    && pip install --no-cache-dir "onnxruntime-gpu==$(sed -n 's/^onnxruntime==//p' /src/constraints.txt)"
USER 1000:1000
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-m", "npga_service.probe"]
ENTRYPOINT ["npga"]
CMD ["serve"]

FROM runtime AS serve
COPY --from=build-serve /opt/npga /opt/npga
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s CMD ["python", "-m", "npga_service.probe"]
CMD ["serve"]

# Targets: serve (the default; no torch), train, serve-gpu and train-gpu.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY npga npga
COPY service service
RUN python3 -m venv /opt/npga && /opt/npga/bin/pip install ".[grpc,tracing]"

# The service reads no tables, and the table library is a third of the installation.
FROM build AS build-serve
RUN /opt/npga/bin/pip uninstall --yes pyarrow pip

# The two onnxruntime wheels overwrite each other's files, so one goes before the other comes.
# Its extras bring the CUDA and cuDNN that it was built for.
FROM build AS build-serve-gpu
RUN /opt/npga/bin/pip uninstall --yes pyarrow onnxruntime \
    && /opt/npga/bin/pip install \
        "onnxruntime-gpu[cuda,cudnn]==$(sed -n 's/^onnxruntime==//p' constraints.txt)"

# On Linux the standard torch wheel brings several GB of CUDA libraries. uv knows where to find
# the other builds. TORCH_INDEX names an index of them instead, and TORCH_BACKEND="" takes neither.
FROM build AS build-train
ARG EXTRAS=train
ARG TORCH_BACKEND=cpu
ARG TORCH_INDEX=""
RUN if [ -n "$TORCH_BACKEND" ] && [ -z "$TORCH_INDEX" ]; then \
        /opt/npga/bin/pip install --prefix /tmp/uv uv \
        && /tmp/uv/bin/uv pip install --no-cache --python /opt/npga --constraints constraints.txt \
            --torch-backend "$TORCH_BACKEND" torch; \
    fi
RUN /opt/npga/bin/pip install ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} ".[${EXTRAS}]"

# The default backbones, so that training needs no network. They seed the cache's volume.
FROM build-train AS backbones
ARG BACKBONES=yes
RUN mkdir -p /seed/huggingface \
    && if [ -n "$BACKBONES" ]; then \
        HF_HOME=/seed/huggingface /opt/npga/bin/python -P -m npga.training.backbones; \
    fi \
    && chmod -R a+rwX /seed

FROM build AS build-train-gpu
ARG EXTRAS=train
RUN /opt/npga/bin/pip install ".[${EXTRAS}]"

FROM ${BASE} AS runtime
ENV PATH=/opt/npga/bin:$PATH NPGA_MODELS=/models NPGA_HOST=0.0.0.0 NPGA_CACHE_DIR=/cache \
    HF_HOME=/cache/huggingface HOME=/tmp USER=npga
# Open to any user, so that a container can run as the owner of the mounted store.
RUN install -d -m 1777 /models /cache
USER 1000:1000
ENTRYPOINT ["npga"]

FROM runtime AS trainer
COPY configs /configs
COPY --from=backbones /seed /cache
CMD ["--help"]

FROM trainer AS train
COPY --from=build-train /opt/npga /opt/npga

FROM trainer AS train-gpu
COPY --from=build-train-gpu /opt/npga /opt/npga
ENV NPGA_DEVICE=cuda

FROM runtime AS service
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-m", "npga_service.probe"]
CMD ["serve"]

FROM service AS serve-gpu
COPY --from=build-serve-gpu /opt/npga /opt/npga
ENV NPGA_DEVICE=cuda

FROM service AS serve
COPY --from=build-serve /opt/npga /opt/npga

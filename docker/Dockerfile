# One image for the Prefect server, the MLflow server, the runner and workers. Build it from the repository's root.
FROM mambaorg/micromamba:2.3.3

# "cpu", or "cuda" for a GPU worker. conda-forge has a small CPU build of torch; pip's own is the CUDA one.
ARG DEVICE=cpu
ENV PATH="/opt/conda/bin:$PATH"

RUN case "$DEVICE" in cpu) torch="pytorch-cpu>=2.11" ;; cuda) torch=pip ;; *) exit 1 ;; esac \
    && micromamba install --yes --name base --channel conda-forge python=3.12 pip "$torch" \
    && micromamba clean --all --yes

COPY --chown=$MAMBA_USER:$MAMBA_USER . /tmp/fmpipe
RUN if [ "$DEVICE" = cpu ]; then sed -i '/^torch==/d' /tmp/fmpipe/constraints.txt; fi \
    && pip install --no-cache-dir --constraint /tmp/fmpipe/constraints.txt "/tmp/fmpipe[dask,delta,iceberg,postgres,s3]" \
    && mkdir /home/mambauser/workspace /home/mambauser/artifacts /home/mambauser/prefect

ENV FMPIPE_WORKSPACE=/home/mambauser/workspace \
    DO_NOT_TRACK=true \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false

USER $MAMBA_USER
WORKDIR /home/mambauser
CMD ["fmpipe", "--help"]

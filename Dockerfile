FROM python:3.11-slim AS build
WORKDIR /source
RUN python -m venv --without-pip /opt/muster
COPY . .
# The lock file pins the versions; as constraints, it leaves the development tools out.
RUN pip --python /opt/muster/bin/python install --no-cache-dir --constraint requirements.lock ".[dra,postgres]"

FROM python:3.11-slim
COPY --from=build /opt/muster /opt/muster
ENV PATH=/opt/muster/bin:$PATH \
    HOME=/tmp \
    PYTHONUNBUFFERED=1 \
    MUSTER_LISTEN=0.0.0.0:8080
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["muster"]
CMD ["serve"]

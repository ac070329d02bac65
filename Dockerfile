# The server and the command, on the libraries that deploy/environment.yml pins.
# docs/deployment.md says how to run it.

# Any Debian-based image with micromamba on PATH. Its C library and shell are shipped.
ARG BUILDER_IMAGE=mambaorg/micromamba:2

FROM ${BUILDER_IMAGE} AS dependencies
USER root
SHELL ["/bin/sh", "-c"]
COPY deploy/environment.yml /tmp/environment.yml
RUN micromamba create --yes --quiet --prefix /opt/tensorslice --file /tmp/environment.yml
ENV PATH=/opt/tensorslice/bin:$PATH

FROM dependencies AS build
WORKDIR /source
COPY CMakeLists.txt CMakePresets.json LICENSE ./
COPY cmake cmake
COPY core core
COPY proto proto
COPY server server
COPY client client
RUN cmake --preset release -DCMAKE_PREFIX_PATH=/opt/tensorslice \
    && cmake --build --preset release --target tensorslice tensorslice-server
COPY deploy/assemble-root deploy/
RUN deploy/assemble-root /image /opt/tensorslice build/bin/tensorslice \
    build/bin/tensorslice-server build/bin/tensorslice-hdf5

FROM scratch
COPY --from=build /image /
# /data does not exist, so that a forgotten mount stops the server.
ENV PATH=/opt/tensorslice/bin:/bin \
    TENSORSLICE_DATA=/data \
    TENSORSLICE_LISTEN=0.0.0.0:50051
# Where a mounted OpenCL driver announces itself, and where it may keep compiled kernels.
ENV OCL_ICD_VENDORS=/etc/OpenCL/vendors \
    XDG_CACHE_HOME=/var/tmp
USER 65532:65532
# Large inputs are spooled here. As a volume it is on disk, and writable under --read-only.
VOLUME /var/tmp
# The second port is for TENSORSLICE_HTTP_LISTEN=0.0.0.0:8080.
EXPOSE 50051 8080
# The probe needs no certificate, so it works with TLS. The empty grpc_proxy overrides any proxy that
# the engine passes in.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s \
    CMD if [ "$TENSORSLICE_METRICS_LISTEN" ]; then tensorslice-server --probe; \
        else grpc_proxy= tensorslice --server "$TENSORSLICE_LISTEN" --timeout 3 health; fi
ENTRYPOINT ["tensorslice-server"]

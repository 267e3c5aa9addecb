# Adds the library to one of llama.cpp's or whisper.cpp's own images. docs/docker.md has the arguments for each.
ARG IMAGE
FROM $IMAGE
ARG PROGRAM=/app/llama-server
RUN --mount=source=dist,target=/dist --mount=source=docker,target=/docker \
    /docker/provision $PROGRAM

ENV SYCL_CACHE_DIR=/cache
VOLUME /cache

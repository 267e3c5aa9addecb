# llama.cpp's server with Intel's driver and compiler, and no oneAPI. docs/docker.md says how to build and run it.
FROM debian:sid-slim
RUN --mount=source=dist,target=/dist --mount=source=docker,target=/docker \
    /docker/provision /usr/bin/llama-server llama.cpp-tools wget

USER 1000:1000
ENV SYCL_CACHE_DIR=/cache
VOLUME /cache
EXPOSE 8080
HEALTHCHECK --interval=2m --timeout=1m --start-period=5m \
    CMD ggml-sycl doctor llama-server && wget -qO- http://127.0.0.1:8080/health
ENTRYPOINT ["llama-server", "--host", "0.0.0.0", "--port", "8080"]

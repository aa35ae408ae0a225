# The sidecar's image, which also runs the demo where there is no Linux. Tag it tailfault:VERSION.
ARG BASE=python:3.12-slim
FROM ${BASE}

COPY . /tmp/source
RUN python3 -m pip install --no-cache-dir '/tmp/source[grpc]' && rm -r /tmp/source

WORKDIR /work
ENTRYPOINT ["python3", "-P", "-m", "tailfault"]
CMD ["demo"]

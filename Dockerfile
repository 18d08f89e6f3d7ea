# aloft's API server: docker build -t aloft .
ARG BUILDER=golang:1.26
ARG BASE=debian:12-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build

FROM ${BASE}
# ssh reaches the hosts of node pools. Add here any plugin that your kubeconfig runs.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates openssh-client \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --home-dir /home/aloft --create-home aloft
COPY --from=build /src/bin/aloft /usr/local/bin/aloft
USER 10001
ENV HOME=/home/aloft
WORKDIR /home/aloft
VOLUME /home/aloft
EXPOSE 46580
ENTRYPOINT ["aloft"]
CMD ["api", "start", "--foreground", "--deploy"]

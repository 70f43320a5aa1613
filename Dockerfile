# docker build --build-arg VERSION=v1.2.3 -t bulkhub .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -o /image/usr/bin/ \
      -ldflags "-s -w -X github.com/bulkhub/bulkhub/internal/base/version.version=$VERSION" ./cmd/hubd ./cmd/hubctl \
 && install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /image/tmp \
 && install -d -m 0700 /state/bulkhub

FROM scratch
COPY --from=build /image/ /
COPY --from=build --chown=65532:65532 /state/ /var/lib/
USER 65532:65532
ENV PATH=/usr/bin HUB_SOCKET=/var/lib/bulkhub/hubd.sock
VOLUME /var/lib/bulkhub
EXPOSE 7000
# These flags win over any file, so the port can be reached and the data is always on the volume.
ENTRYPOINT ["hubd", "--listen", "0.0.0.0:7000", "--data-dir", "/var/lib/bulkhub"]

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/usr/bin/chproxy-dedup ./cmd/chproxy-dedup
RUN mkdir /spool

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
COPY --from=build --chown=65532:65532 /spool /var/spool/chproxy-dedup
# Large inserts wait in the temporary folder, unless the policy names another.
ENV TMPDIR=/var/spool/chproxy-dedup
VOLUME /var/spool/chproxy-dedup
USER 65532:65532
EXPOSE 9001 8124 9364
ENTRYPOINT ["/usr/bin/chproxy-dedup"]
CMD ["serve", "--config", "/etc/chproxy-dedup/policies.yaml"]

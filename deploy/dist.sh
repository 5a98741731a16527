#!/bin/sh
# Builds release archives and their checksums. Run it from the repository's root.
#
#   VERSION  the release's name; by default from git
#   TARGETS  OS/ARCH pairs; by default Linux and macOS on amd64 and arm64
#   DIST     the output folder; by default dist
set -eu

version=${VERSION:-$(git describe --tags --always --dirty)}
dist=${DIST:-dist}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

for target in ${TARGETS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	os=${target%/*} arch=${target#*/}
	name=chproxy-dedup_${version}_${os}_$arch
	echo "building $name" >&2
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch \
		go build -trimpath -ldflags "-s -w -X main.release=$version" -o "$stage/$name/chproxy-dedup" ./cmd/chproxy-dedup
	mkdir "$stage/$name/deploy" "$stage/$name/policy"
	cp -R LICENSE README.md CHANGELOG.md CONTRIBUTING.md policies.yaml docs "$stage/$name"
	cp policy/schema.json "$stage/$name/policy"
	cp -R deploy/alerts.yaml deploy/dashboard.json deploy/chproxy-dedup.service deploy/helm "$stage/$name/deploy"
	tar -C "$stage" --owner=0 --group=0 --numeric-owner -czf "$stage/$name.tar.gz" "$name"
done

(cd "$stage" && sha256sum -- *.tar.gz >SHA256SUMS)
mkdir -p "$dist"
mv "$stage"/*.tar.gz "$stage/SHA256SUMS" "$dist"
cat "$dist/SHA256SUMS"

#!/bin/sh
# Installs one real client into the folder given, unless it is there already.
# The tests of this package call it. It needs npm and micromamba.
set -eu
tool=$1
dir=$2

case $tool in
node)
	set -- npm install --prefix "$dir" --no-audit --no-fund @clickhouse/client@1.25.0
	;;
connect)
	set -- micromamba create --yes --prefix "$dir" --channel conda-forge python=3.13 clickhouse-connect=0.15.1
	;;
superset)
	# Superset 4.1 does not start with newer versions of the packages that have a bound.
	set -- micromamba create --yes --prefix "$dir" --channel conda-forge superset=4.1.2 clickhouse-connect=0.8.15 \
		'flask-limiter<3.13' 'marshmallow<4' 'setuptools<81'
	;;
*)
	echo "usage: $0 node|connect|superset FOLDER" >&2
	exit 2
	;;
esac

stamp=$dir.installed
if [ ! -d "$dir" ] || [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$*" ]; then
	rm -f "$stamp"
	"$@"
	echo "$*" >"$stamp"
fi

#!/bin/sh
# Installs one real client into the folder given, unless it is there already.
# The tests of this package call it.
set -eu
tool=$1
dir=$2

from_pypi() {
	python3 -m venv --clear "$dir"
	"$dir/bin/pip" install --quiet --no-compile "$@"
}

from_maven() {
	rm -rf "$dir"
	for artifact in "$@"; do
		mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy -Dartifact="$artifact" -DoutputDirectory="$dir"
	done
}

case $tool in
node)
	set -- npm install --prefix "$dir" --no-audit --no-fund @clickhouse/client@1.25.0
	;;
python)
	set -- from_pypi clickhouse-connect==1.14.0 clickhouse-driver==0.2.11
	;;
dbt)
	# From 1.12 on, installing dbt-core fetches a parser from outside PyPI.
	set -- from_pypi dbt-clickhouse==1.10.3 dbt-core==1.11.16
	;;
loaders)
	set -- from_pypi 'sqlmesh[clickhouse]==0.236.4' 'ibis-framework[clickhouse]==12.0.0' 'dlt[clickhouse]==1.31.0'
	;;
jdbc)
	set -- from_maven com.clickhouse:clickhouse-jdbc:0.11.2:jar:all org.slf4j:slf4j-api:2.0.17
	;;
superset)
	# Superset 4.1 does not start with newer versions of the packages that have a bound.
	set -- micromamba create --yes --prefix "$dir" --channel conda-forge superset=4.1.2 clickhouse-connect=0.8.15 \
		'flask-limiter<3.13' 'marshmallow<4' 'setuptools<81'
	;;
*)
	echo "usage: $0 node|python|dbt|loaders|jdbc|superset FOLDER" >&2
	exit 2
	;;
esac

stamp=$dir.installed
if [ ! -d "$dir" ] || [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$*" ]; then
	rm -f "$stamp"
	"$@"
	echo "$*" >"$stamp"
fi

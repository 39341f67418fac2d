#!/bin/bash
# The EMR bootstrap action. It runs on every node, as user hadoop, before Spark is installed.
#
# Usage: install.sh FOLDER PACKAGE SECONDS IDLE [WHEELS]
#   FOLDER   where the virtual environment and the compiled kernels go
#   PACKAGE  the s3:// folder that holds requirements.txt and osdsc.zip
#   SECONDS  give up after this long: a node that hangs here is billed, and never idle
#   IDLE     seconds without work after which the primary node powers off, and so ends the cluster
#   WHEELS   an s3:// folder of wheels, used instead of a package index
set -euo pipefail

folder=$1 package=$2 seconds=$3 idle=$4 wheels=${5:-}

if [[ -z ${OSDSC_BOOTSTRAP_TIMED:-} ]]; then
    OSDSC_BOOTSTRAP_TIMED=1 exec timeout --verbose --kill-after=30 "$seconds" bash "$0" "$@"
fi

# One log, in order: its last lines are what osdsc shows when this fails.
exec 1>&2
# Executors run as user yarn.
umask 022

# Amazon Linux may hold the rpm lock for a minute or so after it boots.
retry() {
    for pause in 3 10 30 60; do
        "$@" && return
        echo "osdsc: trying again in $pause s: $*"
        sleep "$pause"
    done
    "$@"
}

# Annoy has no Linux wheel. Compiling it on each node also keeps -march=native safe.
retry sudo dnf install --assumeyes --quiet gcc-c++ python3.11 python3.11-devel

sudo install -d -o "$(id -u)" "$folder"
cd "$folder"
retry aws s3 cp --only-show-errors --recursive "$package/" .

index=()
if [[ -n $wheels ]]; then
    retry aws s3 cp --only-show-errors --recursive "$wheels/" wheels
    index=(--no-index --find-links wheels)
fi

python3.11 -m venv venv
pip_install() {
    retry venv/bin/pip install --quiet --disable-pip-version-check --no-cache-dir --no-deps "${index[@]}" "$@"
}
# Annoy is built with the pinned setuptools, so nothing unpinned is ever downloaded.
pip_install --constraint requirements.txt setuptools
pip_install --requirement requirements.txt --only-binary :all: --no-binary annoy --use-pep517 --no-build-isolation
venv/bin/pip check --disable-pip-version-check
rm -rf wheels

venv/bin/python - <<'PYTHON'
from annoy import AnnoyIndex

index = AnnoyIndex(2, "euclidean")
for row in range(100):
    index.add_item(row, [row * row, 0])
index.build(4, n_jobs=2)
assert index.get_nns_by_item(50, 2, search_k=1000) == [50, 49], "Annoy compiled, and finds wrong neighbours"
PYTHON

OSDSC_KERNEL_CACHE=$folder/kernels PYTHONPATH=$folder/osdsc.zip venv/bin/python -m osdsc.spark.warm_up
# A later version of osdsc, run on the same cluster, adds kernels of its own.
chmod -R a+rwX kernels

if grep -Eq '"isMaster" *: *true' /mnt/var/lib/info/instance.json; then
    sudo systemd-run --unit=osdsc-idle-guard --property=SuccessAction=poweroff \
        --property=Restart=on-failure --property=RestartSec=30 --uid="$(id -u)" \
        --setenv="PYTHONPATH=$folder/osdsc.zip" \
        "$folder/venv/bin/python" -m osdsc.spark.idle_guard "$folder" "$seconds" "$idle"
fi
echo "osdsc: this node is ready"

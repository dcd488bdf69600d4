#!/usr/bin/env bash
# Installs pandas, Polars and PyArrow in .tools/frames. In .venv, DuckDB and Dask would import them in every test.
set -euo pipefail

packages="pandas==3.1.2 polars==2.2.0 pyarrow==27.0.0"
prefix=.tools/frames
[ "$(cat "$prefix/installed" 2>/dev/null)" = "$packages" ] && exit 0

rm -rf "$prefix"
.venv/bin/uv venv --quiet --python .venv/bin/python "$prefix"
.venv/bin/uv pip install --quiet --native-tls --compile-bytecode --python "$prefix/bin/python" \
  --constraint constraints.txt $packages
echo "$packages" >"$prefix/installed"

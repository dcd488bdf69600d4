#!/usr/bin/env bash
# Installs the OpenTelemetry SDK and its exporters in a virtual environment of its own, .tools/opentelemetry.
set -euo pipefail

packages="opentelemetry-sdk==1.46.2 opentelemetry-exporter-otlp==1.46.2 pytest==9.2.0"
prefix=.tools/opentelemetry
[ "$(cat "$prefix/installed" 2>/dev/null)" = "$packages" ] && exit 0

rm -rf "$prefix"
.venv/bin/uv venv --quiet --python .venv/bin/python "$prefix"
# Compiled now, because the sandbox cannot write byte code and would compile at every start.
.venv/bin/uv pip install --quiet --native-tls --compile-bytecode --python "$prefix/bin/python" $packages
echo "$packages" >"$prefix/installed"

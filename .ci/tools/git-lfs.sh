#!/usr/bin/env bash
# Installs Debian's Git LFS, whose files a measured commit must have, unless it is there already.
set -euo pipefail

command -v git-lfs >/dev/null && exit 0

sudo=$([ "$(id -u)" = 0 ] || echo sudo)
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends git-lfs >/dev/null

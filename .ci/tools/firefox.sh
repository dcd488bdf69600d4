#!/usr/bin/env bash
# Installs Debian's Firefox, which the tests of the linked pages drive through WebDriver BiDi, unless one is on the path already.
set -euo pipefail

command -v firefox-esr >/dev/null && exit 0

sudo=$([ "$(id -u)" = 0 ] || echo sudo)
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=600 firefox-esr >/dev/null

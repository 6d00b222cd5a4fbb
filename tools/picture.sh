#!/usr/bin/env bash
# Take the README's picture of the range from the real HTML report. Needs magicc and chromium on PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
page=$PWD/build/picture.html

magicc inspect-guards configs/split_block.yaml --first video=128,audio=0,text=0 --set guards=dropped \
    --html "$page" || test $? -eq 1
echo '<style>body { padding-top: 10px } body > :not(.patterns, :has(.slices)), h2, .about { display: none }</style>' >> "$page"
chromium --headless --no-sandbox --hide-scrollbars --window-size=1140,505 --screenshot=docs/images/range.png "file://$page"

"""Makes report.png: runs the demo, and photographs the report that it leaves.

PYTHONPATH=tests/helpers .venv/bin/python docs/images/report.py
"""

import os
import subprocess
import sys
from pathlib import Path

from browser_support import chromium

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
WIDTH = 1120

if __name__ == "__main__":
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["bash", EXAMPLES / "demo.sh"], env={**os.environ, "PATH": path}, check=True)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=1.25)
        page.goto((EXAMPLES / "demo-report.html").as_uri())
        # The picture ends below the first lost case, which the page opens, and the line of the next.
        last = page.locator(".case").nth(1).bounding_box()
        top_of_page = {"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"]}
        page.screenshot(path=Path(__file__).with_suffix(".png"), full_page=True, clip=top_of_page)

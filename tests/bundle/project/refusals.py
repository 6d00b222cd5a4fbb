"""`refusals.py BUNDLE MODEL.py FOLDER`: what `magicc.load` says to each bundle in FOLDER, and to an edited model."""

import json
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import magicc

bundle, source, folder = map(Path, sys.argv[1:])


def said(*arguments):
    try:
        magicc.load(*arguments)
    except magicc.MagiccError as error:
        return str(error)
    return None


answers = {each.name: said(each) for each in sorted(folder.glob("foreign-*"))}
answers["imported the compiler"] = "torch._dynamo" in sys.modules
answers |= {each.name: said(each) for each in sorted(folder.glob("damaged-*"))}
edited = folder / "edited.py"
edited.write_text(source.read_text().replace(".sin()", ".cos()"))
model = runpy.run_path(str(edited))["Net"]()
answers["edited"] = said(bundle, model)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    magicc.load(bundle, model, on_mismatch="compile")
answers["edited, to compile"] = " ".join(str(each.message) for each in caught)
answers["sound"] = said(bundle)
subprocess.run(
    [sys.executable, "-m", "magicc", "cache", "gc", bundle, "--max-size", "0"], stdout=sys.stderr, check=True
)
print(json.dumps(answers))

import subprocess
import sys

from PIL import Image, PngImagePlugin

PROGRAM = """
import sys
from contextlib import suppress
from cutline.cli import main

def loads():
    from cutline.data.images import load_image
    with suppress(Exception):
        return bool(load_image(path))

path, sys.argv[1:] = sys.argv[1], ["score", "--help"]
"""


def test_only_the_command_lifts_pillows_limit_on_text_and_it_does_so_without_importing_pillow(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("history", "edit " * 400_000, zip=True)
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png", pnginfo=text)
    as_command = "with suppress(SystemExit): main()\nassert 'PIL' not in sys.modules and loads()"
    for program in ("assert not loads()", as_command):
        subprocess.run([sys.executable, "-c", PROGRAM + program, tmp_path / "a.png"], check=True)

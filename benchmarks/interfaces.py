"""Captioning through each interface: the command line, Python and HTTP."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from queue import SimpleQueue

import psutil
from measuring import CUTLINE, empty_cache, heading, row, seconds, timed

CLIENTS = 16


def caption_command(*arguments):
    return [*CUTLINE, "caption", *arguments, "--device", "cpu"]


@contextmanager
def server(*options):
    """The process and its port."""
    command = [*CUTLINE, "serve", "--port", "0", "--device", "cpu", *options]
    environment = os.environ | {"CUTLINE_API_KEY": ""}
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            addresses = (re.search(r"127\.0\.0\.1:(\d+)", line) for line in process.stderr)
            yield process, int(next(filter(None, addresses))[1])
        finally:
            process.terminate()


def ask(port, images, clients=CLIENTS):
    """The caption for each image's bytes, or the status that refused it. A client has one request under way."""
    idle = SimpleQueue()
    for _ in range(clients):
        idle.put(HTTPConnection("127.0.0.1", port))

    def post(image):
        head = b'--cutline-edge\r\nContent-Disposition: form-data; name="images"; filename="photo"\r\n\r\n'
        form, connection = head + image + b"\r\n--cutline-edge--\r\n", idle.get()
        connection.request("POST", "/caption", form, {"Content-Type": "multipart/form-data; boundary=cutline-edge"})
        response = connection.getresponse()
        body = response.read()
        idle.put(connection)
        return json.loads(body)["results"][0]["caption"] if response.status == 200 else response.status

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(post, images))


def answers(port, paths):
    found = ask(port, (path.read_bytes() for path in paths))
    assert all(isinstance(answer, str) for answer in found), "a refusal is quicker than a caption"
    return found


def time_first_caption(photo, model="builtin"):
    """From starting a process to its first caption. A cold one prepares its engines, but downloads nothing."""

    def over_http():
        with server("--model", model) as (_, port):
            answers(port, [photo])

    program = "import sys, cutline; cutline.load(sys.argv[1], device='cpu').caption(sys.argv[2])"
    ways = {
        "Command line": lambda: timed(caption_command(photo, "--model", model)),
        "Python": lambda: timed([sys.executable, "-c", program, model, photo]),
        "HTTP, until the server has stopped": over_http,
    }
    heading("First caption, whole process", "Cold", "Warm")
    for title, way in ways.items():
        with empty_cache():
            cold, *warm = (seconds(way) for _ in range(4))
        row(title, f"{cold:.1f} s", f"{sorted(warm)[1]:.2f} s")

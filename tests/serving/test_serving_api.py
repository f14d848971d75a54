import asyncio
import json

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from serving_tools import POISON, answer_on, picture, wait_until

from cutline.errors import UsageError
from cutline.serving import refusals
from cutline.serving.access import Access
from cutline.serving.batcher import Batcher
from cutline.serving.refusals import response_to

RED, GREEN, BLUE = map(picture, ("red", "green", "blue"))
HALF = RED[:50]  # Its header is whole.
WAITING = "cutline_waiting_images"


def hold_the_worker(server, captioner):
    captioner.may_work.clear()
    connection = server.send("/caption", RED)
    wait_until(lambda: captioner.batches)
    return connection


def test_each_file_has_its_own_result_in_order(server):
    answer = server.upload({"é.png": RED, "notes.txt": b"text", "half.png": HALF, "b.png": BLUE})
    assert answer.captions == ["A red wall.", None, None, "A blue wall."]
    results = answer.json["results"]
    assert [result["name"] for result in results] == ["é.png", "notes.txt", "half.png", "b.png"]
    assert "not a JPEG" in results[1]["error"] and "damaged" in results[2]["error"]
    assert server.metric('cutline_images_total{outcome="failed"}') == 2
    assert server.metric('cutline_requests_total{route="/caption",status="200"}') == 1


def test_alternatives_leave_the_first_caption_alone(server):
    (result,) = server.ask("/caption?top=3", GREEN).json["results"]
    assert result["caption"] == "A green wall."
    assert [other["caption"] for other in result["alternatives"]] == ["Just green.", "Wall 2."]


def test_bad_requests_are_told_why(server, captioner):
    captioner.can_locate = False
    for answer, status, reason in [
        (server.ask("/caption", b""), 422, "empty"),
        (server.upload({"half.png": HALF}), 422, "half.png: damaged"),
        (server.upload({}), 400, "no file"),
        (server.ask("/caption", RED, {"Content-Type": "multipart/form-data; boundary=x"}), 400, ""),
        (server.ask("/caption?top=0", RED), 400, "top"),
        (server.ask("/preview", HALF), 422, "damaged"),
        (server.ask("/locate?caption=a", RED), 400, "grid or region"),
    ]:
        assert answer.status == status and reason in answer.message


def test_limits_apply_before_any_decoding(start, captioner):
    server = start(max_megabytes=1, max_megapixels=1, max_images=2)
    header_only = picture("red", size=(1001, 1000))[:100]
    for answer, option in [
        (server.ask("/caption", b"", {"Content-Length": "1000001"}), "--max-megabytes"),
        (server.ask("/caption", iter([bytes(100_000)] * 11)), "--max-megabytes"),  # Chunked, so of no stated length.
        (server.ask("/caption", header_only), "--max-megapixels"),
        (server.ask("/preview", header_only), "--max-megapixels"),
        (server.upload({"a": RED, "b": RED, "c": RED}), "--max-images"),
    ]:
        assert answer.status == 413 and option in answer.message
    assert not captioner.batches
    assert server.ask("/caption", picture("red", size=(1000, 1000))).status == 200


def test_waiting_requests_share_a_batch_and_a_crash_fails_alone(server, captioner):
    first = hold_the_worker(server, captioner)
    others = [server.send("/caption", image) for image in (GREEN, picture(POISON), BLUE)]
    wait_until(lambda: server.metric(WAITING) == 3)
    captioner.may_work.set()
    red, green, crashed, blue = map(answer_on, [first, *others])
    assert red.captions + green.captions + blue.captions == ["A red wall.", "A green wall.", "A blue wall."]
    assert crashed.status == 500 and "log" in crashed.message
    assert captioner.batches[:2] == [1, 3]


@pytest.mark.parametrize(("jobs", "sizes"), [(1, [1]), (4, [2, 2]), (5, [3, 2]), (8, [4, 4])])
def test_few_images_are_shared_among_the_threads(jobs, sizes):
    async def batch_size_of_each():
        batcher = Batcher(lambda batch: [len(batch)] * len(batch), size=4, side_by_side=2, capacity=8)
        return await batcher.run(range(jobs))

    assert asyncio.run(batch_size_of_each()) == [size for size in sizes for _ in range(size)]


def test_requests_with_no_readable_image_do_not_hold_up_others(monkeypatch):
    async def crowd():
        batcher = Batcher(list, size=4, side_by_side=1, capacity=8)
        await batcher.run("ab")  # After this it waits for company.
        waiting = asyncio.create_task(batcher.run("c"))
        async with asyncio.timeout(10):
            while not waiting.done():
                await batcher.run([])
                await asyncio.sleep(0.001)
        return waiting.result()

    monkeypatch.setattr("cutline.serving.batcher._LINGER_SECONDS", 0.2)
    assert asyncio.run(crowd()) == ["c"]


def test_a_full_queue_refuses_and_a_client_that_left_frees_its_place(start, captioner):
    server = start(max_queue=3)
    first = hold_the_worker(server, captioner)
    leaving = server.send("/caption", GREEN)
    wait_until(lambda: server.metric(WAITING) == 1)
    assert server.upload({"a": RED, "b": RED, "c": RED}).status == 503  # Too many images.
    staying = server.send("/caption", BLUE)
    wait_until(lambda: server.metric(WAITING) == 2)
    refused = server.ask("/preview", RED)  # Too many requests.
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert server.ask("/health").status == 200
    leaving.close()
    wait_until(lambda: server.metric(WAITING) == 1)
    assert server.ask("/preview", RED).status == 200
    captioner.may_work.set()
    assert answer_on(first).captions + answer_on(staying).captions == ["A red wall.", "A blue wall."]
    assert captioner.batches == [1, 1]


def test_requests_together_hold_a_bounded_number_of_bytes(start, captioner):
    server, padded = start(max_megabytes=1, held_uploads=1), RED + bytes(600_000)
    captioner.may_work.clear()
    first = server.send("/caption", padded)
    wait_until(lambda: captioner.batches)
    assert server.ask("/caption", padded).status == 503
    captioner.may_work.set()
    assert answer_on(first).status == 200
    wait_until(lambda: server.metric('cutline_requests_total{route="/caption",status="200"}'))
    assert server.ask("/caption", padded).status == 200


def test_a_stalled_upload_is_given_up(start):
    assert start(upload_seconds=0.05).ask("/caption", b"a", {"Content-Length": "2"}).status == 408


def test_foreign_hosts_and_origins_are_refused(start):
    server = start(names=("Captions.test",))
    for host in ("localhost:1", "[::1]:1", "captions.test"):
        assert server.ask("/health", headers={"Host": host, "Origin": f"http://{host}"}).status == 200
    for host in ("other.test", "localhost.other.test", "other.test@localhost", "localhost/x", "[", ""):
        assert server.ask("/", headers={"Host": host}).status == 403
    for origin in ("http://other.test", "null", "http://127.0.0.1:1", f"{server.url}.other.test"):
        assert server.ask("/caption", RED, {"Origin": origin}).status == 403


def test_the_key_guards_all_but_the_pages_and_health(start):
    server = start(key="sesame")
    api = server.ask("/openapi.json").json
    assert api["security"]
    for path, methods in api["paths"].items():
        body = b"" if "post" in methods else None
        for headers in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "Bearer é"}):
            assert server.ask(path, body, headers).status == (200 if path == "/health" else 401)
    assert [server.ask(path).status for path in ("/", "/docs", "/page/main.js")] == [200] * 3
    assert server.ask("/caption", RED, {"Authorization": "Bearer sesame"}).status == 200


def test_only_loopback_goes_without_a_key():
    for host in ("0.0.0.0", "::", "", "captions.test"):
        with pytest.raises(UsageError, match="needs an API key"):
            Access(host)
        Access(host, "sesame")
    with pytest.raises(UsageError, match="one word"):
        Access(key="")


@pytest.mark.parametrize(
    ("route", "body"),
    [("/csv", [{}] * 50), ("/v1/chat/completions", {"messages": [{"content": [0] * 50}] * 50})],
)
def test_checking_a_long_list_stops_at_its_first_fault(server, monkeypatch, route, body):
    seen = []
    monkeypatch.setattr(refusals, "response_to", lambda error: seen.extend(error.errors()) or response_to(error))
    assert server.ask(route, json.dumps(body).encode(), {"Content-Type": "application/json"}).status == 400
    assert 1 <= len(seen) <= 2


def test_a_form_may_hold_as_many_files_as_the_server_allows(start):
    server = start(max_images=1001, max_queue=1001)
    assert server.upload(dict.fromkeys(map(str, range(1001)), RED)).captions == ["A red wall."] * 1001


def test_too_many_images_name_the_limit_that_applied(start):
    answer = start(max_images=5, max_queue=2).upload(dict.fromkeys("abc", RED))
    assert answer.status == 413 and "2 images (--max-queue)" in answer.message


def test_half_a_character_does_not_stop_the_csv(server):
    rows = json.dumps([{"image": "a.jpg", "caption": "two\nlines \ud83d"}])
    assert b'"a.jpg","two lines ?"' in server.ask("/csv", rows, {"Content-Type": "application/json"}).body


def test_schemathesis_finds_no_server_error(server):
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) == 8
    for operation in operations:
        can_be_wrong = operation.path in ("/caption", "/locate", "/csv", "/v1/chat/completions")
        modes = ["positive", "negative"] if can_be_wrong else ["positive"]
        for mode in map(schemathesis.GenerationMode, modes):

            @settings(max_examples=20, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
            @given(operation.as_strategy(generation_mode=mode))
            def check(case):
                case.call_and_validate(checks=[schemathesis.checks.not_a_server_error])

            check()

"""Several nights through the real steps, with GitHub misbehaving along the way."""

import math
import time

from evaltide.adapters.config import load_spec
from evaltide.pipeline.report import send
from tests.support.projects import Sandbox, gives


def test_regression_same_again_another_fix_and_relapse(github, tmp_path):
    box = Sandbox(tmp_path, token=github.token, github=github.config)
    box.task("net", owner="ada", watch=["net.json"])
    box.task("lstm")
    repo = box.repo
    repo.commit("Add the LSTM", gives("lstm", acc=0.7))
    github.page_size = 2

    def merged(number, title, files):
        github.add_pull(number, title, [repo.merge(number, title, files)])

    def ours():
        return [issue for issue in github.issues if issue["body"].startswith("<!-- evaltide")]

    assert box.run().exit_code == 0
    assert github.requests == []

    # A regression, behind a night that was lost. The reply to the new issue is lost too.
    merged(101, "Reword the docs", {"docs.md": "Words"})
    box.plan()
    merged(102, "Fuse the optimiser", gives(acc=0.8))
    for number in range(5):
        github.add_issue(f"A question {number}")
    github.fail("GET", "/pulls$", 502)
    github.drop_response("POST", "/issues$")
    assert box.run().exit_code == 1
    [first] = ours()
    assert first["title"] == "net: acc -11.1% (0.9 → 0.8)"
    assert 0 < first["body"].index("/pull/102") < first["body"].index("/pull/101")
    assert first["assignees"] == [{"login": "ada"}]

    # The same again, under a short rate limit.
    merged(111, "Tidy up", {"docs.md": "Other words"})
    github.fail("PATCH", "", 429, headers={"Retry-After": 0})
    assert box.run().errors == []
    assert (len(ours()), github.comments(first["number"])) == (1, [])
    assert "█▁▁" in first["body"]
    assert "/pull/111" not in first["body"]

    # An unrelated crash, while the rate limit is spent for an hour.
    merged(121, "Use less memory", gives("lstm", exit=1, say="MemoryError"))
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3600}
    github.fail(".*", "", 403, "API rate limit exceeded", times=math.inf, headers=spent)
    limited = box.run()
    assert (limited.exit_code, len(ours())) == (1, 1)
    assert "rate limit" in limited.errors[0]
    github.faults.clear()
    send(box.ws, load_spec(box.root), github.token)
    _, second = ours()
    assert second["title"] == "lstm: crashes (out of memory)"
    assert ("/pull/121" in second["body"], "/pull/102" in second["body"]) == (True, False)

    # Both are fixed while GitHub is down. The next night delivers, past other people's comments.
    merged(131, "Unfuse the optimiser", gives(acc=0.9) | gives("lstm", acc=0.7))
    github.fail(".*", "", 503, times=math.inf)
    assert box.run().exit_code == 3
    assert [issue["state"] for issue in ours()] == ["open", "open"]
    github.faults.clear()
    for _ in range(3):
        github.add_comment(first["number"], "Me too")
    github.fail("POST", "/comments$", 502, applied=True)
    assert box.run().exit_code == 0
    assert [issue["state"] for issue in ours()] == ["closed", "closed"]
    [recovered] = github.comments(first["number"])[3:]
    assert ("#131" in recovered, "#121" in recovered) == (True, False)

    # A relapse.
    merged(141, "Fuse it again", gives(acc=0.8))
    assert box.run().exit_code == 1
    assert [issue["state"] for issue in ours()] == ["open", "closed"]
    assert ("/pull/141" in first["body"], "/pull/102" in first["body"]) == (True, False)
    assert "It is back" in github.comments(first["number"])[4]
    assert list(box.ws.home.outbox.iterdir()) == []


def test_a_broken_build_is_one_issue_that_closes_when_it_builds_again(github, tmp_path):
    box = Sandbox(tmp_path, token=github.token)
    build = "if [ -e broken ]; then echo 'error: expected a semicolon'; exit 2; fi"
    box.configure(github=github.config, subject={"git": str(box.repo.path), "build": build})
    box.task("net", matrix={"size": [1, 2, 3]})
    box.run()
    box.repo.squash(5, "Rewrite the kernel", {"broken": ""})
    assert box.run().exit_code == 1
    [issue] = github.issues
    assert issue["title"].endswith("which stops 3 variants")
    assert ("expected a semicolon" in issue["body"], "#5" in issue["body"]) == (True, True)
    box.repo.squash(6, "Add the semicolon", {"broken": None})
    assert (box.run().exit_code, issue["state"]) == (0, "closed")


def test_the_issue_follows_a_variant_that_is_measured_again(github, tmp_path):
    box = Sandbox(tmp_path, token=github.token, github=github.config)
    mount = tmp_path / "mount"
    box.task("net", command=f"test -e {mount} && python train.py")
    mount.touch()
    box.run()
    mount.unlink()
    failed = box.run()
    [issue] = github.issues
    assert issue["title"].startswith("Environment: net: crashes")
    mount.touch()
    assert (box.finish(failed.run_id).exit_code, issue["state"]) == (0, "closed")

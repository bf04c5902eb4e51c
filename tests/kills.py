"""Killing commands at chosen moments, and checking that nothing is lost or torn."""

import os
import re
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
import sqlalchemy

from fmpipe.inference.bundle import Bundle
from fmpipe.registry.store import Registry
from fmpipe.scoring.score_table import day_file
from tests.stages import assert_same

DAYS = ["2024-04-14", "2024-04-15", "2024-04-16"]
SCORE = f"score --date {DAYS[0]} --until {DAYS[-1]}"
KILLED = -signal.SIGKILL

_DULL = re.compile(r"/scratch/|/source/|-format\.|/locks/[^/]*$")


def watch_writes(last=None):
    """Print each write to the registry or to a lasting file, and die just before `last`: a number, or some text."""
    workspace, count = str(Path("workspace").absolute()), iter(range(10**9))

    def note(what):
        os.write(1, f"WRITE {what[:200]!r}\n".encode())
        if last == next(count) or (isinstance(last, str) and last in what):
            os.kill(os.getpid(), signal.SIGKILL)

    def on_file(event, arguments):
        if event in ("os.rename", "os.remove", "os.mkdir") or (event == "open" and arguments[2] & 3):
            path = str(arguments[event == "os.rename"])
            if path.startswith(workspace) and not _DULL.search(path) and not Path(path).is_dir():
                note(f"{event} {path.removeprefix(workspace)}")

    def on_sql(_connection, _cursor, statement, *_):
        if (
            statement.split()[0] in ("INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP")
            and "metrics" not in statement
        ):
            note(statement)

    sys.addaudithook(on_file)
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", on_sql)


class Victim:
    """A new workspace with two versions whose scores are known, a champion and scored days."""

    def __init__(self, site):
        self.site, self.known, self.sizes = site, {}, {}
        site.must("train --set train.seed=1", "train --set train.seed=2")
        for version in (1, 2):
            self.run(f"{SCORE} --version {version}")
            self.known[version] = self.days()
        self.run("promote")

    @property
    def registry(self):
        return Registry(self.site.workspace, "shop")

    def days(self):
        table = self.site.workspace.scores("shop")
        assert sorted(file for file in table.rglob("*") if file.is_file()) == [day_file(table, day) for day in DAYS]
        return [pd.read_parquet(day_file(table, day)) for day in DAYS]

    def command(self, verb):
        """One that will change something: promote or score with whichever version is not in place."""
        if verb == "promote":
            self.registry.point("challenger", 3 - self.registry.aliases()["champion"])
        return f"{SCORE} --version {3 - self.days()[0]['model_version'][0]}" if verb == "score" else verb

    def run(self, command):
        """To its end, noting how many writes and seconds that takes."""
        began = time.monotonic()
        status, output = self.site.run(command, watch_writes)
        assert status == 0, output
        if writes := output.count("WRITE "):  # a promotion that was killed late has left nothing to do
            self.sizes[command.split()[0]] = writes, time.monotonic() - began

    def kill(self, verb, moments):
        """Kill the command at each moment, checking after each, and then let it finish. Counts the kills that hit."""
        hits = 0
        for moment in moments:
            command, before, versions = self.command(verb), self.registry.aliases(), self.versions()
            started = self.site.start(command, partial(watch_writes, moment.get("write")))
            started.process.join(moment.get("seconds"))
            started.process.kill()
            status, output = started.end()
            assert status in (0, KILLED), output
            self.assert_whole(before, versions)
            hits += status == KILLED
        self.run(command)
        self.assert_whole(before, versions)
        self.assert_done(command, before, versions)
        return hits

    def kill_at_random(self, verb, random, count):
        """Half of the moments are spread over the command's writes, and half over its time."""
        while count:
            writes, seconds = self.sizes[verb]
            moments = [
                {"write": int(random.integers(writes))} if n % 2 else {"seconds": seconds * random.random()}
                for n in range(count)
            ]
            print("Killing", verb, "at", moments)
            count -= self.kill(verb, moments)

    def versions(self):
        return {int(each.version): each.run_id for each in self.registry.client.search_model_versions("name = 'shop'")}

    def assert_whole(self, before, versions):
        for n, day in enumerate(self.days()):
            assert_same(day, self.known[day["model_version"][0]][n])
        aliases, now = self.registry.aliases(), self.versions()
        assert aliases["champion"] in before.values()
        assert now.items() >= versions.items()
        for version in {*aliases.values(), *(now.keys() - versions.keys())}:
            with tempfile.TemporaryDirectory() as folder:
                Bundle.load(bundle := self.registry.download(version, Path(folder)))
                assert version not in aliases.values() or (bundle / "version.txt").read_text() == str(version)

    def assert_done(self, command, before, versions):
        root, aliases, now = self.site.workspace.root, self.registry.aliases(), self.versions()
        if command.startswith("train"):
            assert aliases["challenger"] == max(now) > max(versions)
        elif command == "promote":
            assert aliases["champion"] == before["challenger"]
        else:
            assert {day["model_version"][0] for day in self.days()} == {int(command[-1])}
        assert [*root.glob("scratch/*"), *root.glob("scores/.drafts/*"), *root.glob("locks/runs/*/*")] == []
        assert self.registry.client.search_runs(["1"], "attributes.status = 'RUNNING'") == []
        models = root.glob("artifacts/shop/*/artifacts/model")
        assert {int((model / "artifacts/bundle/version.txt").read_text()): model.parts[-3] for model in models} == now

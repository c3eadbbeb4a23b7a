"""Turning all that a script reports into the job's events, on a thread beside rank 0."""

from __future__ import annotations

import json
import os
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from trainway.core.files import write_json
from trainway.runtime import checkpoint_files, processes
from trainway.runtime.capture import csv_logs, metrics_file, tensorboard, trainer_state
from trainway.runtime.capture.csv_logs import CsvLog
from trainway.runtime.capture.figures import find_figures
from trainway.runtime.capture.folders import WRITTEN, FolderWatcher, modification_times
from trainway.runtime.capture.images import Images
from trainway.runtime.capture.metrics_file import MetricsFile
from trainway.runtime.capture.points import SOURCES, Curves, Point, UnreadableLog
from trainway.runtime.capture.printed import PrintedMetrics
from trainway.runtime.capture.tensorboard import EventFile
from trainway.runtime.capture.trainer_state import TrainerState
from trainway.runtime.capture.wandb_log import WandbLog
from trainway.runtime.events import EventLog
from trainway.runtime.job import Job

PAUSE_SECONDS, MAX_PAUSE_SECONDS = 1, 5
CORE_SHARE = 0.005  # Between those two pauses, looking at the files takes this much of a core.
# Logs are also glanced at in between, which dates each value against the moment of a save. A script
# that has run for a minute has slow epochs.
GLANCE_SECONDS, LATER_GLANCE_SECONDS, EARLY_SECONDS = 0.01, 0.25, 60
MAX_METRICS = 1000
MAX_FILES_NOTED = 5000  # the newest
SHOWN_METRICS = 6


class Recorder:
    """Follows a script's logs and output, and writes their metrics as events.

    Create it before the script starts: what the folders hold by then is not this attempt's.
    """

    def __init__(self, job: Job, attempt: Path, resumes: bool) -> None:
        self.job, self.attempt = job, attempt
        self.events = EventLog(attempt, "captured")
        self._folders = FolderWatcher([str(job.cwd), f"{job.folder}/output"])
        self._readers: dict[str, EventFile | CsvLog | TrainerState] = {}
        self._metrics_files: dict[str, MetricsFile] = {}
        # By file, the points that wait for the next poll.
        self._glanced: dict[str, list[Point]] = {}
        self._times_at_start = modification_times(self._folders.roots)
        self._ignored: set[str] = set()
        self._histories: trainer_state.Histories = {}
        self._curves = Curves()
        self._logged_offsets: dict[Path, int] = {}
        self._warned: set[str] = set()
        self._latest: dict[str, float] = {}
        self._step, self._has_new_points = 0, False
        self._has_succeeded = False
        self._mixed: set[str] = set()
        self._writers: dict[str, tuple[str, int]] = {}  # by metric, its last file and step
        self._rank_0_pids: set[int] = set()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._images = Images(self._warn)
        self._wandb = WandbLog(attempt, resumes, self._images)
        self._printed = None
        if patterns := job.options["capture"]["patterns"]:
            state = Path(job.folder, checkpoint_files.FOLDER, "printed.json")
            log = attempt / "rank-0.log"
            self._printed = PrintedMetrics(log, patterns, state, resumes, self._warn)
        for name in patterns:
            self._curves.reserve(name, PrintedMetrics.source)
        self._find_files(is_old=True)

    def start(self, pid: int) -> None:
        """Start following the script, whose process id is `pid`."""
        self._rank_0_pids.add(pid)
        self._thread.start()

    def stop(self, has_succeeded: bool) -> None:
        """Read what is left, and stop following. A script that was stopped may have left half a row."""
        self._has_succeeded = has_succeeded
        self._done.set()
        self._thread.join()
        with suppress(OSError):
            self._note_written_files()

    def _note_written_files(self) -> None:
        times = modification_times(self._folders.roots)
        noted: dict[str, dict[str, float]] = {"finished": {}, "earlier": {}}
        for path in sorted(times, key=lambda path: -times[path])[:MAX_FILES_NOTED]:
            part = "earlier" if times[path] == self._times_at_start.get(path) else "finished"
            noted[part][os.path.relpath(path, self.job.folder)] = times[path]
        write_json(self.attempt / WRITTEN, noted, durable=False)
        self._keep_images(noted["finished"])

    def _keep_images(self, written: Iterable[str]) -> None:
        """Add the script's figures to the images that it has logged, and leave all for the driver."""
        if self.job.options.get("makes_dataset"):
            written = (name for name in written if not name.startswith("output/"))
        for name in find_figures(self.attempt, written):
            self._images.sources.add(str(path := Path(self.job.folder, name)))
            with suppress(OSError):
                self._images.add_file(name.partition("/")[2], path)
        self._images.write(self.attempt)

    def _glance_for(self, seconds: float, interval: float) -> bool:
        """Glance at the logs for so long, and return whether the script has ended."""
        until = time.monotonic() + seconds
        while not self._done.wait(interval):
            self._glance()
            if time.monotonic() >= until:
                return False
        return True

    def _glance(self) -> None:
        """Read the printed, CSV and JSON metrics now, so that each value is dated closely."""
        with suppress(OSError):
            if self._printed:
                self._glanced.setdefault("", []).extend(self._printed.peek())
        for path, reader in self._readers.items():
            with suppress(OSError):
                if isinstance(reader, CsvLog):
                    self._glanced.setdefault(path, []).extend(reader.read())
        self._read_metrics_files()

    def _read_metrics_files(self) -> None:
        for reader in self._metrics_files.values():
            with suppress(OSError):
                for point in reader.read():
                    self.events.write(reader.source, time=point.time, values=point.values)

    def _follow(self) -> None:
        pause, is_last = float(PAUSE_SECONDS), False
        started, next_message = time.monotonic(), 0.0
        while not is_last:
            is_early = time.monotonic() - started < EARLY_SECONDS
            is_last = self._glance_for(pause, GLANCE_SECONDS if is_early else LATER_GLANCE_SECONDS)
            spent = time.thread_time()
            with suppress(OSError):  # The runner reports a full disk.
                self.poll(is_last)
                if self._has_new_points and (is_last or time.monotonic() > next_message):
                    self._announce()
                    next_message = time.monotonic() + (time.monotonic() - started) / 20
            wanted = (time.thread_time() - spent) / CORE_SHARE
            pause = min(max(wanted, PAUSE_SECONDS), MAX_PAUSE_SECONDS)

    def poll(self, is_last: bool = False) -> None:
        """Write an event for each point that is new."""
        self._find_files(everywhere=is_last)
        from_wandb = list(self._wandb.read())
        if self._readers or self._printed or from_wandb:
            self._reserve_logged_metrics()
        if self._printed:
            printed = chain(self._glanced.pop("", ()), self._printed.read(is_last))
            self._record(self._printed.source, printed)
        self._read_metrics_files()
        for path in sorted(self._readers, key=self._order):
            reader = self._readers[path]
            try:
                if isinstance(reader, CsvLog):
                    points = reader.read(is_whole=is_last and self._has_succeeded)
                else:
                    points = reader.read()
                # The states of a `Trainer` are one history, however many files they are.
                file = None if isinstance(reader, TrainerState) else path
                self._record(reader.source, chain(self._glanced.pop(path, ()), points), file)
            except (FileNotFoundError, PermissionError):  # as when old checkpoints are deleted
                del self._readers[path]
            except UnreadableLog as error:
                self._warn(
                    f"No more metrics are read from {self._display_path(path)}, since {error}."
                )
                self._ignore(path)
            if isinstance(reader, CsvLog) and not reader.is_log:
                self._ignore(path)
        self._record(self._wandb.source, from_wandb)

    def _display_path(self, path: str) -> str:
        return os.path.relpath(path, self.job.folder).partition("/")[2]

    def _order(self, path: str) -> tuple[int, int, int, str]:
        """Return the key by which files are sorted for reading.

        The sources that overrule come first. The file that was written last comes last, and among
        equals `checkpoint-10` after `checkpoint-9`.
        """
        written = 0
        with suppress(OSError):
            written = os.stat(path).st_mtime_ns
        return -SOURCES.index(self._readers[path].source), written, len(path), path

    def _ignore(self, path: str) -> None:
        self._readers.pop(path, None)
        self._ignored.add(path)

    def _find_files(self, is_old: bool = False, everywhere: bool = False) -> None:
        new_event_files = []
        for path in self._folders.files(everywhere):
            if path in self._readers or path in self._ignored or path in self._metrics_files:
                continue
            name = os.path.basename(path)
            with suppress(OSError):
                if tensorboard.is_event_file(name):
                    self._readers[path] = EventFile(path, is_old, self._images)
                    new_event_files.append(path)
                elif name == trainer_state.NAME:
                    self._readers[path] = TrainerState(path, is_old, self._histories)
                elif name == metrics_file.NAME:
                    self._metrics_files[path] = MetricsFile(path, is_old)
                elif name.lower().endswith(csv_logs.SUFFIXES):
                    self._readers[path] = CsvLog(path, is_old)
        if new_event_files and not is_old and self.job.topology.ranks > 1:
            self._ignore_other_ranks()

    def _ignore_other_ranks(self) -> None:
        """Stop reading the TensorBoard files of other ranks.

        If every rank has a `SummaryWriter`, rank 0's counts. A file's name has its process's id.
        """
        self._rank_0_pids.update(processes.descendants())
        marks = [f".{socket.gethostname()}.{pid}." for pid in self._rank_0_pids]
        files = [path for path, reader in self._readers.items() if isinstance(reader, EventFile)]
        others = [path for path in files if not any(mark in path for mark in marks)]
        if len(others) < len(files):
            for path in others:
                self._ignore(path)

    def _reserve_logged_metrics(self) -> None:
        """Keep files off the curves that the script logs through `History` or MLflow.

        A script may give one metric both to those and to a file.
        """
        for file in (*self.attempt.glob("events-*"), *self.attempt.glob("logged-*")):
            with file.open("rb") as lines:
                lines.seek(self._logged_offsets.setdefault(file, 0))
                for line in (line for line in lines if line.endswith(b"\n")):
                    self._logged_offsets[file] += len(line)
                    with suppress(ValueError):
                        if (event := json.loads(line))["kind"] in ("metrics", "gate_only"):
                            for name in event["values"]:
                                self._curves.reserve(name, "script")

    def _record(self, source: str, points: Iterable[Point], file: str | None = None) -> None:
        for point in points:
            by_kind: dict[str, dict[str, float]] = {}
            for name, value in point.values.items():
                if name not in self._latest and len(self._latest) >= MAX_METRICS:
                    self._warn(f"Only the script's first {MAX_METRICS:,} metrics are read.")
                    continue
                is_new = not point.is_repeated and self._curves.takes(name, source, point.step)
                by_kind.setdefault("metrics" if is_new else "gate_only", {})[name] = value
                self._latest[name] = value
                if is_new and file:
                    self._check_writer(name, file, point.step)
            for kind, values in by_kind.items():
                self.events.write(
                    kind, time=point.time, step=point.step, values=values, source=source
                )
            if "metrics" in by_kind:
                self._step, self._has_new_points = max(self._step, point.step), True

    def _check_writer(self, name: str, file: str, step: int) -> None:
        """Warn if two files write the same steps of one metric."""
        other, last_step = self._writers.get(name, (file, step))
        self._writers[name] = file, step
        if other != file and step <= last_step and name not in self._mixed:
            self._mixed.add(name)
            self._warn(
                f"Both {self._display_path(other)} and {self._display_path(file)} have {name}, so its curve mixes "
                "them, and the gate reads the one that was written last. Give each its own name, "
                "or write from one rank only.",
                name,
                is_quiet=len(self._mixed) > 1,
            )

    def _announce(self) -> None:
        """Write a message with the latest values."""
        names = sorted(self._latest, key=lambda name: not csv_logs.METRIC.search(name))
        shown = ", ".join(f"{name} {self._latest[name]:.4g}" for name in names[:SHOWN_METRICS])
        self.events.write("message", text=f"Step {self._step:,}: {shown}")
        self._has_new_points = False

    def _warn(self, text: str, metric: str | None = None, is_quiet: bool = False) -> None:
        """Warn once. With a `metric`, the gate learns that its value is unclear."""
        if text not in self._warned:
            self._warned.add(text)
            if not is_quiet:
                self.events.write("warning", text=text)
            if metric:
                self.events.write("unclear", text=text, metric=metric)

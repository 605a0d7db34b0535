"""A checked process and all that it starts. They report each thing once, and a fault in any ends the first of them.

They share a folder, in which an empty file records that something has happened. It is made when it is first needed.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from types import FrameType

from jaxact._src.process.options import Options

FAULT, USED_JAX = "fault", "used JAX"

_VARIABLE = "JAXACT_FAMILY"
_STOP_SIGNAL = signal.SIGURG  # Ignored by default, so it harms no process that has no handler.
_UNWINDING_SECONDS = 5


@dataclasses.dataclass
class Family:
    root: int  # The id of the first process.
    folder: str
    _stopped: int = 0  # The id of this process, once its main thread has been told to stop.
    _faulted: int = 0  # The same, once it has had a fault.

    @classmethod
    def found(cls) -> "Family":
        return cls(os.getpid(), os.path.join(tempfile.gettempdir(), f"jaxact-{os.urandom(12).hex()}"))

    @classmethod
    def inherited(cls) -> "tuple[Family, Options] | None":
        if _VARIABLE not in os.environ:
            return None
        root, folder, options = json.loads(os.environ[_VARIABLE])
        return cls(root, folder), Options(**options | {"allow": tuple(options["allow"])})

    def pass_on(self, options: Options) -> None:
        """Has each Python that this process starts check itself too, even without jaxact's `.pth` file."""
        hook, path = str(Path(__file__).with_name("startup_hook")), os.environ.get("PYTHONPATH", "")
        if hook not in path.split(os.pathsep):
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [hook, path]))
        os.environ.update({"JAXACT": "1", _VARIABLE: json.dumps([self.root, self.folder, dataclasses.asdict(options)])})

    @property
    def is_root(self) -> bool:
        return os.getpid() == self.root

    def is_first_to(self, event: str) -> bool:
        """Records an event. Without room for that, it is better reported twice than never."""
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            self._path(event).touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def has_seen(self, event: str) -> bool:
        return self._path(event).exists()

    def _path(self, event: str) -> Path:
        return Path(self.folder, hashlib.sha256(ascii(event).encode()).hexdigest())

    def listen(self) -> None:
        signal.signal(_STOP_SIGNAL, self._on_stop_signal)

    def stop_after_a_fault(self) -> None:
        """Stops this process's main thread, and its parents once it has unwound: a pool would wait for it for ever."""
        self._faulted, main = os.getpid(), threading.main_thread()
        if threading.current_thread() is main:
            self._stopped = os.getpid()
        elif main.is_alive() and main.ident:
            signal.pthread_kill(main.ident, _STOP_SIGNAL)  # A signal ends a `join` or a `sleep` too.
        if not self.is_root and main.is_alive():
            timer = threading.Timer(_UNWINDING_SECONDS, self.stop_parents)
            timer.daemon = True
            timer.start()

    def stop_parents(self) -> None:
        if self._faulted == os.getpid() and not self.is_root:
            parent = "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process()
            for process in {self.root, parent.pid if parent else self.root}:
                with contextlib.suppress(OSError):  # It has ended.
                    os.kill(process, _STOP_SIGNAL)

    def _on_stop_signal(self, _: int, frame: FrameType | None) -> None:
        is_due = self._faulted == os.getpid() or self.has_seen(FAULT)
        # While Python waits for its threads, SystemExit would only print a traceback.
        is_ending = any(outer.f_code.co_qualname == "_shutdown" for outer, _ in traceback.walk_stack(frame))
        if is_due and self._stopped != os.getpid() and threading.main_thread().is_alive() and not is_ending:
            self._stopped = os.getpid()
            raise SystemExit(1)

    def end(self) -> None:
        if self.is_root:
            shutil.rmtree(self.folder, ignore_errors=True)

"""`%load_ext jaxact`: a cell that makes a fault fails when it ends."""

from typing import Any

from jaxact._src.errors.runtime import pending, policy
from jaxact._src.process import enabling
from jaxact._src.process.options import Options
from jaxact._src.process.supervisor import Supervisor


class _CellSupervisor(Supervisor):
    def __init__(self, shell: Any) -> None:
        super().__init__(Options.of_the_project())
        self._shell = shell

    def after_cell(self, result: Any) -> None:
        for error in pending.collect_everywhere(running_too=False):
            self._shell.showtraceback((type(error), error, None), exception_only=True)
            if result is not None and result.success:
                result.error_in_exec = error


def load(shell: Any) -> None:
    supervisor = _CellSupervisor(shell)
    supervisor.turn_on(supervisor.base)
    shell.events.register("post_run_cell", supervisor.after_cell)


def unload(shell: Any) -> None:
    if isinstance(supervisor := policy.observer, _CellSupervisor):
        shell.events.unregister("post_run_cell", supervisor.after_cell)
        try:
            enabling.disable()
        finally:
            policy.observer = policy.Observer()

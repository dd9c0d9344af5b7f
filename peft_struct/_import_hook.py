"""Import one module as soon as another has loaded, without loading either now."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Follower:
    """A meta path finder that leaves the finding to the others and extends the loader they return."""

    def __init__(self, leader: str, follower: str) -> None:
        self.leader = leader
        self.follower = follower

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # The finder stays installed: transformers looks peft's spec up long before it imports peft.
        if name != self.leader:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Follower))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_follow(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self.leader:
                import_module(self.follower)

        spec.loader.exec_module = execute_then_follow  # type: ignore[method-assign]
        return spec


def import_after(leader: str, follower: str) -> None:
    """Import `follower` now if `leader` is loaded, and otherwise right after `leader` loads."""
    if leader in sys.modules:
        import_module(follower)
    else:
        sys.meta_path.insert(0, _Follower(leader, follower))

"""PyTorch is optional, and slow to import. What mxq has for it is loaded once somebody else has."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

torch_support: Any = None  # Or the module mxq._torch.


def follow_torch() -> None:
    """Makes torch.ops.mxq exist from the moment that both packages have been imported."""
    if sys.modules.get("torch"):
        _load_torch_support()
    else:
        sys.meta_path.insert(0, _TorchFollower())


def import_torch_support() -> Any:
    return torch_support or _load_torch_support()


def is_torch_tensor(value: object) -> bool:
    if torch_support is not None:
        return isinstance(value, torch_support.Tensor)
    return bool(sys.modules.get("torch")) and isinstance(value, _load_torch_support().Tensor)


def _load_torch_support() -> Any:
    global torch_support
    importlib.import_module("torch")  # First, since its import may come back here.
    torch_support = importlib.import_module("mxq._torch")
    return torch_support


class _TorchFollower:
    """A finder that leaves the finding to the others. It goes once torch has been imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_follow(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "torch" and self in sys.meta_path:
                # A new list, since another thread's import may be walking the old one.
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                _load_torch_support()

        loader.exec_module = execute_and_follow

"""The Keras callback that saves a model together with the reader's position, and resumes both."""

import contextlib
import json
import os
import re
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np

from shardsmith.filesystems.local import LocalFileSystem
from shardsmith.options import paths
from shardsmith.options.errors import UsageError
from shardsmith.reader.adapters import keras_data
from shardsmith.reader.arguments import integer
from shardsmith.reader.loader import Loader

_WEIGHTS, _SEEDS, _STATE = "model.weights.h5", "seeds.json", "reader.json"
_FIT_HINT = "Call model.fit(checkpoint.batches(), initial_epoch=checkpoint.epoch, callbacks=[checkpoint], ...)."


class Checkpoint(keras.callbacks.Callback):  # type: ignore[misc]
    """A Keras callback with which `fit` resumes, and ends with the same weights as an uninterrupted run.

        checkpoint = reader.Checkpoint("run", loader, every=1000)
        model.fit(checkpoint.batches(), initial_epoch=checkpoint.epoch, callbacks=[checkpoint], epochs=9, shuffle=False)

    A checkpoint is a folder with the weights, the optimizer, the layers' random seeds and the loader's state. It gets
    its final name only when it is complete, so the previous checkpoint stays usable if the process is killed.

    Args:
        folder: The folder in which the latest checkpoint is kept. Rank 0 writes it, and all ranks read it.
        loader: The loader of the training data. A checkpoint that was saved with other data or options is an error.
        every: The number of steps between checkpoints. One is also saved at the end of each epoch.
    """

    def __init__(self, folder: str | os.PathLike[str], loader: Loader, *, every: int | None = None) -> None:
        super().__init__()
        if not isinstance(loader, Loader):
            raise UsageError(f"Checkpoint needs a reader.Loader, got {type(loader).__name__}.")
        folder = paths.local(os.fspath(folder), "Checkpoints need a local or mounted folder.")
        self._folder, self._loader = Path(folder), loader
        self._every = None if every is None else integer("every", every, 1)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{self._folder} cannot hold checkpoints: {error.strerror}.") from None
        self._cursor = loader._cursor_at(self.epoch)
        self._step = self._saved = self._began = self._end = 0  # these count across all epochs
        self._stride = 1
        self._torch_states: list[Any] = []  # as they were after the last step

    @property
    def epoch(self) -> int:
        """The epoch in which training continues. Pass it to `fit` as `initial_epoch`."""
        return self._latest() // len(self._loader)

    def batches(self) -> Any:
        """Returns the data for `fit`, like `Loader.keras`. It continues from the step of the checkpoint."""
        return keras_data.epochs(self._loader._stream, self._cursor, may_be_short=True)

    def on_train_begin(self, logs: object = None) -> None:
        if self.params["steps"] != len(self._loader):
            raise UsageError(
                f"fit has {self.params['steps']} steps in an epoch, but the loader has {len(self._loader)}. "
                f"{_FIT_HINT} Leave out steps_per_epoch."
            )
        self._step = self._saved = self._latest()
        self._stride = self.model.steps_per_execution  # once: under JAX, each use of `model` copies its state back
        self._torch_states = []
        if self._step:
            self._restore()

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        steps = len(self._loader)
        if epoch != self._step // steps:
            raise UsageError(
                f"fit starts at epoch {epoch}, but {self._folder} continues at epoch {self._step // steps}. {_FIT_HINT}"
            )
        self._began, self._end = self._step, (epoch + 1) * steps
        self._cursor.hold(self._step)

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        if self._step != self._began:
            return
        # Other callbacks have now begun this epoch a second time, and may have lowered the learning rate again.
        if self._step % len(self._loader):
            self._restore()
        # Between epochs Keras draws from these, and more often after a whole epoch than after a resumed one.
        for generator, state in zip(_torch_generators(), self._torch_states, strict=False):
            generator.set_state(state)

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        if self._cursor.is_awaited:
            raise UsageError(f"fit is not reading the checkpoint's batches. {_FIT_HINT}")
        self._step = min(self._step + self._stride, self._end)
        self._torch_states = [generator.get_state() for generator in _torch_generators()]
        # The last step is saved with its epoch, so that a kill cannot skip validation and the other callbacks.
        if self._every and self._step - self._saved >= self._every and self._step < self._end:
            self._save()

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        if self._step > self._saved:
            self._save()

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:09d}"

    def _latest(self) -> int:
        """Returns the step of the latest checkpoint, or 0."""
        found = (re.fullmatch(r"step-([0-9]{9,})", path.name) for path in self._folder.iterdir())
        if not (step := max((int(match[1]) for match in found if match), default=0)):
            return 0
        path = self._path(step) / _STATE
        try:
            saved = self._loader.resume(json.loads(path.read_bytes()))
        except UsageError as error:
            raise UsageError(f"{path}: {error} To start again, choose another folder.") from None
        except (OSError, ValueError) as error:
            raise self._unusable(step, error) from None
        if saved != step:
            raise self._unusable(step, f"its {_STATE} is of step {saved}")
        return step

    def _unusable(self, step: int, reason: object) -> UsageError:
        return UsageError(
            f"cannot resume from {self._path(step)}, which is damaged or belongs to another model: {reason}\n"
            "To start again, choose another folder."
        )

    def _seeds(self) -> list[Any]:
        """Returns the states of dropout and the like, which Keras leaves out of a weights file."""
        weights = {id(weight) for weight in self.model.weights}
        return [variable for variable in self.model.variables if id(variable) not in weights]

    def _restore(self) -> None:
        model, path = self.model, self._path(self._step)
        if not model.built:
            model(self._loader.keras_inputs())
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "Skipping")  # where the optimizer differs, Keras only warns
                model.load_weights(path / _WEIGHTS)
            seeds = json.loads((path / _SEEDS).read_bytes())
            for variable, value in zip(self._seeds(), seeds["layers"], strict=True):
                variable.assign(np.array(value, variable.dtype))
            self._torch_states = [
                generator.get_state().new_tensor(list(bytes.fromhex(state)))
                for generator, state in zip(_torch_generators(), seeds["torch"], strict=False)
            ]
        except (OSError, ValueError, KeyError, UserWarning) as error:
            raise self._unusable(self._step, error) from None

    def _save(self) -> None:
        self._saved = self._step
        if self._loader._stream.order.rank:
            return
        final = self._path(self._step)
        (partial := final.with_suffix(".partial")).mkdir(exist_ok=True)
        self.model.save_weights(partial / _WEIGHTS)
        seeds = {
            "layers": [keras.ops.convert_to_numpy(variable).tolist() for variable in self._seeds()],
            "torch": [state.numpy().tobytes().hex() for state in self._torch_states],
        }
        (partial / _SEEDS).write_text(json.dumps(seeds))
        (partial / _STATE).write_text(json.dumps(self._loader.state(self._step), indent=1) + "\n")
        for path in (*partial.iterdir(), partial):
            LocalFileSystem().sync(str(path))
        partial.rename(final)
        LocalFileSystem().sync(str(self._folder))
        for path in self._folder.iterdir():
            if path != final and re.fullmatch(r"step-[0-9]{9,}(\.partial)?", path.name):
                _discard(path)


def _torch_generators() -> list[Any]:
    """On PyTorch, dropout without a seed of its own draws from the global generator of its device."""
    if keras.config.backend() != "torch":
        return []
    import torch

    return [torch.default_generator, *torch.cuda.default_generators]


def _discard(save: Path) -> None:
    """Deletes a checkpoint's own files, and its folder if nothing else is in it."""
    with contextlib.suppress(OSError):
        for name in (_WEIGHTS, _SEEDS, _STATE):
            (save / name).unlink(missing_ok=True)
        save.rmdir()

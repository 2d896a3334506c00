"""The DeepSHAP explainer: pairs of inputs and references, in chunks that fit the cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asgm._explainers.base import Explainer, References
from asgm._explainers.deep.errors import UnsupportedOperation
from asgm._explainers.deep.graph import Graph
from asgm._explainers.deep.rules import Saved
from asgm._models.module import ModuleModel
from asgm._outputs import Unit
from asgm._rows import Array, Rows, blocks, take
from asgm._schema import Schema
from asgm._torch import full_precision, keep_freed_memory

# In values: the most that one side's forward pass may save, and a chunk's widest tensor.
_SAVED = {"cpu": 2**26, "cuda": 2**28}
_CHUNK = {"cpu": 2**21, "cuda": 2**26}


class DeepExplainer(Explainer):
    """Runs forward once per input and once per reference, and backward once per pair."""

    name = "deep"
    model: ModuleModel

    def __init__(self, model: Any, schema: Schema, output: Unit) -> None:
        super().__init__(model, schema, output)
        self._trace()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_graph"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._trace()

    def fingerprint(self) -> str:
        return f"deep {self._graph.version}"

    def _predict(self, rows: Rows) -> Array:
        with self._running():  # The graph's kernels and layouts are faster than the module's.
            parts = self.model.tensor(rows).split(self._pairs)
            return torch.cat([self._graph.predict(part) for part in parts]).cpu().numpy()

    def attribute(self, rows: Rows, target: Array, references: References) -> Array:
        add_up = self._shared if references.shared else self._paired
        total = add_up(rows, target, references.pool, references.picks)
        total /= references.picks.shape[1]
        return self.schema.players.total(total)

    def _shared(self, rows: Rows, target: Array, pool: Rows, picks: Array) -> Array:
        parts = np.array_split(picks[0], -(-picks.size // self._batch))
        total = self._sweep(rows, target, take(pool, parts[0]), None)
        for part in parts[1:]:
            total += self._sweep(rows, target, take(pool, part), None)
        return total

    def _paired(self, rows: Rows, target: Array, pool: Rows, picks: Array) -> Array:
        used, pairing = np.unique(picks, return_inverse=True)
        if len(used) <= self._batch:
            return self._sweep(rows, target, take(pool, used), pairing.reshape(picks.shape))
        # Too many references to hold at once: take fewer rows.
        if len(rows) == 1:
            return self._shared(rows, target, pool, picks)
        parts = blocks(len(rows), max(1, self._batch // picks.shape[1]))
        return np.concatenate(
            [self._paired(take(rows, s), target[s], pool, picks[s]) for s in parts]
        )

    @contextmanager
    def _running(self) -> Iterator[None]:
        with torch.inference_mode(False), torch.no_grad(), full_precision(self.model.device):
            yield

    def _trace(self) -> None:
        keep_freed_memory()
        model, probe = self.model, take(self.schema.background, slice(4))
        with self._running():
            batch = model.tensor(probe)
            try:
                self._graph = Graph(lambda x: model.forward(x, self.output), batch[:1])
                outputs, saved = self._graph.forward(batch)
            except (ValueError, RuntimeError) as error:
                named = isinstance(error, UnsupportedOperation)
                raise UnsupportedOperation(
                    f"{model.name} {error if named else f'cannot be traced ({error})'}. "
                    "Change that, or use method='permutation'."
                ) from error
            self._compare(batch, outputs)
        size = self._graph.widest + sum(t[0].numel() for step in saved.values() for t in step)
        kind = "cpu" if model.device.type == "cpu" else "cuda"
        self._batch = max(1, _SAVED[kind] // size)
        self._pairs = max(1, _CHUNK[kind] // self._graph.widest)

    def _sweep(self, rows: Rows, target: Array, references: Rows, pairing: Array | None) -> Array:
        """Sum over the references, or over those that each row of `pairing` picks among them."""
        with self._running():
            inputs = self.model.tensor(rows)
            refs = self.model.tensor(references)
            columns = torch.tensor(target, dtype=torch.int64, device=inputs.device)
            picks = None if pairing is None else torch.tensor(pairing, device=inputs.device)
            k = len(refs) if picks is None else picks.shape[1]
            n_refs = -(-k // -(-k // self._pairs))
            n_rows = min(max(1, self._pairs // n_refs), self._batch)
            ref_outputs, ref_saved = self._graph.forward(refs)
            total, outputs = torch.zeros_like(inputs), []
            n_forward = n_rows * max(1, min(self._pairs, self._batch) // n_rows)
            for batch in blocks(len(inputs), n_forward):
                x, sums = inputs[batch], total[batch]
                output, saved = self._graph.forward(x)
                outputs.append(output)
                start = torch.zeros_like(output).scatter_(1, columns[batch, None], 1)
                for i in blocks(len(x), n_rows):
                    x_side = _each(saved, lambda t, i=i: t[i, None])
                    for j in blocks(k, n_refs):
                        pick = (None, j) if picks is None else picks[batch][i, j]
                        r_side = _each(ref_saved, lambda t, pick=pick: t[pick])
                        m = start[i, None].expand(-1, min(j.stop, k) - j.start, -1)
                        m = self._graph.backward(m, x_side, r_side)
                        _add_contributions(sums[i], m, x[i], refs[pick])
            at_refs = ref_outputs.T[columns]
            at_refs = at_refs if picks is None else at_refs.gather(1, picks)
            predicted = torch.cat(outputs)
            # Every input where that adds little to the cost, and otherwise a few.
            some = slice(None, None, 1 if k >= 32 else -(-len(inputs) // 3))
            self._compare(
                *(
                    torch.cat([a[some], b[:1]])
                    for a, b in [(inputs, refs), (predicted, ref_outputs)]
                )
            )
            at_inputs = predicted.gather(1, columns[:, None])
            self._check(total.flatten(1), at_inputs, at_refs, ref_outputs.abs().max())
            return total.cpu().numpy()

    def _compare(self, batch: Tensor, outputs: Tensor) -> None:
        """Hold the graph's outputs to those of the module itself."""
        parts = batch.split(max(2, _CHUNK["cpu"] // self._graph.widest))
        expected = torch.cat([self.model.forward(part, self.output) for part in parts])
        if not expected.isfinite().all():
            raise ValueError(
                f"{self.model.name} predicts NaN or infinity. Check its weights and inputs."
            )
        allowed = 1e-3 * (expected.max() - expected.min()) + 2e-5 * expected.abs().max()
        if not (outputs - expected).abs().max() <= allowed:
            raise UnsupportedOperation(
                f"{self.model.name} gives other outputs than its traced operations do. If it mixes "
                "the rows of a batch, change that: no method can explain it. Otherwise (a NaN in "
                "an unused branch, say), use method='permutation'."
            )

    def _check(self, total: Tensor, at_inputs: Tensor, at_refs: Tensor, unit: Tensor) -> None:
        gap = (total.sum(1) - (at_inputs - at_refs).sum(1)).abs()
        size = (at_inputs.abs() + at_refs.abs() + 0.1 * unit).sum(1)
        excess = gap - 1e-4 * size  # Large values that cancel may round by a little more.
        if not ((excess <= 0).all() or (excess <= 1e-6 * total.abs().sum(1)).all()):
            raise ValueError(
                f"DeepSHAP's values for {self.model.name} miss its predictions by up to "
                f"{gap.max() / at_refs.shape[1]:.3g}: it overflows or loses precision on these "
                "inputs. Check its outputs, try module.double(), or use method='permutation'."
            )


def _add_contributions(sums: Tensor, m: Tensor, inputs: Tensor, refs: Tensor) -> None:
    """Add up m * (input - reference) over the references."""
    if m.shape[1] <= 4:  # PyTorch is slow to sum along a short axis.
        for multipliers, reference in zip(m.unbind(1), refs.unbind(1), strict=True):
            sums.addcmul_(multipliers, inputs - reference)
    else:
        inputs = torch.empty_like(m[:, :1]).copy_(inputs[:, None])  # In the layout that m has.
        sums += (inputs - refs).mul_(m).sum(1)


def _each(saved: dict[int, Saved], select: Callable[..., Tensor]) -> dict[int, Saved]:
    return {index: [select(tensor) for tensor in step] for index, step in saved.items()}

"""The DeepSHAP explainer: pairs of inputs and references, in chunks that fit the cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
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
from asgm._rows import Array, Rows, blocks, take, to_numbers
from asgm._schema import Schema
from asgm._torch import full_precision, keep_freed_memory

# In values: the most that one side's forward pass may save, and a chunk's widest tensor.
_SAVED = {"cpu": 2**26, "cuda": 2**28}
_CHUNK = {"cpu": 2**21, "cuda": 2**26}
# Samples that share multipliers are not quite independent, which overstates the variance between
# the models. With this many references in each, that is a few percent at most.
_FEWEST_TO_SHARE = 4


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

    def estimate(self, rows: Rows, target: Array, samples: Sequence[References]) -> list[Array]:
        """An attribution is m * (input - reference), and the references' true mean is known.

        So each sample gets m * (its mean reference - the true mean) added, which cancels most of
        its luck. As m does not come from that sample, the term's expectation is zero. It is the
        multiplier against the true mean itself, averaged with those of the other sample.
        """
        pool, picks = samples[0].pool, [sample.picks[0] for sample in samples]
        centre = self.schema.memo.get("centre", pool, _centre)
        sizes = [len(own) for own in picks]
        joined, sums = np.hstack(picks), None
        for part in blocks(len(joined), max(1, self._batch - 1)):
            group = np.repeat(range(len(picks)), sizes)[part]
            counts = np.bincount(group, minlength=len(picks)).tolist()
            more = self._sweep(rows, target, take(pool, joined[part]), sizes=counts, centre=centre)
            if sums is not None:
                more[:-1] += sums[:-1]
            sums = more
        assert sums is not None
        totals, others, at_centre = sums[: len(picks)], sums[-2 : len(picks) - 1 : -1], sums[-1]
        estimates = []
        for i, own in enumerate(picks):
            m, count = at_centre, 1
            if len(picks) == 2 and min(sizes) >= _FEWEST_TO_SHARE:
                m, count = others[i] + at_centre, sizes[1 - i] + 1
            luck = (_centre(take(pool, own)) - centre).reshape(m.shape[1:]) / count
            totals[i] /= len(own)
            totals[i] += m * luck.astype(m.dtype)
            estimates.append(self.schema.players.total(totals[i]))
        return estimates

    def _shared(self, rows: Rows, target: Array, pool: Rows, picks: Array) -> Array:
        parts = np.array_split(picks[0], -(-picks.size // self._batch))
        total = self._sweep(rows, target, take(pool, parts[0]))[0]
        for part in parts[1:]:
            total += self._sweep(rows, target, take(pool, part))[0]
        return total

    def _paired(self, rows: Rows, target: Array, pool: Rows, picks: Array) -> Array:
        used, pairing = np.unique(picks, return_inverse=True)
        if len(used) <= self._batch:
            return self._sweep(rows, target, take(pool, used), pairing.reshape(picks.shape))[0]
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

    def _sweep(
        self,
        rows: Rows,
        target: Array,
        references: Rows,
        pairing: Array | None = None,
        *,
        sizes: Sequence[int] = (),
        centre: Array | None = None,
    ) -> Array:
        """Sum over the references, or over those that each row of `pairing` picks among them.

        Returns:
            (groups, rows, *features): one sum, or one for each of the groups that `sizes` cuts the
            references into. Given a `centre`, each group's sum of multipliers follows, and last the
            multipliers against the centre.
        """
        with self._running():
            inputs, refs = self.model.tensor(rows), self.model.tensor(references)
            columns = torch.tensor(target, dtype=torch.int64, device=inputs.device)
            picks = None if pairing is None else torch.tensor(pairing, device=inputs.device)
            k = len(refs) if picks is None else picks.shape[1]
            ends = np.cumsum([0, *(sizes or [k])]).tolist()
            if centre is not None:
                refs = torch.cat([refs, self.model.tensor(centre)])
            width = k + (centre is not None)
            n_refs = -(-width // -(-width // self._pairs))
            n_rows = min(max(1, self._pairs // n_refs), self._batch)
            ref_outputs, ref_saved = self._graph.forward(refs)
            count = 1 if centre is None else 2 * len(sizes) + 1
            totals, outputs = inputs.new_zeros(count, *inputs.shape), []
            n_forward = n_rows * max(1, min(self._pairs, self._batch) // n_rows)
            for batch in blocks(len(inputs), n_forward):
                x = inputs[batch]
                output, saved = self._graph.forward(x)
                outputs.append(output)
                start = torch.zeros_like(output).scatter_(1, columns[batch, None], 1)
                for i in blocks(len(x), n_rows):
                    x_side = _each(saved, lambda t, i=i: t[i, None])
                    for j in blocks(width, n_refs):
                        pick = (None, j) if picks is None else picks[batch][i, j]
                        r_side = _each(ref_saved, lambda t, pick=pick: t[pick])
                        m = start[i, None].expand(-1, min(j.stop, width) - j.start, -1)
                        m, sums = self._graph.backward(m, x_side, r_side), totals[:, batch][:, i]
                        _add_groups(sums, m, x[i], refs[pick], [end - j.start for end in ends])
            at_refs = ref_outputs[: len(references)].T[columns]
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
            self._check(
                totals[: len(ends) - 1].flatten(2), at_inputs, at_refs, ref_outputs.abs().max()
            )
            return totals.cpu().numpy()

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
        gap = (total.sum((0, 2)) - (at_inputs - at_refs).sum(1)).abs()
        size = (at_inputs.abs() + at_refs.abs() + 0.1 * unit).sum(1)
        excess = gap - 1e-4 * size  # Large values that cancel may round by a little more.
        if not ((excess <= 0).all() or (excess <= 1e-6 * total.abs().sum((0, 2))).all()):
            raise ValueError(
                f"DeepSHAP's values for {self.model.name} miss its predictions by up to "
                f"{gap.max() / at_refs.shape[1]:.3g}: it overflows or loses precision on these "
                "inputs. Check its outputs, try module.double(), or use method='permutation'."
            )


def _centre(rows: Rows) -> Array:
    """The mean row, as (1, *features). A constant feature keeps its exact value."""
    numbers = to_numbers(rows)
    mean = numbers.mean(axis=0, dtype=float, keepdims=True)
    return np.where(numbers.min(axis=0) == numbers.max(axis=0), numbers[0], mean)


def _add_groups(sums: Tensor, m: Tensor, inputs: Tensor, refs: Tensor, ends: list[int]) -> None:
    """Add a chunk to the sums that `_sweep` returns. The groups lie between the `ends`."""
    groups = len(ends) - 1
    for group, (begin, end) in enumerate(pairwise(ends)):
        own = slice(max(0, begin), max(0, end))
        if m[:, own].shape[1]:
            _add_contributions(sums[group], m[:, own], inputs, refs[:, own])
        if len(sums) > groups:
            for multipliers in m[:, own].unbind(1):
                sums[groups + group] += multipliers
    if ends[-1] < m.shape[1]:
        sums[-1] = m[:, -1]


def _add_contributions(sums: Tensor, m: Tensor, inputs: Tensor, refs: Tensor) -> None:
    """Add up m * (input - reference) over the references."""
    short = 8 if m[0, 0].is_contiguous() else 4
    if m.shape[1] <= short:  # PyTorch is slow to sum along a short axis.
        for multipliers, reference in zip(m.unbind(1), refs.unbind(1), strict=True):
            sums.addcmul_(multipliers, inputs - reference)
    else:
        inputs = torch.empty_like(m[:, :1]).copy_(inputs[:, None])  # In the layout that m has.
        sums += (inputs - refs).mul_(m).sum(1)


def _each(saved: dict[int, Saved], select: Callable[..., Tensor]) -> dict[int, Saved]:
    return {index: [select(tensor) for tensor in step] for index, step in saved.items()}

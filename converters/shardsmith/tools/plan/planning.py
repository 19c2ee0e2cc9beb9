"""Puts a plan together."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from shardsmith.conversion import snippet
from shardsmith.features.base import MAX_UNASKED_BYTES, Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader import Dataset, filling
from shardsmith.reader.arguments import choose
from shardsmith.reader.filling import OpenGaps
from shardsmith.reader.views.base import ArraySpec
from shardsmith.store.blocks import Blocks
from shardsmith.store.manifest import Manifest
from shardsmith.tools.block_sample import BlockSample
from shardsmith.tools.plan import id_counts, memory, model_step, padding
from shardsmith.tools.plan.measure import measure
from shardsmith.tools.plan.request import PlanRequest
from shardsmith.tools.plan.result import ArrayPlan, TrainingPlan

if TYPE_CHECKING:
    from shardsmith.tools.plan.keras_model import PlannedModel

Widths = Mapping[str | None, int]  # of the embeddings by feature, and under None that of all others

_WIDTH = 32
_WEIGHT_BYTES = 4  # float32


def plan(
    data: Dataset,
    request: PlanRequest,
    widths: Widths,
    model: "PlannedModel | None",
    optimizer: str,
    budget: int | None,
    sample_bytes: int,
    is_timed: bool,
) -> TrainingPlan:
    """Works out what the requested reading takes. It reads at most about `sample_bytes` of records."""
    sample = BlockSample(data, request.split, sample_bytes)
    manifest, split = data._manifest, sample.split
    request = model_step.adapted(request, data, model) if model else request
    chosen = set(request.views)
    request, notes = _cropped(request, manifest, sample.blocks)
    runnable = request.without_gaps(data)[0]
    loader = runnable.loader(manifest.version)
    spec, order = loader._stream.spec, loader._stream.order
    rows, matrices = min(request.batch_size, len(order.run)), {stack.name for stack in spec.stacks}

    # Padding and embeddings belong to each feature, whether or not it is in a matrix.
    primary = [(spec.bound[feature.name].fields[0], feature) for feature in (*spec.input_features, *spec.parts.labels)]
    named = id_counts.groups(manifest, [owner for _, owner in primary])
    tables = _embeddings(request, manifest, named, widths, optimizer)
    measured = measure(loader) if is_timed else None  # before counting brings the shards into a cache
    counted = id_counts.count_ids(named, sample)

    fields = zip(spec.fields, spec.owners, strict=True)
    sizes = [field.bytes if field.name in matrices else _sample_bytes(field, owner, sample) for field, owner in fields]
    reading = memory.ReaderMemory(loader._stream, sum(sizes))
    most = min(len(order.run), *(spec.limit(field) // field.bytes for field in spec.fields))
    step = model_step.ModelStep(model, runnable, data, rows) if model else None
    verdict, limits, too_long = None, {}, []
    if budget and step:
        verdict = step.check_budget(budget, reading, most)
        limits = {each.name: verdict.largest_length for each in step.sequences if verdict.largest_length}
        too_long = [name for name, limit in limits.items() if limit < step.length and name not in chosen]
    elif budget:
        verdict = memory.check_input(budget, reading, rows, most, tables.values())

    estimator = padding.PaddingEstimator(replace(request, stack={}), sample, order)
    paddings, found = {}, {}
    for field, owner in primary:
        if padded := estimator.padding(owner, field, spec, limits.get(owner.name)):
            paddings[owner.name] = padded
    for field, owner, size in zip(spec.fields, spec.owners, sizes, strict=True):
        if field.varies and (fit := paddings[owner.name].planned):
            size *= fit.length / field.shape[0]
        shape = [rows, *field.static_shape]
        found[field.name] = ArrayPlan(field.type_name, shape, field.entries is not None, rows * size)
    mean = sum(array.bytes for array in found.values()) / rows
    samples = int(order.records.sum())
    recommended = _recommended(paddings, request, too_long)
    pasted, closed = replace(request, views=request.views | recommended).without_gaps(data)
    return TrainingPlan(
        path=request.path,
        version=manifest.version,
        split=request.split,
        records=split.records,
        samples=samples,
        batch_size=request.batch_size,
        world_size=request.world_size,
        steps=len(loader),
        batch_bytes=round(rows * mean),
        largest_batch_bytes=round(rows * sum(sizes)),
        split_bytes=round(samples * mean),
        reader_bytes=reading.bytes(rows),
        arrays=found,
        padding=paddings,
        recommended=recommended,
        optimizer=optimizer,
        embeddings=tables,
        ids=counted,
        model=step.size if step else None,
        memory=verdict,
        measured=measured,
        notes=[*notes, *_gap_notes(closed, request), *_packing_notes(manifest, chosen), *_xla_notes(spec.fields)],
        code=pasted.code(),
    )


def _recommended(
    paddings: Mapping[str, padding.PaddingSummary], request: PlanRequest, too_long: Collection[str]
) -> dict[str, str]:
    """Returns a better view for each sequence that has none, or whose default is too long for the memory."""
    best = {name: padding.recommend(found) for name, found in paddings.items() if name not in request.views}
    for name in too_long:
        best[name] = min(paddings[name].suggested, key=lambda fit: (fit.lost, fit.length), default=None)
    return {name: fit.view for name, fit in best.items() if fit}


def _gap_notes(closed: OpenGaps, request: PlanRequest) -> Iterator[str]:
    if closed.missing:
        missing = filling.missing_in(closed.missing, request.split)
        yield f"{missing} The code makes them 0. Choose another value with --fill."
    if closed.padded:
        remedy = "adds a mask" if request.as_dict else "pads with 0 all the same, as the model has no input for a mask"
        yield f"{filling.zero_in(closed.padded)} The code {remedy}. To pad with another value instead, use --fill."


def _packing_notes(manifest: Manifest, chosen: Collection[str]) -> Iterator[str]:
    if (text := snippet.corpus_feature(manifest)) and text.name not in chosen:
        view = shlex.quote(f"{text.name}=Pack(1024)")
        yield f"For a language model, --view {wording.printable(view)} fills every sample with tokens and crops none."


def _xla_notes(fields: Sequence[ArraySpec]) -> Iterator[str]:
    start, end = "Keras compiles with XLA on a GPU, and XLA accepts no", "or compile with jit_compile=False."
    if texts := [field.name for field in fields if field.dtype.hasobject]:
        ways = "Leave the text out with --features, turn it into ids with `convert --vocab` or `--hash`"
        yield f"{start} text, as in {wording.listing(texts, 4)}. {ways}, {end}"
    if sparse := [field.name for field in fields if field.entries is not None]:
        yield f"{start} SparseTensor, as in {wording.listing(sparse, 4)}. Add --view 'NAME=Padded()' for each, {end}"


def _cropped(request: PlanRequest, manifest: Manifest, blocks: Blocks) -> tuple[PlanRequest, list[str]]:
    """Gives a window to sequences that have no view, where the reader would refuse them whole."""
    views, notes = dict(request.views), []
    rows = min(request.batch_size, -(-manifest.split(request.split).records // request.world_size))
    for feature in choose(manifest, request.features or list(blocks.lengths), "features"):
        step = feature.delivered_step_bytes
        size = step * rows * (manifest.overall(feature.name).max_length or 0)
        if feature.is_sequence and feature.name not in views and size > MAX_UNASKED_BYTES:
            length = padding.rounded(padding.percentiles(blocks.lengths[feature.name])["p90"])
            views[feature.name] = f"Window({min(length, max(MAX_UNASKED_BYTES // (step * rows), 1))})"
            notes.append(
                f"Whole sequences of {wording.quote(feature.name)} would make a batch of {wording.size(size)}, so this "
                f"plan uses {views[feature.name]}. Choose another with --view."
            )
    return replace(request, views=views), notes


def _embeddings(
    request: PlanRequest, manifest: Manifest, named: dict[str, list[Feature]], widths: Widths, optimizer: str
) -> dict[str, memory.EmbeddingSize]:
    tables, unused = {}, [feature.name for feature in choose(manifest, list(filter(None, widths)), "embedding")]
    for name, group in named.items():
        is_one_hot = all(request.views.get(each.name, "").startswith("OneHot") for each in group)
        if (rows := group[0].element.id_count) and not is_one_hot:
            width = next((widths[each.name] for each in group if each.name in widths), widths.get(None, _WIDTH))
            size = _WEIGHT_BYTES * rows * width
            tables[name] = memory.EmbeddingSize(rows, width, size, size * (1 + memory.OPTIMIZER_SLOTS[optimizer]))
            unused = [other for other in unused if all(other != each.name for each in group)]
    if unused:
        raise OptionError(
            "embedding",
            f"{wording.quote(unused[0])} brings no ids into these batches, so it needs no embedding. "
            "To turn text into ids, use `convert --vocab` or `--hash`.",
        )
    return tables


def _sample_bytes(field: ArraySpec, owner: Feature, sample: BlockSample) -> float:
    """Returns the mean, in the longest bucket."""
    items = (sample.split.statistics[owner.name].total_length or 0) / sample.split.records
    if field.entries is not None:
        return field.bytes / field.entries * items
    if not field.dtype.hasobject:
        return field.bytes
    if owner.is_scalar:
        return field.bytes + items
    sample = sample.resized(1 << 20)  # the manifest counts a list's items, and not their bytes
    texts = (arrays.offsets(columns[owner.name].flatten()) for columns, _ in sample.batches([owner]))
    return field.bytes + sum(int(bounds[-1] - bounds[0]) for bounds in texts) / sample.records

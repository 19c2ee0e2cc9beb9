"""What `shardsmith.plan` returns, and the text that it prints as. Its fields are what `plan --json` prints."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardsmith.messages import text_layout, wording
from shardsmith.messages.command_result import CommandResult
from shardsmith.messages.wording import size
from shardsmith.tools.formatting import share
from shardsmith.tools.plan.id_counts import MIN_COUNTS, IdSummary
from shardsmith.tools.plan.measure import Measurement
from shardsmith.tools.plan.memory import EmbeddingSize, MemoryVerdict, ModelSize
from shardsmith.tools.plan.padding import PaddingSummary, ViewFit

_ROWS = 40
_LAYERS = 8
_WORTH_HASHING = 1000  # distinct texts
_RAW_PIXELS = (
    "If training waits for data, convert with --pixels raw and a --short-side, which makes reading images about three "
    "times as fast. They then take about ten times the disk, and --dry-run gives the size."
)
_STAGES = {
    "fetch": ("reading and checking bytes", "Use a faster disk, or cache_dir for an object store."),
    "shuffle": ("ordering samples", "This cost is normal when records are small."),
    "decode": ("parsing records", "Read fewer features, or use more cores."),
    "views": ("padding, cropping and decoding images", "Use smaller views or more cores."),
    "text": ("making Python strings", "Use the TensorFlow backend, or store ids with --vocab or --hash."),
}


@dataclass(frozen=True)
class ArrayPlan:
    dtype: str
    shape: list[int | None]
    sparse: bool
    bytes: float  # in a full batch, on average


@dataclass(frozen=True)
class TrainingPlan(CommandResult):
    """What training on one split needs.

    Attributes:
        path, version, split, batch_size, world_size, optimizer: What was planned.
        records: The number of records in the split.
        samples: The number of samples in an epoch, on all ranks together.
        steps: The number of batches in an epoch, on each rank.
        batch_bytes, largest_batch_bytes: The size of an average batch and of the largest one.
        split_bytes: The size of the whole split as arrays.
        reader_bytes: The most memory that the reader holds.
        arrays: The `dtype`, `shape`, `sparse` and `bytes` of each array in a batch.
        padding: For each padded feature, its `lengths`, and how the `planned` and `suggested` views fit them. Each
            view has the mean `length`, and the shares of padding (`waste`), `cropped` samples and `lost` items.
        recommended: The views that `code` adds to the planned ones because they pad less, by feature.
        embeddings: The `rows`, `width`, `bytes` and `training_bytes` of each embedding.
        ids: For each feature with ids or text, its `distinct` values, vocabulary coverage and hash `collisions`.
        model: With `model=`, the bytes of its `weights`, `gradients`, `optimizer_state` and `activations`, and the
            activations of its `layers`. `bytes(batch_size)` gives the peak of a step.
        memory: With `memory=`, the bytes that are `needed` and `left`, whether training `fits`, and the
            `largest_batch_size` and `largest_length` that would. Without a model, `fits` is False or None, and
            it has the `largest_width` and `most_rows` of the embeddings.
        measured: With `measure=True`, the `batches_per_second` and the `slowest` stage.
        notes: Warnings and advice.
        code: Python code that loads the batches and makes the `keras.Input`s.
    """

    path: str
    version: int
    split: str
    records: int
    samples: int
    batch_size: int
    world_size: int
    steps: int
    batch_bytes: int
    largest_batch_bytes: int
    split_bytes: int
    reader_bytes: int
    arrays: dict[str, ArrayPlan] = field(repr=False)
    padding: dict[str, PaddingSummary] = field(repr=False)
    recommended: dict[str, str]
    optimizer: str
    embeddings: dict[str, EmbeddingSize] = field(repr=False)
    ids: dict[str, IdSummary] = field(repr=False)
    model: ModelSize | None = field(repr=False)
    memory: MemoryVerdict | None
    measured: Measurement | None
    notes: list[str] = field(repr=False)
    code: str = field(repr=False)

    def _lines(self) -> list[str]:
        path = wording.printable(self.path)
        title = f"{path}, version {self.version}, split {self.split}: {wording.count(self.records, 'record')}"
        sections = [
            [title],
            _batches(self),
            *(_padding(self, name) for name, each in self.padding.items() if each.planned and each.suggested),
            _fixed_padding(self),
            _model(self, self.model) if self.model else _embeddings(self),
            _collisions(self),
            _coverage(self),
            _reading(self),
            _memory(self),
            _measured(self, self.measured) if self.measured else [],
            text_layout.wrap([*self.notes, *_recommendation(self)]),
            ["To paste:", "", *self.code.split("\n")],
        ]
        return [line for section in sections if section for line in [*section, ""]][:-1]


def _recommendation(plan: TrainingPlan) -> list[str]:
    if not plan.recommended:
        return []
    views = " ".join(f"--view {shlex.quote(f'{name}={view}')}" for name, view in plan.recommended.items())
    fits = (fit for name, view in plan.recommended.items() for fit in plan.padding[name].suggested if fit.view == view)
    cropped = max(fit.cropped for fit in fits)
    cost = f"but crops the longest {share(cropped)} of the samples" if cropped else "and loses nothing"
    verdict = plan.memory
    gain = "fits in memory" if verdict and verdict.largest_length and not verdict.fits else "pads less"
    return [
        f"The code below uses the recommended view of {wording.listing(plan.recommended)}, which {gain} {cost}. "
        f"The sizes above are for the planned view. To see them for the recommended one, add {views}."
    ]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """The first `left` columns are text. One that has no values is left out."""
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    cells = [["", *(wording.shorten(row[column], 60) for column in used)] for row in [header, *rows[:_ROWS]]]
    more = [f"  and {len(rows) - _ROWS:,} more, which --json lists"] if len(rows) > _ROWS else []
    return [*text_layout.table(cells, right=range(left + 1, len(used) + 1)), *more]


def _batches(plan: TrainingPlan) -> list[str]:
    title = f"A batch of {min(plan.batch_size, -(-plan.samples // plan.world_size)):,} takes {size(plan.batch_bytes)}"
    if plan.largest_batch_bytes > plan.batch_bytes:
        title += f" on average, and up to {size(plan.largest_batch_bytes)}"
    title += f". An epoch has {wording.count(plan.steps, 'step')}"
    if plan.world_size > 1:
        title += f" on each of {plan.world_size:,} ranks"
    if plan.samples != plan.records:
        title += f", for {plan.samples:,} samples"
    arrays = list(plan.arrays.items())
    if len(arrays) > _ROWS:
        arrays.sort(key=lambda pair: -pair[1].bytes)
    rows = [[name, f"sparse {a.dtype}" if a.sparse else a.dtype, str(a.shape), size(a.bytes)] for name, a in arrays]
    return [f"{title}.", *_table(["array", "type", "shape", "bytes"], rows, 3)]


def _fit(fit: ViewFit) -> list[str]:
    return [f"{fit.length:,.0f}", share(fit.waste), share(fit.cropped), share(fit.lost)]


def _padding(plan: TrainingPlan, name: str) -> list[str]:
    found = plan.padding[name]
    lengths = ", ".join(f"{mark} {length:,}" for mark, length in found.lengths.items())
    rows = [["planned", found.planned.view, *_fit(found.planned)]] if found.planned else []
    best = plan.recommended.get(name)
    rows += [["recommended" if fit.view == best else "alternative", fit.view, *_fit(fit)] for fit in found.suggested]
    part = f", over the first {found.samples:,} samples" if found.samples < plan.steps * plan.batch_size // 2 else ""
    header = ["", "view", "mean length", "padding", "samples cropped", "items lost"]
    return [f"Padding of {wording.quote(name)}{part}. Its lengths: {lengths}.", *_table(header, rows, 2)]


def _span(lengths: dict[str, int]) -> str:
    return " to ".join(dict.fromkeys(f"{lengths[end]:,}" for end in ("min", "max")))


def _fixed_padding(plan: TrainingPlan) -> list[str]:
    rows = [
        [name, fit.view if each.planned else f"if {fit.view}", _span(each.lengths), *_fit(fit)]
        for name, each in plan.padding.items()
        if not (each.planned and each.suggested) and ((fit := each.planned or each.suggested[0]).waste or fit.lost)
    ]
    header = ["feature", "view", "stored", "length", "padding", "samples cropped", "items lost"]
    has_clips = any(row[1].startswith("Clip") for row in rows)
    title = "Padding. For a clip, padding means the frames that a short video repeats." if has_clips else "Padding."
    return [title, *_table(header, rows, 2)] if rows else []


def _count(number: int, found: IdSummary) -> str:
    return f"{number:,}" if found.exact else f"~{number:,}"


def _embeddings(plan: TrainingPlan) -> list[str]:
    rows, tables = [], plan.embeddings.values()
    for name, table in sorted(plan.embeddings.items(), key=lambda pair: -pair[1].bytes):
        seen = _count(plan.ids[name].distinct, plan.ids[name])
        rows.append([name, f"{table.rows:,}", seen, f"{table.width:,}", size(table.bytes), size(table.training_bytes)])
    weights, training = sum(table.bytes for table in tables), sum(table.training_bytes for table in tables)
    title = f"Embeddings take {size(weights)} as float32, and {size(training)} with {plan.optimizer}."
    header = ["feature", "rows", "ids seen", "width", "weights", f"with {plan.optimizer}"]
    return [title, *_table(header, rows)] if rows else []


def _model(plan: TrainingPlan, model: ModelSize) -> list[str]:
    layers = [[f"  {wording.printable(name)}", size(kept)] for name, kept in model.layers.items()]
    rows = [
        ["weights", size(model.weights)],
        ["gradients", size(model.gradients)],
        [f"state of {plan.optimizer}", size(model.optimizer_state)],
        ["activations", size(model.activations)],
        *layers[:_LAYERS],
        *([[f"  and {len(layers) - _LAYERS:,} more layers", ""]] if len(layers) > _LAYERS else []),
        ["temporary arrays", size(model.temporary(model.batch_size))],
    ]
    title = f"A training step on the largest batch takes about {size(model.bytes(model.batch_size))}."
    if model.largest_layer:
        title += f" The largest layer is {wording.quote(model.largest_layer)}."
    return [*text_layout.wrap([title]), *_table(["part", "bytes"], rows)]


def _collisions(plan: TrainingPlan) -> list[str]:
    rows = []
    for name, ids in plan.ids.items():
        if not (found := ids.collisions):
            continue
        needed = [f"{found.buckets_for[part]:,}" if found.buckets_for else "" for part in ("10%", "1%")]
        if found.values is None:
            rows.append([name, f"{found.buckets:,}", "all full", "most", *needed])
        elif found.buckets:
            rows.append([name, f"{found.buckets:,}", f"~{found.values:,}", share(found.sharing or 0), *needed])
        elif ids.distinct >= _WORTH_HASHING:
            rows.append([name, "not hashed", _count(found.values, ids), "", *needed])
    header = ["feature", "buckets", "distinct values", "share a bucket", "buckets for 10%", "for 1%"]
    return ["Hash collisions.", *_table(header, rows)] if rows else []


def _coverage(plan: TrainingPlan) -> list[str]:
    counted = {name: ids for name, ids in plan.ids.items() if ids.min_count}
    if not counted:
        return []
    sizes = sorted({size for ids in counted.values() for size in ids.top_k})
    splits = list(dict.fromkeys(split for ids in counted.values() for split, rate in ids.unknown.items() if rate))[:4]
    by_count, by_size = [], []
    for name, ids in counted.items():
        cuts = (f"{_count(cut.entries, ids)} {share(cut.coverage):>6}" for cut in ids.min_count.values())
        by_count.append([name, *cuts])
        if ids.top_k or any(ids.unknown.values()):
            covered = (share(ids.top_k[size].coverage) if size in ids.top_k else "" for size in sizes)
            by_size.append([name, *covered, *(share(ids.unknown[split]) if ids.unknown else "" for split in splits)])
    header = ["feature", *(f"top {size:,}" for size in sizes), *(f"unknown in {split}" for split in splits)]
    return [
        "Vocabulary: the number of entries that each limit keeps, and the share of all values that they cover.",
        *_table(["feature", *(f"min-count {least}" for least in MIN_COUNTS)], by_count),
        *(["", *_table(header, by_size)] if by_size else []),
    ]


def _reading(plan: TrainingPlan) -> list[str]:
    read = min((ids.read for ids in plan.ids.values()), default=1)
    sentences = (
        f"Ids and values were counted in {share(read)} of the split. The whole split can have more distinct values, "
        "more collisions, and more entries above each min-count. Use --sample SIZE to read more."
    )
    return text_layout.wrap([sentences]) if read < 1 else []


def _memory(plan: TrainingPlan) -> list[str]:
    sentences = [
        f"The reader holds up to about {size(plan.reader_bytes)}. The whole split as arrays would take "
        f"{size(plan.split_bytes)}."
    ]
    if not (verdict := plan.memory):
        return text_layout.wrap(sentences)
    sentences.append(_verdict(plan, verdict))
    is_whole = verdict.largest_batch_size >= plan.samples // plan.world_size
    batch = "a whole epoch as one batch of {:,}" if is_whole else "a batch size of up to {:,}"
    limits = [
        (verdict.largest_batch_size, batch),
        (verdict.largest_length, "a sequence length of up to {:,}"),
        (verdict.largest_width, "embeddings up to {:,} wide"),
        (verdict.most_rows, "up to {:,} rows in all embeddings"),
    ]
    fitting = [text.format(limit) for limit, text in limits if limit]
    if not fitting:
        return text_layout.wrap([*sentences, "Changing only one setting is not enough to make it fit."])
    room = "there is room for" if plan.model else "with nothing left for the model, there is room for"
    if len(fitting) == 1:
        return text_layout.wrap([*sentences, f"{room.capitalize()} {fitting[0]}."])
    sentences.append(f"If everything else stays the same, {room} any one of these:")
    return [*text_layout.wrap(sentences), *(f"  {text}" for text in fitting)]


def _verdict(plan: TrainingPlan, verdict: MemoryVerdict) -> str:
    other = " and the model need" if plan.model else " and the embeddings need" if plan.embeddings else " needs"
    need, budget = f"The reader{other} {size(verdict.needed)}", size(verdict.budget)
    if verdict.fits is None:
        return (
            f"{need}, which leaves {size(verdict.left)} of {budget} for the model's other weights, its gradients and "
            "its activations. These are often far larger. Add --model FILE.keras to count them."
        )
    if not verdict.fits:
        return f"{need}, which does not fit in {budget}."
    return (
        f"{need}, which fits in {budget}. Leave a margin: a real step can take 1.5 times the estimate, and the "
        "framework needs memory of its own."
    )


def _time(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds / 60:,.1f} min"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _measured(plan: TrainingPlan, found: Measurement) -> list[str]:
    rate, total = found.batches_per_second, sum(found.stages.values())
    rows = [[name, _STAGES[name][0], _time(spent), share(spent / total)] for name, spent in found.stages.items()]
    sentences = (
        f"The loader gave {rate:,.1f} batches a second, so an epoch takes {_time(plan.steps / rate)}, and a training "
        f"step shorter than {_time(1 / rate)} waits for data. The first batch took {_time(found.first_batch_seconds)}."
    )
    return [
        *text_layout.wrap([sentences]),
        *_table(["stage", "", "time for a batch in one thread", "share"], rows, 2),
        f"The slowest stage is {found.slowest}. {_STAGES[found.slowest][1]}",
        *text_layout.wrap([_RAW_PIXELS] if found.needs_raw_pixels else []),
    ]

"""The text that `plan` prints."""

import shlex
from collections.abc import Sequence

from shardsmith.messages import text_layout, wording
from shardsmith.messages.wording import size
from shardsmith.tools.formatting import share
from shardsmith.tools.plan.ids import MIN_COUNTS, IdSummary
from shardsmith.tools.plan.measure import Measurement
from shardsmith.tools.plan.padding import ViewFit
from shardsmith.tools.plan.result import TrainingPlan

_ROWS = 40
_WORTH_HASHING = 1000  # distinct texts
_STAGES = {
    "fetch": ("reading and checking bytes", "Use a faster disk, or cache_dir for an object store."),
    "shuffle": ("ordering samples", "This cost is normal when records are small."),
    "decode": ("parsing records", "Read fewer features, or use more cores."),
    "views": ("padding, cropping and decoding JPEGs", "Use smaller views or more cores."),
    "text": ("making Python strings", "Use `reader.load`, or store ids with --vocab or --hash instead of text."),
}


def lines(plan: TrainingPlan) -> list[str]:
    path = wording.printable(plan.path)
    title = f"{path}, version {plan.version}, split {plan.split}: {wording.count(plan.records, 'record')}"
    sections = [
        [title],
        _batches(plan),
        *(_padding(plan, name) for name, each in plan.padding.items() if each.planned and each.suggested),
        _fixed_padding(plan),
        _embeddings(plan),
        _collisions(plan),
        _coverage(plan),
        _reading(plan),
        _memory(plan),
        _measured(plan, plan.measured) if plan.measured else [],
        text_layout.wrap([*plan.notes, *_recommendation(plan)]),
        ["To paste:", "", *plan.code.split("\n")],
    ]
    return [line for section in sections if section for line in [*section, ""]][:-1]


def _recommendation(plan: TrainingPlan) -> list[str]:
    if not plan.recommended:
        return []
    views = " ".join(f"--view {shlex.quote(f'{name}={view}')}" for name, view in plan.recommended.items())
    fits = (fit for name, view in plan.recommended.items() for fit in plan.padding[name].suggested if fit.view == view)
    cropped = max(fit.cropped for fit in fits)
    cost = f"but crops the longest {share(cropped)} of the samples" if cropped else "and loses nothing"
    return [
        f"The code below uses the recommended view of {wording.listing(plan.recommended)}, which pads less {cost}. "
        f"The sizes above are for the planned view. To see them for the recommended one, add {views}."
    ]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """The first `left` columns are text. One that has no values is left out."""
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    cells = [["", *(wording.shorten(row[column], 60) for column in used)] for row in [header, *rows[:_ROWS]]]
    more = [f"  and {len(rows) - _ROWS:,} more, which --json lists"] * (len(rows) > _ROWS)
    return [*text_layout.table(cells, right=range(left + 1, len(used) + 1)), *more]


def _batches(plan: TrainingPlan) -> list[str]:
    title = f"A batch of {min(plan.batch_size, -(-plan.samples // plan.world_size)):,} takes {size(plan.batch_bytes)}"
    if plan.largest_batch_bytes > plan.batch_bytes:
        title += f" on average, and up to {size(plan.largest_batch_bytes)}"
    title += f". An epoch has {wording.count(plan.steps, 'step')}"
    title += f" on each of {plan.world_size:,} ranks" * (plan.world_size > 1)
    title += f", for {plan.samples:,} clips" * (plan.samples > plan.records)
    arrays = list(plan.arrays.items())
    if len(arrays) > _ROWS:
        arrays.sort(key=lambda pair: -pair[1].bytes)
    rows = [[name, "sparse " * a.sparse + a.dtype, str(a.shape), size(a.bytes)] for name, a in arrays]
    return [f"{title}.", *_table(["array", "type", "shape", "bytes"], rows, 3)]


def _fit(fit: ViewFit) -> list[str]:
    return [f"{fit.length:,.0f}", share(fit.waste), share(fit.cropped), share(fit.lost)]


def _padding(plan: TrainingPlan, name: str) -> list[str]:
    found = plan.padding[name]
    lengths = ", ".join(f"{mark} {length:,}" for mark, length in found.lengths.items())
    rows = [["planned", found.planned.view, *_fit(found.planned)]] if found.planned else []
    best = plan.recommended.get(name)
    rows += [["recommended" if fit.view == best else "alternative", fit.view, *_fit(fit)] for fit in found.suggested]
    part = f", over the first {found.samples:,} samples" * (found.samples < plan.steps * plan.batch_size // 2)
    header = ["", "view", "mean length", "padding", "samples cropped", "items lost"]
    return [f"Padding of {wording.quote(name)}{part}. Its lengths: {lengths}.", *_table(header, rows, 2)]


def _span(lengths: dict[str, int]) -> str:
    return " to ".join(dict.fromkeys(f"{lengths[end]:,}" for end in ("min", "max")))


def _fixed_padding(plan: TrainingPlan) -> list[str]:
    rows = [
        [name, "if " * (not each.planned) + fit.view, _span(each.lengths), *_fit(fit)]
        for name, each in plan.padding.items()
        if not (each.planned and each.suggested) and ((fit := each.planned or each.suggested[0]).waste or fit.lost)
    ]
    header = ["feature", "view", "stored", "length", "padding", "samples cropped", "items lost"]
    has_clips = any(row[1].startswith("Clip") for row in rows)
    title = "Padding." + " For a clip, padding means the frames that a short video repeats." * has_clips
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
    said = (
        f"Ids and values were counted in {share(read)} of the split. The whole split can have more distinct values, "
        "more collisions, and more entries above each min-count. Use --sample SIZE to read more."
    )
    return text_layout.wrap([said] * (read < 1))


def _memory(plan: TrainingPlan) -> list[str]:
    weights = sum(table.training_bytes for table in plan.embeddings.values())
    said = [f"The reader holds up to about {size(plan.reader_bytes)}. The whole split as arrays would take "]
    said[0] += f"{size(plan.split_bytes)}."
    if not (verdict := plan.memory):
        return text_layout.wrap(said)
    what = "The reader and the embeddings need" if weights else "The reader needs"
    said.append(
        f"{what} {size(weights + plan.reader_bytes)}, which {'fits' if verdict.fits else 'does not fit'} in "
        f"{size(verdict.budget)}. Other layers, activations, gradients and the framework need more."
    )
    is_whole = verdict.largest_batch_size >= plan.samples // plan.world_size
    batch = "a whole epoch as one batch of {:,}" if is_whole else "a batch size of up to {:,}"
    limits = [
        (verdict.largest_batch_size, batch),
        (verdict.largest_width, "embeddings up to {:,} wide"),
        (verdict.most_rows, "up to {:,} rows in all embeddings"),
    ]
    fitting = [text.format(limit) for limit, text in limits if limit]
    if len(fitting) < 2:
        return text_layout.wrap(
            [
                *said,
                f"There is room for {fitting[0]}."
                if fitting
                else "Changing only one setting is not enough to make it fit.",
            ]
        )
    said.append("If everything else stays the same, there is room for any one of these:")
    return [*text_layout.wrap(said), *(f"  {text}" for text in fitting)]


def _time(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds / 60:,.1f} min"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _measured(plan: TrainingPlan, found: Measurement) -> list[str]:
    rate, total = found.batches_per_second, sum(found.stages.values())
    rows = [[name, _STAGES[name][0], _time(spent), share(spent / total)] for name, spent in found.stages.items()]
    said = (
        f"The loader gave {rate:,.1f} batches a second, so an epoch takes {_time(plan.steps / rate)}, and a training "
        f"step shorter than {_time(1 / rate)} waits for data. The first batch took {_time(found.first_batch_seconds)}."
    )
    return [
        *text_layout.wrap([said]),
        *_table(["stage", "", "time for a batch in one thread", "share"], rows, 2),
        f"The slowest stage is {found.slowest}. {_STAGES[found.slowest][1]}",
    ]

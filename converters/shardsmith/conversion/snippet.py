"""The line of Python that reads a dataset, which a conversion prints last. It runs as it is written."""

import math

from shardsmith.features.base import MAX_UNASKED_BYTES, Feature
from shardsmith.messages import text_layout
from shardsmith.options import validation
from shardsmith.store import gaps
from shardsmith.store.manifest import Manifest

_BATCH_SIZE = 256
_WINDOW = 4096
_PACKED, _PACKED_BATCH_SIZE = 1024, 16


def reading(manifest: Manifest, output: str, *, in_order: bool) -> str:
    """With `in_order`, the batches are neither shuffled nor cropped at random."""
    split = validation.chosen_split(manifest.splits)
    records, labelled = manifest.splits[split].records, manifest.splits[split].labelled
    views, needs_fill, batch_size = {}, False, _BATCH_SIZE
    corpus = corpus_feature(manifest)
    for feature in manifest.features:
        if feature.role == "meta" or (feature.role == "label" and not labelled):
            continue
        found, length = gaps.of(manifest, feature, split), manifest.overall(feature.name).max_length or 1
        is_long = feature.is_sequence and length > _WINDOW and not _fits(feature, length, min(records, _BATCH_SIZE))
        needs_fill |= bool(found and found.has_missing)
        needs_mask = bool(found and found.has_padding and found.overall.holds_zero is not False)
        arguments = ["mask=True"] if needs_mask else []
        if feature is corpus:
            views[feature.name], length, batch_size = f"Pack({_PACKED})", _PACKED, _PACKED_BATCH_SIZE
        elif is_long:
            views[feature.name], length = f"Window({', '.join([str(_WINDOW), *arguments])})", _WINDOW
        elif needs_mask:
            views[feature.name] = f"{feature.default_view[0]}(mask=True)"
        while batch_size > 1 and not feature.is_string and not _fits(feature, length, min(records, batch_size)):
            batch_size //= 2
    options = [text_layout.literal(output), f'"{split}"', f"batch_size={batch_size}"]
    if views:
        pairs = (f"{text_layout.literal(name)}: reader.{view}" for name, view in views.items())
        options.append(f"views={{{', '.join(pairs)}}}")
    if needs_fill:
        options.append("fill=0")
    if in_order:
        options.append("training=False")
    return f"from shardsmith import reader; loader = reader.Loader({', '.join(options)}); batches = loader.keras()"


def corpus_feature(manifest: Manifest) -> Feature | None:
    """Returns a tokenized text if the dataset has nothing else to learn from, and `Pack` knows its separator."""
    [*others, last] = [feature for feature in manifest.features if feature.role != "meta"] or manifest.features
    tokenizer = getattr(last, "tokenizer", None)
    return last if not others and tokenizer and tokenizer.end_id is not None else None


def _fits(feature: Feature, length: int, rows: int) -> bool:
    return rows * length * math.prod(feature.fixed_shape) * feature.element.dtype.itemsize <= MAX_UNASKED_BYTES

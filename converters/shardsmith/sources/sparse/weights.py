"""Decides whether libsvm lines such as `1:0.5 4:1` are rows without a label, or may begin with label:weight."""

from collections import Counter

import numpy as np

from shardsmith.discovery.files import Input
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing.codes import INT, KIND, WHOLE
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.sparse.block import SparseBlock

_LABEL_BITS, _LEADING_BITS = "label bits", "leading bits"
_IN_TRAINING = "weight-like training rows"


def tally(input: Input, block: SparseBlock, kept: arrays.Mask, summary: InputSummary) -> None:
    labels = block.labels.cells
    highest = int(labels.values.max(initial=0, where=np.isin(labels.codes & KIND, [INT, WHOLE])))
    summary.maxima |= Counter({_LABEL_BITS: highest.bit_length()})
    if block.leading is None or not (is_unclear := kept & (block.leading >= 0)).any():
        return
    summary.maxima |= Counter({_LEADING_BITS: int(block.leading[is_unclear].max()).bit_length()})
    summary.counts[_IN_TRAINING] += input.split in (None, "train")
    if not summary.notes:
        row = int(is_unclear.argmax())
        cause = (
            f"{shown(input.path)}:{block.line(row)}: {wording.quote(str(block.record(row)).split()[0])} is read as "
            "index:value in a row without a label, but it can also be label:weight, as in XGBoost's format."
        )
        summary.add_notes([Doubt("libsvm-weights", cause, "If it is, use --weights.")])


def doubts(summary: InputSummary, policy: SchemaPolicy) -> list[Note]:
    """A test file often has no labels. That is clear if its lines begin with numbers unlike the labels of the rest."""
    if policy.frozen and policy.frozen.label and not summary.label.numbers:
        return []  # new rows for a dataset whose own lines had labels without weights
    label_bits, leading_bits = (summary.maxima[name] for name in (_LABEL_BITS, _LEADING_BITS))
    are_unlike = summary.label.numbers and (leading_bits > label_bits or summary.label.counts["decimal"])
    return [] if are_unlike and not summary.counts[_IN_TRAINING] else summary.notes

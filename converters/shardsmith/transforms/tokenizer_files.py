"""Finds the tokenizer of a run. A dataset keeps the one that it was converted with, so that its ids never change.

The padding token, the end-of-text token and the side of truncation come from the tokenizer_config.json beside the
tokenizer.json, or else from that file itself. The first version of a dataset fixes them.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, cast

import xxhash

from shardsmith import filesystems
from shardsmith.features.tokens import TokensFeature
from shardsmith.messages import wording
from shardsmith.options import paths, tokenizer_names
from shardsmith.options.errors import DatasetError, UsageError
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import File, Manifest
from shardsmith.store.staging import Staging
from shardsmith.transforms.pretrained import (
    PretrainedTokenizer,
    TextEncoder,
    TokenizerConfig,
    encoder_of,
    library,
    loaded_encoder,
)

_MAX_BYTES = 256 << 20
_CONFIG_NAME = "tokenizer_config.json"

_downloaded: dict[tuple[str, str], str] = {}  # by model and file name. A process waits for the Hub only once for each.


class DatasetVersion(Protocol):
    """A published version of a dataset."""

    folder: DatasetFolder
    manifest: Manifest


def choose(
    name: object,
    staging: Staging,
    published: DatasetVersion | None,
    donor: DatasetVersion | None,
    *,
    rebuild: bool,
    may_restore: bool,
) -> PretrainedTokenizer | None:
    """Returns the tokenizer that the option `name` stands for, once its file is published or waits in staging.

    `donor` is the dataset of `--schema-from`. With `may_restore`, a damaged file is fetched again.
    """
    if not (isinstance(name, str) and tokenizer_names.is_pretrained(name)):
        return None
    library()
    if donor and donor.manifest.tokenizer and (rebuild or not published):
        file = staging.add("vocab", donor.folder.read(donor.manifest.tokenizer), "json")
        return _as_stored(donor.manifest, file, staging.staged(file))
    if not published or not published.manifest.tokenizer:
        return _new(name, staging)
    file = published.manifest.tokenizer
    now, before = (tokenizer_names.with_path(each, paths.absolute) for each in (name, _name_in(published.manifest)))
    path = tokenizer_names.path_of(now)
    is_there = bool(path and filesystems.exists(path))
    if rebuild and (now != before or is_there):
        return _new(name, staging)
    notes = []
    if path and is_there and not donor and filesystems.hash_of(path) != file.hash:
        differs = f"{paths.shown(path)} differs from the tokenizer that is stored with the dataset"
        if now != before:
            raise UsageError(f"{differs}. Use --rebuild to convert all of it again with this one.")
        notes.append(f"{differs}. The stored one was used, so the ids have not changed. --rebuild applies the new one.")
    try:
        published.folder.read(file)
    except DatasetError:
        if not may_restore:
            raise
        restored = staging.add("vocab", _fetch_again(published.folder, file, name), "json")
        return _as_stored(published.manifest, restored, staging.staged(restored))
    return _as_stored(published.manifest, file, published.folder.locate(file), tuple(notes))


def _name_in(manifest: Manifest) -> str:
    return str(next(source["tokenizer"] for source in manifest.recipe["sources"] if "tokenizer" in source))


def _fetch_again(folder: DatasetFolder, file: File, name: str) -> bytes:
    if xxhash.xxh3_128_hexdigest(data := _fetch(name)) != file.hash:
        raise DatasetError(
            f"{folder.locate(file)}, the tokenizer, is missing or damaged, and {wording.quote(name, 200)} has changed "
            "since it was stored. Restore the file from a copy, or convert into a new folder and train again."
        )
    return data


def _as_stored(manifest: Manifest, file: File, path: str, notes: tuple[str, ...] = ()) -> PretrainedTokenizer:
    """Returns a dataset's tokenizer, which pads and crops as it has since the first version."""
    own = (cast(TokensFeature, each) for each in manifest.features if getattr(each, "tokenizer", None))
    template = next(own, None) or loaded_encoder(path, file.hash).feature(file.hash, TokenizerConfig())
    return PretrainedTokenizer(file, template, path, notes=notes)


def _new(name: str, staging: Staging) -> PretrainedTokenizer:
    with ThreadPoolExecutor(1) as pool:  # each of the two files waits for the Hub
        config = pool.submit(_fetch_config, name)
        data, notes = _fetch(name), []
        encoder = encoder_of(xxhash.xxh3_128_hexdigest(data), lambda: TextEncoder(data, wording.quote(name, 200)))
    if limit := encoder.truncation:
        notes.append(
            f"The tokenizer is set to cut texts to {limit:,} tokens, but whole texts are stored. To cut them when "
            f"reading, use the view reader.Window({limit})."
        )
    file = staging.add("vocab", data, "json")
    template = encoder.feature(file.hash, config.result())
    return PretrainedTokenizer(file, template, staging.staged(file), notes=tuple(notes))


def _fetch(name: str) -> bytes:
    given = tokenizer_names.path_of(name)
    path = paths.absolute(given) if given else _download(name, tokenizer_names.FILE_NAME)
    if not filesystems.exists(path):
        raise UsageError(f"--tokenizer: {paths.shown(path)} does not exist. Check the path.")
    return _read(path)


def _fetch_config(name: str) -> TokenizerConfig:
    if given := tokenizer_names.path_of(name):
        folder, file_name = os.path.split(paths.absolute(given))
        # Under another name, a tokenizer may share its folder with the files of another model.
        path = os.path.join(folder, _CONFIG_NAME) if file_name == tokenizer_names.FILE_NAME else None
    else:
        path = _download(name, _CONFIG_NAME, is_optional=True)
    if not path or not filesystems.exists(path):
        return TokenizerConfig()
    try:
        settings = json.loads(_read(path))
        tokens, side = (settings.get("pad_token"), settings.get("eos_token")), settings.get("truncation_side")
        pad, end = (token["content"] if isinstance(token, dict) else token for token in tokens)
        if not (isinstance(pad, str | None) and isinstance(end, str | None)) or side not in (None, "left", "right"):
            raise ValueError('pad_token and eos_token must be tokens, and truncation_side "left" or "right"')
    except (ValueError, KeyError, AttributeError, RecursionError) as error:
        problem = wording.printable(wording.shorten(str(error), 200))
        raise UsageError(f"--tokenizer: {paths.shown(path)} is not valid ({problem}). Fix it or remove it.") from None
    return TokenizerConfig(pad, side, end)


def _read(path: str) -> bytes:
    if filesystems.size(path) > _MAX_BYTES:
        raise UsageError(f"--tokenizer: {paths.shown(path)} is past the limit of {_MAX_BYTES >> 20} MiB.")
    return filesystems.read(path)


def _download(name: str, file_name: str, *, is_optional: bool = False) -> str:
    """Returns the path of a model's file in Hugging Face's cache, or "" if the model lacks an optional one."""
    if (known := _downloaded.get((name, file_name))) and os.path.exists(known):
        return known
    import huggingface_hub
    from huggingface_hub.utils import EntryNotFoundError, LocalEntryNotFoundError

    model, _, revision = name.removeprefix(tokenizer_names.PREFIX).partition("@")
    try:
        _downloaded[name, file_name] = str(huggingface_hub.hf_hub_download(model, file_name, revision=revision or None))
        return _downloaded[name, file_name]
    except Exception as error:  # its HTTP client, and with it the type of these errors, differs between versions
        is_unreachable = isinstance(error, LocalEntryNotFoundError) and not huggingface_hub.constants.HF_HUB_OFFLINE
        if is_optional and isinstance(error, EntryNotFoundError) and not is_unreachable:
            return ""
        problem = wording.shorten(" ".join(str(error).split()), 200)
        raise UsageError(
            f"--tokenizer: the {file_name} of {wording.quote(model, 200)} could not be downloaded from the Hugging "
            f"Face Hub ({problem}). Check the name, the network and HF_TOKEN, or give the path of the file."
        ) from error

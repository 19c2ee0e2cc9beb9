"""Names for Keras inputs that a SavedModel accepts. It imports no framework."""

import keyword
import re
import unicodedata
import warnings
from collections.abc import Iterable


def for_dict(names: Iterable[str]) -> dict[str, str]:
    """Returns the name of the input for each key of a dict of inputs.

    Keras matches the inputs of such a dict by key alone, so its warning about a name that differs is switched off.
    """
    found = {name: name for name in names}
    for name, own in _renamed(found).items():
        found[name] = own
        warnings.filterwarnings("ignore", f"When providing `inputs` as a dict.* Received key '{re.escape(name)}' ")
    return found


def _renamed(names: Iterable[str]) -> dict[str, str]:
    """Returns another name for each that cannot be exported, such as "unit_price" for "unit price"."""
    taken, found = set[str](), {}
    for name in sorted(names, key=lambda name: _plain(name) != name):
        stem = own = _plain(name)
        number = 1
        while _as_argument(own) in taken:
            own = f"{stem}_{(number := number + 1)}"
        taken.add(_as_argument(own))
        if own != name:
            found[name] = own
    return found


def _plain(name: str) -> str:
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", letters).lstrip("_.-") or "input"
    return f"{plain}_" if keyword.iskeyword(plain.lower()) else plain


def _as_argument(name: str) -> str:
    """Returns the form in which TensorFlow compares the arguments of a signature."""
    return re.sub(r"[.-]", "_", name if name[0].isalpha() else f"arg_{name}").lower()

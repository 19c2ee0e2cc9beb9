"""The options of a source of Android apps."""

from typing import Annotated, Literal

from shardsmith.options.model import Flag, Names
from shardsmith.options.sample_source import SampleSource


class Smali(SampleSource):
    """Opcodes of Android apps. Each app is an APK, a dex file, a folder of `.smali` files, or those as one file."""

    implementation = "shardsmith.sources.smali.kind:SmaliKind"
    example = "apps/ -o out --exclude androidx,kotlin"

    kind: Literal["smali"] = "smali"

    exclude: Annotated[Names, Flag("GLOBS", repeats=True, commas=True)] = ()
    """Packages or classes to leave out, such as androidx,com/google/*."""

"""The options of a source of Android apps."""

from typing import Annotated, Literal

from shardsmith.options.model import Flag, Names
from shardsmith.options.sample_source import SampleSource


class Smali(SampleSource):
    """Opcodes of Android apps. Each app is an APK, a dex file, a folder of `.smali` files, or those as one file.

    - APK and dex files are recognized by the extension `.apk` or `.dex`, by their contents, or by a name that is a
      hash. A dataset from before format 3 takes them only when they are named one by one.
    - An APK is skipped if its smali lies beside it, in `NAME/`, `NAME.out/` or `NAME.smali`.
    - Every offset, size and checksum is checked, except in excluded classes. The zip flag for encryption is ignored, as
      it is by Android.
    - A smali file with an unknown mnemonic, or a method that does not end, rejects its whole app.
    - `exclude` is matched against the name of each class, so it works for every form of an app.
    """

    implementation = "shardsmith.sources.smali.kind:SmaliKind"
    example = "apps/ -o out --exclude androidx,kotlin"

    kind: Literal["smali"] = "smali"

    exclude: Annotated[Names, Flag("GLOBS", repeats=True, commas=True)] = ()
    """Packages or classes to leave out, such as androidx,com/google/*."""

"""Every feature type that a manifest can hold."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from shardsmith.features.base import Feature
from shardsmith.features.classes import ClassId
from shardsmith.features.frames import Frames
from shardsmith.features.ids import Hashed, Id
from shardsmith.features.lists import List
from shardsmith.features.scalars import Scalar
from shardsmith.features.sparse import Sparse
from shardsmith.features.tokens import Tokens

if TYPE_CHECKING:
    AnyFeature = Feature
else:
    AnyFeature = Annotated[
        Scalar | ClassId | Id | Hashed | List | Tokens | Sparse | Frames, Field(discriminator="type")
    ]

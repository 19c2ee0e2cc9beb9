"""Every feature type that a manifest can hold."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from shardsmith.features.base import Feature
from shardsmith.features.boxes import BoxesFeature
from shardsmith.features.classes import ClassId
from shardsmith.features.flow import FlowFeature
from shardsmith.features.frames import FramesFeature
from shardsmith.features.ids import HashedId, Id
from shardsmith.features.image import ImageFeature
from shardsmith.features.lists import List
from shardsmith.features.mask import MaskFeature
from shardsmith.features.scalars import Scalar
from shardsmith.features.sparse import SparseFeature
from shardsmith.features.tensor import TensorFeature
from shardsmith.features.tokens import TokensFeature

if TYPE_CHECKING:
    AnyFeature = Feature
else:
    AnyFeature = Annotated[
        Scalar
        | ClassId
        | Id
        | HashedId
        | List
        | TokensFeature
        | TensorFeature
        | SparseFeature
        | FramesFeature
        | FlowFeature
        | ImageFeature
        | BoxesFeature
        | MaskFeature,
        Field(discriminator="type"),
    ]

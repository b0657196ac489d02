"""The base of the generated replies."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    # Deferred, so that a program pays at its start only for the replies that it uses.
    model_config = ConfigDict(frozen=True, defer_build=True, populate_by_name=True)

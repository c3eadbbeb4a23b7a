"""The model version that the page shows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ChosenVersion:
    """A version that Trainway has registered, as the tabs that work with it need it.

    Attributes:
        reference: `NAME/3`.
        subject: Names it for good. A deleted model's name and number may be taken again.
        run_id: The run that trained it.
        exports: The formats in which it is stored.
    """

    reference: str
    subject: str
    run_id: str
    exports: list[str]
